"""thalweg's entry in benchopt's benchmark_nnls."""

from benchopt import BaseDataset, BaseSolver
from benchopt.stopping_criterion import SufficientProgressCriterion

import thalweg as tw

BaseDataset._used_seed = None  # benchopt 1.10 reads it, and data sets with an __init__ lack it


class Solver(BaseSolver):
    name = "thalweg"
    stopping_criterion = SufficientProgressCriterion(patience=6, strategy="tolerance")

    def get_next(self, tol):
        return max(min(tol, 1) / 10, 1e-12)

    def set_objective(self, X, y, fit_intercept):
        self.X = X
        self.y = y
        self.fit_intercept = fit_intercept

    def run(self, tol):
        self.fit = tw.nnls(self.X, self.y, fit_intercept=self.fit_intercept, tol=tol)

    def get_result(self):
        return {"beta": self.fit.coef}
