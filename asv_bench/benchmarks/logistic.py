"""Logistic regression on tall, wide and sparse generated problems."""

from functools import partial

import numpy as np
import scipy.sparse as sp

import thalweg as tw

from .common import BACKENDS, bind, peak_bytes
from .data import correlated, text_like

PROBLEMS = {
    "small": partial(correlated, 100, 10),
    "tall": partial(correlated, 50_000, 100),
    "wide": partial(correlated, 200, 10_000),
    "sparse": partial(text_like, 10_000, 20_000),
}


def solver(name, X, y):
    """A solver with a penalty that suits the data."""
    if name == "logistic_l2":
        return partial(tw.logistic_l2, lam=(X[:100] ** 2).sum() / 1e3)  # a tenth of a row's squares
    if name == "logistic_l1":
        return partial(
            tw.logistic_l1, lam=tw.lam_max(tw.logistic_l1, X, y, fit_intercept=True) / 20
        )
    return partial(tw.logistic_l1_path, n_lams=10, lam_min_ratio=1 / 20)


class Logistic:
    params = (["logistic_l2", "logistic_l1", "logistic_l1_path"], list(PROBLEMS), BACKENDS)
    param_names = ("solver", "problem", "backend")

    def setup(self, name, problem, backend):
        X, y = PROBLEMS[problem]()
        self.size = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
        y = y > np.median(y)
        self.call = bind(backend, solver(name, X, y), X, y, fit_intercept=True)

    def time_fit(self, *_):
        self.call()

    def track_extra_memory(self, *_):
        return peak_bytes(self.call) / self.size

    track_extra_memory.unit = "copies of X"


class MillionRows:
    """At 1,000,000 x 100, the extra peak must stay under half of X."""

    params = (["logistic_l2", "logistic_l1", "logistic_l1_path"],)
    param_names = ("solver",)
    timeout = 300

    def setup(self, name):
        rng = np.random.default_rng(0)
        X = rng.random((1_000_000, 100))
        y = X[:, :5] @ [3, -3, 2, -2, 1] + rng.logistic(size=len(X)) > 0
        self.size, self.call = X.nbytes, bind("numpy", solver(name, X, y), X, y, fit_intercept=True)

    def track_extra_memory(self, _):
        return peak_bytes(self.call) / self.size

    track_extra_memory.unit = "copies of X"
