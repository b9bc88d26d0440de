"""thalweg's entry in benchopt's benchmark_huber_l2."""

import numpy as np
from benchopt import BaseDataset, BaseSolver
from benchopt.stopping_criterion import SufficientProgressCriterion

import thalweg as tw

BaseDataset._used_seed = None  # benchopt 1.10 reads it, and data sets with an __init__ lack it


class Solver(BaseSolver):
    name = "thalweg"
    stopping_criterion = SufficientProgressCriterion(patience=6, strategy="tolerance")

    def get_next(self, tol):
        return max(min(tol, 1) / 10, 1e-12)

    def set_objective(self, X, y, lmbd, epsilon):
        self.X = X
        self.y = y
        self.lmbd = lmbd
        self.epsilon = epsilon

    def run(self, tol):
        self.fit = tw.huber_l2(
            self.X, self.y, self.lmbd, epsilon=self.epsilon, fit_intercept=True, tol=tol
        )

    def get_result(self):
        # The benchmark divides by the scale, and on wide data the best scale is 0.
        scale = max(self.fit.scale, np.finfo(float).eps * np.abs(self.y).max())
        return {"params": np.r_[self.fit.intercept, scale, self.fit.coef]}
