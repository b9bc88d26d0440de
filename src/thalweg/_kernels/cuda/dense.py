"""Passes over a dense float32 or float64 matrix with any strides."""

from typing import Any, NamedTuple

import cupy

from ..._typing import Array, Floats
from .launch import Strided, lanes_for, launch, shared_sums, threads_for
from .products import outer_sums


class View(NamedTuple):
    """X[:, columns] - shift, with all three on the device. The results are float64, and stay."""

    X: Array
    columns: Array | None
    shift: Array

    @property
    def by_rows(self) -> bool:
        """Whether the entries of a row are nearer in memory than those of a column."""
        return self.X.shape[1] > 1 and abs(self.X.strides[1]) <= abs(self.X.strides[0])

    def matvec(self, w: Floats, squared: bool = False) -> Array:
        n, p = len(self.X), len(self.shift)
        lanes = lanes_for(p) if self.by_rows else 1
        return self._sums("dense.matvec", (1, n), p, lanes, w, int(squared))[0]

    def rmatvec(self, r: Array) -> Array:
        return self._column_sums("dense.rmatvec", 1, r)[0]

    def moments(self, y: Array, weights: Array | None) -> Array:
        """The weighted sums of z * y, of z and of z**2, as three rows."""
        return self._column_sums("dense.moments", 3, y, weights)

    def moments_and_gram(self, y: Array | None, weights: Array | None, start: int = 0) -> Array:
        """The three rows of `moments`, then Z[:, start:].T @ diag(weights) @ Z, from one pass.

        The moments are only those of the columns from `start` on.
        """
        arguments = Strided(self.X), self.columns, self.shift, y, weights, int(self.by_rows)
        shape = len(self.X), len(self.shift)
        return outer_sums("gram.gram", self.X.dtype, 3, shape, start, *arguments)

    def pack(self, rows: slice, factors: Array | None = None) -> Array:
        """A copy of these rows, each times its entry of `factors`, in the layout of X."""
        X, factors = self.X[rows], None if factors is None else factors[rows]
        n, p = len(X), len(self.shift)
        out = cupy.empty((n, p) if self.by_rows else (p, n))
        arguments = Strided(X), self.columns, self.shift, factors, n, p, int(self.by_rows), out
        launch("dense.pack", X.dtype, threads_for(n * p), *arguments)
        return out if self.by_rows else out.T

    def _column_sums(self, kernel: str, sums: int, *vectors: Array | None) -> Array:
        n, p = len(self.X), len(self.shift)
        return self._sums(kernel, (sums, p), n, 1 if self.by_rows else lanes_for(n), *vectors)

    def _sums(
        self, kernel: str, shape: tuple[int, int], terms: int, lanes: int, *others: Any
    ) -> Array:
        arguments = Strided(self.X), self.columns, self.shift, *others, terms
        return shared_sums(kernel, self.X.dtype, shape, terms, lanes, *arguments)
