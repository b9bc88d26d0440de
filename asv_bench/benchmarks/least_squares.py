"""`ols` and `nnls` on generated problems that take each of their methods."""

from functools import partial

import numpy as np
import scipy.sparse as sp

import thalweg as tw

from .common import BACKENDS, bind, peak_bytes
from .data import correlated


def collinear(n, p):
    """Two columns agree to seven digits, which is too many for the normal equations."""
    X, y = correlated(n, p)
    X[:, 0] = X[:, 1] + 1e-7 * X[:, 0]
    return X, y


def fixed_effects(n, levels):
    """Two sparse one-hot codes, so the rank falls short."""
    rng = np.random.default_rng(0)
    columns = rng.integers(levels, size=(n, 2)) + np.array([0, levels])
    X = sp.csr_array((np.ones(2 * n), columns.ravel(), np.arange(0, 2 * n + 1, 2)))
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=n)


def dense_dummies(n, levels):
    X, y = fixed_effects(n, levels)
    return X.toarray(), y


def spectra(bands, p, pixels):
    """A library of smooth positive spectra, and noisy mixtures of about five of them."""
    rng = np.random.default_rng(0)
    X = np.abs(np.cumsum(rng.normal(size=(bands, p)), axis=0))
    W = rng.random((p, pixels)) * (rng.random((p, pixels)) < 5 / p)
    return X, X @ W + rng.normal(size=(bands, pixels))


PROBLEMS = {
    "small": partial(correlated, 100, 10),
    "tall": partial(correlated, 200_000, 40),
    "many columns": partial(correlated, 5000, 1000),
    "collinear": partial(collinear, 50_000, 40),
    "wide": partial(correlated, 200, 5000),
    "sparse": partial(fixed_effects, 100_000, 5000),
    "dense dummies": partial(dense_dummies, 20_000, 100),
    "many targets": partial(spectra, 200, 100, 5000),
}


class LeastSquares:
    params = (["ols", "nnls"], list(PROBLEMS), BACKENDS)
    param_names = ("solver", "problem", "backend")

    def setup(self, solver, problem, backend):
        X, y = PROBLEMS[problem]()
        self.size = y.nbytes + (X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes)
        self.call = bind(backend, getattr(tw, solver), X, y, fit_intercept=True)

    def time_fit(self, solver, problem, backend):
        self.call()

    def track_extra_memory(self, solver, problem, backend):
        return peak_bytes(self.call) / self.size

    track_extra_memory.unit = "copies of X and y"


class Unmixing:
    """`sum_to` is meant to take at most twice the time of a plain fit."""

    params = ([4, 100], [None, 1.0])
    param_names = ("materials", "sum_to")

    def setup(self, materials, sum_to):
        self.call = bind("numpy", tw.nnls, *spectra(200, materials, 5000), sum_to=sum_to)

    def time_fit(self, materials, sum_to):
        self.call()


class Text:
    """Far more words than documents, so that a non-negative fit is exact."""

    params = ([300, 3000],)
    param_names = ("documents",)

    def setup(self, n):
        rng = np.random.default_rng(0)
        words = np.minimum(rng.zipf(1.15, 100 * n), 100_000) - 1
        X = sp.csr_array((np.ones(100 * n), (np.arange(n).repeat(100), words)))
        X.data = np.log1p(X.data)
        self.call = bind("numpy", tw.nnls, X, rng.normal(size=n), fit_intercept=True)

    def time_nnls(self, n):
        self.call()


class HardSparse:
    """Signed columns of one or two entries, on which plain conjugate gradients crawl."""

    params = (["ols", "nnls"],)
    param_names = ("solver",)
    timeout = 300

    def setup(self, solver):
        rng = np.random.default_rng(0)
        shape, density = {"ols": ((10_000, 10_000), 2e-4), "nnls": ((5000, 20_000), 3e-4)}[solver]
        X = sp.random_array(shape, density=density, rng=rng, data_sampler=rng.standard_normal)
        self.call = bind("numpy", getattr(tw, solver), X.tocsr(), rng.normal(size=shape[0]))

    def time_fit(self, solver):
        self.call()

    def track_iterations(self, solver):
        return self.call().n_iter

    track_iterations.unit = "iterations"


class DenseRow:
    """One row that links all columns must not fill in the factor of a sparse X."""

    params = ([0, 1],)
    param_names = ("dense_rows",)

    def setup(self, count):
        rng = np.random.default_rng(0)
        X = sp.random_array((5000, 5000), density=4e-4, rng=rng, data_sampler=rng.standard_normal)
        X = sp.vstack([X, sp.csr_array(rng.normal(size=(count, 5000)))], format="csr")
        self.call = bind("numpy", tw.ols, X, rng.normal(size=X.shape[0]))

    def time_ols(self, count):
        self.call()


class MillionRows:
    """At 1,000,000 x 100, the extra peak is meant to stay under half of X."""

    params = (["ols", "nnls"], ["plain", "collinear"])
    param_names = ("solver", "columns")
    timeout = 300

    def setup(self, solver, columns):
        rng = np.random.default_rng(0)
        self.X = rng.random((1_000_000, 100))
        if columns == "collinear":
            self.X[:, 0] = self.X[:, 1] + 1e-7 * self.X[:, 0]
        self.y = self.X @ rng.normal(size=100) + rng.normal(size=len(self.X))

    def track_extra_memory(self, solver, columns):
        call = bind("numpy", getattr(tw, solver), self.X, self.y, fit_intercept=True)
        return peak_bytes(call) / self.X.nbytes

    track_extra_memory.unit = "copies of X"
