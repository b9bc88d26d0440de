"""thalweg's entry in benchopt's benchmark_jointdiag."""

from benchopt import BaseDataset, BaseSolver
from benchopt.stopping_criterion import SufficientProgressCriterion

import thalweg as tw

BaseDataset._used_seed = None  # benchopt 1.10 reads it, and data sets with an __init__ lack it


class Solver(BaseSolver):
    name = "thalweg"
    stopping_criterion = SufficientProgressCriterion(patience=6, strategy="tolerance")

    def get_next(self, tol):
        return max(min(tol, 1) / 10, 1e-12)

    def set_objective(self, C, ortho):
        self.C = C
        self.ortho = ortho

    def run(self, tol):
        self.fit = tw.ajd(self.C, orthogonal=self.ortho, tol=tol)

    def get_result(self):
        return {"B": self.fit.unmixing}
