"""thalweg's entry in benchopt's benchmark_logreg_l1."""

from benchopt import BaseDataset, BaseSolver
from benchopt.stopping_criterion import SufficientProgressCriterion

import thalweg as tw

BaseDataset._used_seed = None  # benchopt 1.10 reads it, and data sets with an __init__ lack it


class Solver(BaseSolver):
    name = "thalweg"
    stopping_criterion = SufficientProgressCriterion(patience=6, strategy="tolerance")

    def get_next(self, tol):
        return max(min(tol, 1) / 10, 1e-12)

    def set_objective(self, X, y, lmbd):
        self.X = X
        self.y = y
        self.lmbd = lmbd

    def run(self, tol):
        self.fit = tw.logistic_l1(self.X, self.y, self.lmbd, tol=tol)

    def get_result(self):
        return {"beta": self.fit.coef}
