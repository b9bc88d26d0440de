"""The comparison with the peers judges answers rightly, and reports a loss as a loss."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import thalweg as tw
from comparison import accuracy, report
from comparison.entrants import thalweg
from comparison.timing import Result
from comparison.workloads import Workload

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "problem", ["ols", "nnls", "lasso", "logistic_l2", "logistic_l1", "huber_l2", "quantile_l1"]
)
def test_the_judge_agrees_with_the_solver_and_rejects_a_worse_answer(problem, rng):
    X = rng.normal(size=(80, 5))
    y = np.sign(X.sum(axis=1) + 2 * rng.normal(size=80))
    lam = () if problem in ("ols", "nnls") else (0.01,)
    work = Workload(X, y, *lam, intercept=True)
    optimum = getattr(tw, problem)(X, y, *lam, fit_intercept=True, tol=1e-12).objective
    coef, intercept = thalweg(problem).solve(work, 1e-12)
    assert abs(accuracy.error(problem, work, (coef, intercept), optimum)) < 1e-10
    assert accuracy.error(problem, work, (1.02 * coef, intercept), optimum) > accuracy.TARGET
    with pytest.raises(RuntimeError, match="under the optimum"):
        accuracy.error(problem, work, (coef, intercept), 1.001 * optimum)


@pytest.mark.parametrize(("problem", "orthogonal"), [("ica", True), ("ica", False), ("ajd", False)])
def test_the_judge_measures_stationarity(problem, orthogonal, rng):
    X = rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 2000))
    X = X if problem == "ica" else np.array([np.cov(part) for part in np.split(X, 50, axis=1)])
    work = Workload(X, orthogonal=orthogonal)
    W = thalweg(problem).solve(work, 1e-8)
    assert accuracy.error(problem, work, W, None) < 1e-7
    assert accuracy.error(problem, work, W + 0.01 * W[::-1], None) > 1e-4


def test_the_report_shows_wins_losses_and_misses(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "PACKAGES", "numpy")
    monkeypatch.setattr(report, "get_cpu_info", lambda: {"brand_raw": "abacus"})
    (tmp_path / "docs").mkdir()
    for page in ("README.md", "docs/speed.md"):
        shutil.copy(ROOT / page, tmp_path / page)
    results = [
        Result("ols", "tall", (9000, 5), {"thalweg": 0.001, "A": 0.1, "B (x)": 0.032, "C": None}),
        Result("ols", "small", (9, 5), {"thalweg": 0.002, "A": 0.001}),
    ]
    report.write(results, tmp_path)
    readme, page = ((tmp_path / name).read_text("utf-8") for name in ("README.md", "docs/speed.md"))
    assert "| `ols` | 32×, 0.50× | B, A |" in readme
    assert "speed-ups is 4.0×" in readme
    assert "| tall, 9,000 × 5 | 1 | 32 | 32× | B (x) | A 100; C missed |" in page
    assert (tmp_path / "docs/speed.png").stat().st_size > 5000
