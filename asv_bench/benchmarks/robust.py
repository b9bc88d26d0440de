"""Huber and quantile regression on generated problems with heavy-tailed noise."""

import timeit
from functools import partial

import numpy as np
import scipy.sparse as sp

import thalweg as tw

from .common import BACKENDS, bind, peak_bytes
from .data import correlated, text_like

PROBLEMS = {
    "small": partial(correlated, 100, 10),
    "tall": partial(correlated, 200_000, 20),
    "many columns": partial(correlated, 5000, 300),
    "wide": partial(correlated, 80, 5000),
    "sparse": partial(text_like, 20_000, 1000, 10),
}
SOLVERS = {"huber_l2": partial(tw.huber_l2, lam=1.0), "quantile_l1": partial(tw.quantile_l1, lam=0)}


def with_outliers(X, y):
    return X, y + y.std() / 3 * np.random.default_rng(1).standard_t(2, len(y))


class _Robust:
    params = (list(PROBLEMS), BACKENDS)
    param_names = ("problem", "backend")

    def setup(self, problem, backend):
        X, y = with_outliers(*PROBLEMS[problem]())
        self.size = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
        solver = self.solver(tw.lam_max(tw.quantile_l1, X, y, fit_intercept=True) / 10)
        self.call = bind(backend, solver, X, y, fit_intercept=True)

    def time_fit(self, problem, backend):
        self.call()

    def track_extra_memory(self, problem, backend):
        return peak_bytes(self.call) / self.size

    track_extra_memory.unit = "copies of X"


class Huber(_Robust):
    def solver(self, lam):
        return SOLVERS["huber_l2"]


class Quantile(_Robust):
    def solver(self, lam):
        return partial(tw.quantile_l1, lam=lam)


class _Series(_Robust):
    params = (["tall", "wide"], BACKENDS)


class Deciles(_Series):
    def solver(self, lam):
        return partial(tw.quantile_l1, lam=lam, quantile=np.arange(1, 10) / 10)


class QuantilePath(_Series):
    def solver(self, lam):
        return partial(tw.quantile_l1_path, n_lams=20, lam_min_ratio=0.1)


class QuantileLamMax(_Series):
    def solver(self, lam):
        return partial(tw.lam_max, tw.quantile_l1)


class Growth:
    """From 300,000 to 3,000,000 rows of 20 columns."""

    params = (list(SOLVERS),)
    param_names = ("solver",)
    timeout = 300

    def setup(self, solver):
        X, y = with_outliers(*correlated(3_000_000, 20))
        self.size = X.nbytes
        self.small, self.large = (
            partial(SOLVERS[solver], X[:n], y[:n], fit_intercept=True) for n in (300_000, len(y))
        )

    def track_time_ratio(self, solver):
        small, large = (min(timeit.repeat(f, number=1, repeat=3)) for f in (self.small, self.large))
        return large / small

    track_time_ratio.unit = "times"

    def track_extra_memory(self, solver):
        return peak_bytes(self.large) / self.size

    track_extra_memory.unit = "copies of X"
