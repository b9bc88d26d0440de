"""thalweg's entry in benchopt's benchmark_ols."""

from benchopt import BaseDataset, BaseSolver

import thalweg as tw

BaseDataset._used_seed = None  # benchopt 1.10 reads it, and data sets with an __init__ lack it


class Solver(BaseSolver):
    name = "thalweg"
    sampling_strategy = "run_once"

    def set_objective(self, X, y, fit_intercept):
        self.X = X
        self.y = y
        self.fit_intercept = fit_intercept

    def run(self, _):
        self.fit = tw.ols(self.X, self.y, fit_intercept=self.fit_intercept)

    def get_result(self):
        return {"beta": self.fit.coef}
