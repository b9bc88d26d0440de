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


def fixed_effects(levels):
    """All dummies of a factor and of one a tenth as large, ten rows a level; and five numbers."""
    rng, n = np.random.default_rng(0), 10 * levels
    codes = [(count * rng.random(n) ** 2).astype(int) for count in (levels, levels // 10)]
    dummies = [sp.csr_array((np.ones(n), (np.arange(n), own))) for own in codes]
    X = sp.hstack([*dummies, sp.csr_array(rng.normal(size=(n, 5)))], format="csr")
    return X, X @ rng.normal(size=X.shape[1]) + rng.standard_t(3, n)


def mostly_zero(n):
    """Dense dummies with rare levels, and a y whose median is zero in some of them."""
    rng = np.random.default_rng(0)
    codes = [(count * rng.random(n) ** 4).astype(int) for count in (9, 16, 42)]
    X = np.column_stack([rng.integers(18, 80, n), *(np.eye(c.max() + 1)[c, 1:] for c in codes)])
    mean = np.exp(0.01 * (X[:, 0] - 45) + 0.2 * np.sin(codes[1]))
    return X, rng.exponential(mean) * (rng.random(n) < 0.4 * mean)


def rare_levels(n):
    """Dense dummies of which most have a few rows, and noise whose size varies widely."""
    rng = np.random.default_rng(0)
    X = np.eye(150)[(150 * rng.random(n) ** 8).astype(int)]
    return X, (X @ rng.normal(size=150) + rng.standard_t(3, n)) * rng.lognormal(size=n)


def ratings(n):
    """Dense dummies of four factors, and a y in whole numbers that they explain well."""
    rng = np.random.default_rng(0)
    X = np.hstack(np.eye(35)[(35 * rng.random((4, n)) ** 2).astype(int), 1:])
    signal = X @ (rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < 0.25))
    return X, np.round(3 * signal / signal.std() + rng.normal(size=n))


def nearly_exact(n, noise, outliers=0.1):
    """A fit of 60 numbers, apart from a share of the rows."""
    rng, X = np.random.default_rng(1), correlated(n, 60)[0]
    errors = np.where(rng.random(n) < outliers, 3, noise) * rng.normal(size=n)
    return X, X @ np.linspace(-0.2, 0.2, 60) + errors


CLIFFS = {
    "huber, 5,000 levels": (tw.huber_l2, partial(fixed_effects, 5000), 1e-4),
    "median, 2,000 levels": (tw.quantile_l1, partial(fixed_effects, 2000), 0.0),
    "penalised median, 5,000 levels": (tw.quantile_l1, partial(fixed_effects, 5000), 2e-5),
    "median, 60% zeros": (tw.quantile_l1, partial(mostly_zero, 50_000), 0.0),
    "median of ratings": (tw.quantile_l1, partial(ratings, 100_000), 0.0),
    "median, exact but for outliers": (tw.quantile_l1, partial(nearly_exact, 40_000, 0), 0.0),
    "median, faint noise": (tw.quantile_l1, partial(nearly_exact, 40_000, 1e-4), 0.0),
    "0.99 quantile": (partial(tw.quantile_l1, quantile=0.99), partial(rare_levels, 12_000), 0.0),
}


class Cliffs:
    """Problems that take far longer without a sparse factor, or the care for ties and tails."""

    params = (list(CLIFFS),)
    param_names = ("problem",)

    def setup(self, problem):
        solver, data, lam = CLIFFS[problem]
        self.call = partial(solver, *data(), lam, fit_intercept=True)

    def time_fit(self, problem):
        self.call()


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
