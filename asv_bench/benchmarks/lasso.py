"""The Lasso on tall, wide and sparse generated problems."""

from functools import partial

import scipy.sparse as sp

import thalweg as tw

from .common import BACKENDS, bind, peak_bytes
from .data import correlated, text_like

PROBLEMS = {
    "small": partial(correlated, 100, 10),
    "tall": partial(correlated, 200_000, 40),
    "square": partial(correlated, 3000, 3000),
    "wide": partial(correlated, 300, 20_000),
    "sparse": partial(text_like, 80_000, 40_000),
}


class _Lasso:
    params = (list(PROBLEMS), BACKENDS)
    param_names = ("problem", "backend")
    timeout = 300

    def setup(self, problem, backend):
        X, y = PROBLEMS[problem]()
        self.size = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes
        solver = self.solver(tw.lam_max(tw.lasso, X, y, fit_intercept=True))
        self.call = bind(backend, solver, X, y, fit_intercept=True)

    def time_fit(self, problem, backend):
        self.call()

    def peakmem_fit(self, problem, backend):
        self.call()

    def track_extra_memory(self, problem, backend):
        return peak_bytes(self.call) / self.size

    track_extra_memory.unit = "copies of X"


class Lasso(_Lasso):
    def solver(self, lam_max):
        return partial(tw.lasso, lam=lam_max / 50)


class LassoPath(_Lasso):
    def solver(self, lam_max):
        return partial(tw.lasso_path, n_lams=30, lam_min_ratio=1 / 50)


class LamMax(_Lasso):
    def solver(self, lam_max):
        return partial(tw.lam_max, tw.lasso)
