"""The problems that are timed: generated ones, and the data that comes with scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import normalize, scale

import thalweg as tw
from asv_bench.benchmarks.data import correlated, text_like
from asv_bench.benchmarks.least_squares import spectra
from asv_bench.benchmarks.robust import with_outliers
from asv_bench.benchmarks.separation import covariances, recording


@dataclass(frozen=True)
class Workload:
    X: Any
    y: Any = None
    lam: Any = None
    intercept: bool = False
    quantile: float = 0.5
    orthogonal: bool = False  #: for ICA: FastICA's solutions, rather than Infomax


def _diabetes() -> tuple[Any, Any]:
    return datasets.load_diabetes(return_X_y=True, scaled=False)


def _digits() -> tuple[Any, Any]:
    X, digit = datasets.load_digits(return_X_y=True)
    return scale(X), digit % 2


def _text() -> tuple[Any, Any]:
    X, y = text_like(20_000, 30_000)
    return normalize(X), y - y.mean()


def _patches() -> Any:
    grey = datasets.load_sample_image("china.jpg").mean(axis=2)
    return extract_patches_2d(grey, (5, 5), max_patches=20_000, random_state=0).reshape(-1, 25).T


def _classes(X: Any, y: Any) -> tuple[Any, Any]:
    return X, np.where(y > y.mean(), 1.0, -1.0)


def _l1(solver: Callable[..., Any], data: tuple[Any, Any], share: Any, **fields: Any) -> Workload:
    """A workload whose lam is this share of lam_max."""
    work = Workload(*data, **fields)
    return replace(work, lam=share * tw.lam_max(solver, *data, fit_intercept=work.intercept))


#: Problem, then the name of the data, then a function that makes it.
WORKLOADS: dict[str, dict[str, Callable[[], Workload]]] = {
    "ols": {
        "diabetes": lambda: Workload(*_diabetes(), intercept=True),
        "tall": lambda: Workload(*correlated(200_000, 50), intercept=True),
        "many columns": lambda: Workload(*correlated(8000, 800)),
    },
    "nnls": {
        "diabetes": lambda: Workload(*_diabetes()),
        "many columns": lambda: Workload(*correlated(4000, 600)),
        "2,000 spectra": lambda: Workload(*spectra(200, 30, 2000)),
    },
    "lasso": {
        "diabetes": lambda: _l1(tw.lasso, _diabetes(), 1e-3, intercept=True),
        "tall": lambda: _l1(tw.lasso, correlated(200_000, 50), 1e-2, intercept=True),
        "wide": lambda: _l1(tw.lasso, correlated(400, 20_000), 2e-2),
        "sparse text": lambda: _l1(tw.lasso, _text(), 2e-2),
    },
    "lasso_path": {
        "wide": lambda: _l1(tw.lasso, correlated(150, 4000), np.geomspace(1, 1e-2, 100)),
    },
    "logistic_l2": {
        "breast cancer": lambda: Workload(
            *_classes(*datasets.load_breast_cancer(return_X_y=True)), 1.0, intercept=True
        ),
        "tall": lambda: Workload(*_classes(*correlated(50_000, 200, 0.9)), 1.0, intercept=True),
        "sparse text": lambda: Workload(*_classes(*_text()), 0.1),
    },
    "logistic_l1": {
        "digits": lambda: _l1(tw.logistic_l1, _classes(*_digits()), 1e-2),
        "wide": lambda: _l1(tw.logistic_l1, _classes(*correlated(300, 10_000)), 5e-2),
        "sparse text": lambda: _l1(tw.logistic_l1, _classes(*_text()), 2e-2),
    },
    "huber_l2": {
        "digits": lambda: Workload(*_digits(), 1.0, intercept=True),
        "tall": lambda: Workload(*with_outliers(*correlated(40_000, 100)), 1.0, intercept=True),
    },
    "quantile_l1": {
        "diabetes": lambda: Workload(*_diabetes(), 0.0, intercept=True, quantile=0.9),
        "tall": lambda: Workload(*with_outliers(*correlated(100_000, 15)), 0.0, intercept=True),
        "penalised": lambda: _l1(
            tw.quantile_l1, with_outliers(*correlated(2000, 300)), 0.1, intercept=True
        ),
    },
    "ica": {
        "Laplace sources": lambda: Workload(recording(30, 50_000), orthogonal=True),
        "image patches": lambda: Workload(_patches()),
    },
    "ajd": {
        "epochs": lambda: Workload(covariances(100, 40, orthogonal=False)),
    },
}
