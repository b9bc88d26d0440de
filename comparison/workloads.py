"""The problems that are timed: generated ones, and the data that comes with scikit-learn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import OneHotEncoder, normalize, scale

import thalweg as tw
from asv_bench.benchmarks.data import correlated, target, text_like
from asv_bench.benchmarks.least_squares import spectra
from asv_bench.benchmarks.robust import with_outliers
from asv_bench.benchmarks.separation import covariances, recording

from .accuracy import Workload
from .entrants import options_of

Data = tuple[Any, Any]
PATH = np.geomspace(1, 1e-2, 100)  # as shares of lam_max: glmnet's grid for wide data


def _diabetes() -> Data:
    return datasets.load_diabetes(return_X_y=True, scaled=False)


def _digits() -> Data:
    X, digit = datasets.load_digits(return_X_y=True)
    return scale(X), digit % 2


def _text() -> Data:
    X, y = text_like(10_000, 20_000)
    return normalize(X), y - y.mean()


def _one_hot(n: int, *levels: int) -> Data:
    """Categorical columns with common and rare levels, each without its first level."""
    rng = np.random.default_rng(0)
    codes = (levels * rng.random((n, len(levels))) ** 2).astype(int)
    X = OneHotEncoder(drop="first").fit_transform(codes)
    return X, target(X, rng.choice(X.shape[1], X.shape[1] // 4, replace=False), rng)


def _many_targets(n: int, p: int, targets: int) -> Data:
    X, rng = correlated(n, p)[0], np.random.default_rng(1)
    return X, X @ rng.normal(size=(p, targets)) + np.sqrt(p) * rng.normal(size=(n, targets))


def _single(X: Any, y: Any) -> Data:
    return X.astype(np.float32), y.astype(np.float32)


def _patches() -> Any:
    grey = datasets.load_sample_image("china.jpg").mean(axis=2)
    return extract_patches_2d(grey, (4, 4), max_patches=10_000, random_state=0).reshape(-1, 16).T


def from_family(family: str, X: Any, signal: Any, lam: float = 1.0, **fields: Any) -> Workload:
    """A workload whose y is drawn from the family, with a log-mean that follows the signal."""
    rng = np.random.default_rng(1)
    mean = np.exp(scale(signal) / 2)
    y = {
        "poisson": lambda: 1.0 * rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "tweedie": lambda: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),  # of power 1.5
    }[family]()
    return Workload(X, y, lam, intercept=True, family=family, **fields)


def two_classes(X: Any, y: Any, lam: float = 1.0, **fields: Any) -> Workload:
    labels = np.where(y > y.mean(), 1, -1).astype(X.dtype)
    return Workload(X, labels, lam, family="binomial", **fields)


def _many_classes(n: int, p: int, classes: int) -> Workload:
    X, scores = _many_targets(n, p, classes)
    return Workload(X, scores.argmax(axis=1), 1.0, intercept=True, family="multinomial")


def with_l1(share: Any, work: Workload, l1_ratio: float = 1.0, problem: str = "glm") -> Workload:
    """The workload with an L1 term, and with this share of lam_max as its lam."""
    work = replace(work, l1_ratio=l1_ratio)
    top = tw.lam_max(getattr(tw, problem), work.X, work.y, **options_of(problem, work))
    return replace(work, lam=share * top)


_centred = partial(Workload, intercept=True)

#: Problem, then the name of the data, then a function that makes it.
WORKLOADS: dict[str, dict[str, Callable[[], Workload]]] = {
    "ols": {
        "diabetes": lambda: _centred(*_diabetes()),
        "narrow": lambda: _centred(*correlated(1_000_000, 5)),
        "float32": lambda: _centred(*_single(*correlated(100_000, 80))),
        "many columns": lambda: Workload(*correlated(8000, 800)),
        "one-hot": lambda: _centred(*_one_hot(100_000, 10, 100, 2000)),
        "1,000 targets": lambda: _centred(*_many_targets(4000, 100, 1000)),
    },
    "ridge": {
        "tall": lambda: _centred(*correlated(100_000, 50), 1.0),
        "sparse text": lambda: _centred(*_text(), 1.0),
    },
    "nnls": {
        "diabetes": lambda: Workload(*_diabetes()),
        "many columns": lambda: Workload(*correlated(4000, 600)),
        "2,000 spectra": lambda: Workload(*spectra(200, 30, 2000)),
    },
    "lasso": {
        "diabetes": lambda: with_l1(1e-3, _centred(*_diabetes())),
        "wide": lambda: with_l1(2e-2, Workload(*correlated(300, 10_000))),
        "sparse text": lambda: with_l1(2e-2, Workload(*_text())),
        "one-hot": lambda: with_l1(1e-2, _centred(*_one_hot(100_000, 10, 100, 1000, 10_000))),
    },
    "elastic_net": {
        "tall": lambda: with_l1(1e-2, _centred(*correlated(100_000, 50)), 0.5),
    },
    "lasso_path": {
        "wide": lambda: with_l1(PATH, Workload(*correlated(150, 4000))),
    },
    "glm_path": {
        "elastic net, tall": lambda: with_l1(PATH, Workload(*correlated(5000, 300)), 0.5),
        "logistic elastic net, wide": lambda: with_l1(
            PATH, two_classes(*correlated(150, 4000), intercept=True), 0.5
        ),
    },
    "logistic_l2": {
        "breast cancer": lambda: two_classes(
            *datasets.load_breast_cancer(return_X_y=True), intercept=True
        ),
        "narrow": lambda: two_classes(*correlated(300_000, 8), intercept=True),
        "float32": lambda: two_classes(*_single(*correlated(15_000, 300)), intercept=True),
        "sparse text": lambda: two_classes(*_text(), 0.1),
    },
    "logistic_l1": {
        "digits": lambda: with_l1(1e-2, two_classes(*_digits())),
        "wide": lambda: with_l1(5e-2, two_classes(*correlated(300, 10_000))),
        "one-hot": lambda: with_l1(1e-2, two_classes(*_one_hot(100_000, 10, 100, 1000, 10_000))),
    },
    "glm": {
        "multinomial, 5 classes": lambda: _many_classes(20_000, 50, 5),
        "multinomial L1": lambda: with_l1(5e-2, _many_classes(2000, 200, 4)),
        "Poisson, one-hot": lambda: from_family("poisson", *_one_hot(50_000, 10, 30, 300)),
        "Poisson L1, wide": lambda: with_l1(0.1, from_family("poisson", *correlated(500, 5000))),
        "gamma, narrow": lambda: from_family("gamma", *correlated(200_000, 10)),
        "Tweedie, tall": lambda: from_family("tweedie", *correlated(50_000, 50), power=1.5),
    },
    "huber_l2": {
        "tall": lambda: _centred(*with_outliers(*correlated(40_000, 100)), 1.0),
        "one-hot": lambda: _centred(*with_outliers(*_one_hot(20_000, 10, 300)), 1.0),
    },
    "quantile_l1": {
        "diabetes": lambda: _centred(*_diabetes(), quantile=0.9),
        "narrow": lambda: _centred(*with_outliers(*correlated(200_000, 5))),
        "one-hot": lambda: _centred(*with_outliers(*_one_hot(20_000, 10, 30, 500))),
        "penalised": lambda: with_l1(
            0.1, _centred(*with_outliers(*correlated(2000, 300))), problem="quantile_l1"
        ),
    },
    "ica": {
        "image patches": lambda: Workload(_patches()),
        "many channels": lambda: Workload(recording(100, 20_000), orthogonal=True),
    },
    "ajd": {
        "epochs": lambda: Workload(covariances(100, 30, orthogonal=False)),
        "many channels": lambda: Workload(covariances(10, 100, orthogonal=False)),
    },
}
