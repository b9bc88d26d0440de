"""A dense NumPy matrix whose columns are mostly dummies, served by a compact copy."""

from typing import Any

import numpy as np

from ... import _kernels
from ..._typing import Floats, Indices, Mask
from ..space import HOST
from .base import Matrix, Moments, weighted
from .numpy_dense import CENTRE_ROWS, NumpyMatrix

# The copy takes three to five passes. To repay that, each of its places must stand for this many
# bytes of X.
BYTES_PER_PLACE = 32
# Its Gram matrix passes through this many p x p arrays, which together may be as large as X.
GRAM_COPIES = 4
# The usual value of a standardised dummy is the smaller of its two. One that is over this many
# times the other would add too much rounding to it.
MAX_BASE = 3


def tabulated(X: NumpyMatrix) -> Matrix:
    """X as a `TableMatrix` if that pays. Other matrices are told from a few rows."""
    places = X.nbytes / X.shape[0] / BYTES_PER_PLACE
    sample = X.stored[:: X.shape[0] // CENTRE_ROWS | 1]
    numeric = ((sample > sample.min(axis=0)) & (sample < sample.max(axis=0))).any(axis=0)
    if np.count_nonzero(numeric) > places:
        return X
    if table := _kernels.table.of_dense(X.stored, X.shift, X.shift, places):
        return TableMatrix(X, table)
    return X if X.shift.any() else _with_bases(X, sample, places)


def _with_bases(X: NumpyMatrix, sample: Floats, places: float) -> Matrix:
    """For dummies that are nowhere zero, because they have been standardised."""
    bases = np.where(sample.all(axis=0), np.sort(sample, axis=0)[len(sample) // 2], X.shift)
    table = _kernels.table.of_dense(X.stored, X.shift, bases, places) if bases.any() else None
    if table is None:
        return X
    bases[table.columns] = 0
    accurate = (np.abs(bases) / MAX_BASE <= np.abs(bases + table.values)).all()
    return TableMatrix(X, RaisedTable(table, bases)) if accurate else X


class RaisedTable:
    """The products of a table T once `bases` is added to each of its rows."""

    def __init__(self, table: "_kernels.table.Table", bases: Floats) -> None:
        self._T, self._bases, self.columns, self.width = table, bases, table.columns, table.width

    def gather(self, w: Floats) -> Floats:
        z = self._T.gather(w)
        return HOST.combine((1, z), constant=HOST.dot(self._bases, w), out=z)

    def scatter(self, r: Floats) -> Floats:
        return self._T.scatter(r) + HOST.sum(r) * self._bases

    def normal(self, w: Floats, weights: Floats | None) -> Floats:
        return self.scatter(weighted(self.gather(w), weights))

    def row_squares(self, factors: Floats) -> Floats:
        w = factors * self._bases
        return self._T.row_squares(factors) + self._T.gather(2 * w) + HOST.dot(self._bases, w)

    def moments(self, r: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
        (products, sums, squares), b = self._T.moments(r, weights), self._bases
        raised = sums + b * (len(r) if weights is None else HOST.sum(weights))
        return products + b * HOST.sum(r), raised, squares + b * (sums + raised)

    def gram(self, y: Floats, weights: Floats | None) -> tuple[Floats, Floats, Floats]:
        (products, sums, gram), b = self._T.gram(y, weights), self._bases
        raised = sums + b * (len(y) if weights is None else HOST.sum(weights))
        half = np.outer(b, (sums + raised) / 2)
        return products + b * HOST.sum(weighted(y, weights)), raised, gram + (half + half.T)


class TableMatrix(NumpyMatrix):
    """Any choice of columns shares the one copy."""

    def __init__(self, X: NumpyMatrix, table: "_kernels.table.Table | RaisedTable") -> None:
        super().__init__(X.stored, X.space, X._columns, X.shift)
        self._dense, self._table = X, table
        self._chosen: Any = slice(None) if X._columns is None else X._columns
        self.speed = max(self.shape[1], 1) / (1 + len(table.columns) + table.width)
        self.overhead = X.overhead * self.speed

    @property
    def gram_passes(self) -> float:
        return min(self._table_gram_passes(), self._dense.gram_passes * self.speed)

    def _table_gram_passes(self) -> float:
        """The table forms the Gram matrix of all columns, however few are chosen."""
        (n, p), numeric, width = self.stored.shape, len(self._table.columns), self._table.width
        if GRAM_COPIES * 8 * p * p > self.stored.nbytes:
            return np.inf
        return 2 + width / 2 + numeric / 8 + GRAM_COPIES * p * p / (n * (1 + numeric + width))

    @property
    def _gram_is_dense(self) -> bool:
        return self.gram_passes < self._table_gram_passes()

    @property
    def dummies(self) -> Mask:
        numeric = np.full(self.stored.shape[1], isinstance(self._table, RaisedTable))
        numeric[self._table.columns] = True
        return ~numeric[self._chosen]

    def take(self, columns: Indices) -> Any:
        return TableMatrix(self._dense.take(columns), self._table)

    def take_rows(self, rows: Indices) -> Any:
        return self._dense.take_rows(rows).compacted()

    def shifted(self, shift: Floats, weights: Floats | None) -> Any:
        X, table = self._dense.shifted(shift, weights), self._table
        if self._columns is not None or isinstance(table, RaisedTable) or shift[self.dummies].any():
            return X.compacted()
        return TableMatrix(X, table.with_shift(X.stored, X.shift))

    def scaled(self, factors: Floats) -> Any:
        return self._dense.scaled(factors)

    def compacted(self) -> Matrix:
        return self

    def for_working_sets(self) -> Matrix:
        return self

    def quantized(self, weights: Floats | None) -> None:
        return None

    def rough_gram(self, weights: Floats | None) -> Moments | None:
        return self._dense.rough_gram(weights) if self._gram_is_dense else None

    def _whole(self, w: Floats) -> Floats:
        return w if self._columns is None else self._spread(w)

    def matvec(self, w: Floats) -> Floats:
        return self._table.gather(self._whole(w))

    def rmatvec(self, r: Floats) -> Floats:
        return self._table.scatter(r)[self._chosen]

    def normal(self, v: Floats, weights: Floats | None) -> Floats:
        return self._table.normal(self._whole(v), weights)[self._chosen]

    def _fused(self, y: Floats | None, w: Floats, offset: float, weights: Floats | None) -> None:
        return None

    def matmat(self, W: Floats) -> Floats:
        return Matrix.matmat(self, W) if len(W) <= self.speed else super().matmat(W)

    def rmatmat(self, R: Floats) -> Floats:
        return Matrix.rmatmat(self, R) if len(R) <= self.speed else super().rmatmat(R)

    def row_squares(self, factors: Floats) -> Floats:
        return self._table.row_squares(self._whole(factors))

    def moments(self, y: Floats, weights: Floats | None) -> Moments:
        whole = self._table.moments(weighted(y, weights), weights)
        return Moments(*(part[self._chosen] for part in whole))

    def gram(self, weights: Floats | None, start: int = 0) -> Floats:
        if self._gram_is_dense:
            return self._dense.gram(weights, start)
        gram = self._bordered(np.zeros(self.shape[0]), weights, False).gram
        assert gram is not None
        return gram[start:]

    def _bordered(
        self, y: Floats, weights: Floats | None, every_row: bool, rough: bool = False
    ) -> Moments:
        if self._gram_is_dense:
            return self._dense._bordered(y, weights, every_row)
        products, sums, gram = self._table.gram(y, weights)
        gram = np.ascontiguousarray(gram[self._chosen][:, self._chosen])
        return Moments(products[self._chosen], sums[self._chosen], gram.diagonal(), gram)
