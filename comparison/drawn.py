"""Time thalweg beside its peers on random workloads, which nothing has been tuned to."""

from argparse import ArgumentParser
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import OneHotEncoder, normalize

from asv_bench.benchmarks.data import correlated, target, text_like

from . import report
from .accuracy import Workload
from .timing import Result, Workers, race
from .workloads import PATH, from_family, two_classes, with_l1

PROBLEMS = (
    *("ols", "ridge", "nnls", "lasso", "elastic_net", "glm_path"),
    *("logistic_l2", "logistic_l1", "glm", "glm", "huber_l2", "quantile_l1"),
)
DENSE = ("independent", "correlated", "unscaled", "counts", "dense one-hot")
SPARSE = ("one-hot", "text")


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _matrix(rng: np.random.Generator, kind: str, wide: bool) -> Any:
    entries = _between(rng, 1e5, 5e6)
    p = int(_between(rng, 1, 30) * entries**0.5 if wide else _between(rng, 4, entries**0.5 / 3))
    n = int(entries / p)
    if kind == "text":
        n = int(entries / 100)
        return normalize(text_like(n, 2 * n if wide else n // 4)[0])
    if kind.endswith("one-hot"):
        n = n if kind in DENSE else int(entries / 20)
        levels = 2 + rng.integers(max(1, min(p, n // 20) // 2), size=4)
        codes = (levels * rng.random((n, 4)) ** 2).astype(int)
        return OneHotEncoder(drop="first", sparse_output=kind in SPARSE).fit_transform(codes)
    X = correlated(n, p, 0.9 if kind == "correlated" else 0)[0]
    if kind == "counts":
        return 1.0 * rng.poisson(np.exp(X / 2))
    return (X + rng.normal(size=p)) * 10 ** rng.normal(size=p) if kind == "unscaled" else X


def draw(seed: int) -> tuple[str, str, Workload]:
    """A problem, a description of its data, and the workload."""
    rng = np.random.default_rng(seed)
    problem = str(rng.choice(PROBLEMS))
    kind = str(rng.choice(DENSE if problem == "nnls" else DENSE + SPARSE))
    wide = problem not in ("ols", "nnls", "huber_l2", "quantile_l1") and rng.random() < 0.3
    X = _matrix(rng, kind, wide)
    p = X.shape[1]
    y = target(X, rng.choice(p, min(p // 2, 50), replace=False), rng)
    lam, family = _between(rng, 0.1, 10), "binomial" if "logistic" in problem else "gaussian"
    if problem == "glm":
        family = str(rng.choice(["poisson", "gamma", "multinomial"]))
    elif problem == "glm_path":
        family = str(rng.choice(["gaussian", "binomial"]))
    if family == "binomial":
        work = two_classes(X, y, lam, intercept=True)
    elif family == "multinomial":
        scores = X @ rng.normal(size=(p, int(rng.integers(3, 9))))
        scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
        labels = np.argmax(2 * scores + rng.gumbel(size=scores.shape), axis=1)
        work = Workload(X, labels, lam, True, family)
    elif family != "gaussian":
        work = from_family(family, X, y, lam)
    else:
        lam = lam if problem in ("ridge", "huber_l2") else 0.0
        work = Workload(X, y, lam, problem != "nnls")
    if problem == "quantile_l1" and rng.random() < 0.3:
        work, kind = replace(work, y=np.round(3 * y / y.std())), f"{kind}, ties"
    if problem == "glm_path":
        work = with_l1(PATH, work, 0.5)
    elif problem in ("lasso", "elastic_net", "logistic_l1"):
        work = with_l1(_between(rng, 0.01, 0.2), work, 0.5 if problem == "elastic_net" else 1)
    if problem in ("ols", "ridge", "logistic_l2") and not issparse(X) and rng.random() < 0.3:
        work = replace(work, X=X.astype(np.float32), y=work.y.astype(np.float32))
    return problem, f"{seed}: {family}, {kind}, {work.X.dtype}", work


def main() -> None:
    parser = ArgumentParser("python -m comparison.drawn", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(120))
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="such as glmnet")
    options, ratios = parser.parse_args(), []
    with Workers(patience=10) as workers:
        for seed in options.seeds:
            problem, data, work = draw(seed)
            seconds = race(problem, work, workers, options.without)
            result = Result(problem, data, work.X.shape, seconds)
            if not any(time for name, time in seconds.items() if name != "thalweg"):
                who = "no peer" if seconds["thalweg"] else "no entrant"
                print(f"| `{problem}` | {data} | {who} was accurate in time |", flush=True)
                continue
            ratios.append(report.fastest_peer(result)[1])
            print(report.row(result), flush=True)
    if ratios:
        print(f"{len(ratios)} speed-ups, with a geometric mean of {geometric_mean(ratios):.1f}")
        print(*(f"{sum(ratio < bar for ratio in ratios)} under {bar}" for bar in (1, 2)), sep=", ")


if __name__ == "__main__":
    main()
