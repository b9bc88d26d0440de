"""The rows or the columns of a sparse matrix, on the device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cupy
import numpy as np

from ..._typing import Array
from .launch import CHUNK_TERMS, LANE_TERMS, MAX_PARTIALS, WARP, lanes_for, launch, shared_sums
from .vectors import add_runs

# Longer lines are cut into pieces, or the threads of a full column would outlast all the others.
PIECE = 512


@dataclass(frozen=True)
class Lines:
    """Line j holds the entries from bounds[j] to bounds[j + 1]."""

    data: Array  #: float32 or float64
    indices: Array  #: int32, and below `length`
    bounds: Array  #: int64, from 0 to the number of entries
    length: int

    @classmethod
    def of_entries(cls, data: Array, owners: Array, indices: Array, shape: tuple[int, int]) -> Self:
        """Entries in any order, with the line that owns each. They keep that order within it."""
        order = cupy.argsort(owners, kind="stable")
        bounds = cupy.searchsorted(owners[order], cupy.arange(shape[0] + 1, dtype=owners.dtype))
        return cls(data[order], indices[order], bounds, shape[1])

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    def owners(self) -> Array:
        """The line of each entry."""
        return _owners(self.bounds, len(self.data)).astype(np.int32)

    def transposed(self) -> Self:
        """The lines that cross these. Their indices are sorted."""
        return self.of_entries(self.data, self.indices, self.owners(), (self.length, self.count))

    def select(self, lines: Array) -> Self:
        starts = self.bounds[lines]
        ends = cupy.cumsum(self.bounds[lines + 1] - starts)
        bounds = cupy.concatenate([self.bounds[:1], ends])
        size = int(bounds[-1])
        places = cupy.arange(size) + (starts - bounds[:-1])[_owners(bounds, size)]
        return type(self)(self.data[places], self.indices[places], bounds, self.length)

    def joined(self, other: Self) -> Self:
        """These lines, and then the others."""
        pairs = (self.data, other.data), (self.indices, other.indices)
        bounds = cupy.concatenate([self.bounds, other.bounds[1:] + len(self.data)])
        data, indices = map(cupy.concatenate, pairs)
        return type(self)(data, indices, bounds, self.length)

    def rising(self) -> Array:
        """For each entry, and for the end: whether it starts a line or has a higher index."""
        rising = cupy.empty(len(self.data) + 1, dtype=bool)
        cupy.greater(self.indices[1:], self.indices[:-1], out=rising[1:-1])
        rising[self.bounds] = True
        return rising

    def merged(self) -> Self:
        """With the entries that share a place added up. The indices must be sorted."""
        runs = cupy.nonzero(self.rising())[0]
        data = add_runs(self.data.astype(np.float64)[None, :], runs, 1)[0].astype(self.data.dtype)
        bounds = cupy.searchsorted(runs, self.bounds)
        return type(self)(data, self.indices[runs[:-1]], bounds, self.length)

    def gather(self, v: Array, squared: bool = False) -> Array:
        """Each line, or its square, times v."""
        return self._sums("sparse.gather", 1, v, int(squared))[0]

    def moments(self, y: Array, weights: Array | None) -> Array:
        """The weighted sums of x * y, of x and of x**2 along each line, as three rows."""
        return self._sums("sparse.moments", 3, y, weights)

    def max_abs(self) -> Array:
        """The largest magnitude in each line."""
        # `maximum.at` takes float64 through float32. Magnitudes are in the order of their bits.
        bits = cupy.abs(self.data).view(f"u{self.data.itemsize}")
        largest = cupy.zeros(self.count, bits.dtype)
        cupy.maximum.at(largest, self.owners(), bits)
        return largest.view(self.data.dtype)

    def gram(self, crossing: Self, weights: Array | None) -> Array:
        """The weighted products of these lines with those that `crossing` is the transpose of."""
        width = crossing.length
        piece = max(CHUNK_TERMS, len(self.data) * width // MAX_PARTIALS)
        bounds, firsts = self._cut(piece)
        count = len(bounds) - 1
        products = cupy.zeros((count, width))
        lines = self.data, self.indices, bounds, crossing.data, crossing.indices, crossing.bounds
        launch(
            "sparse.gram", self.data.dtype, count * WARP, *lines, weights, count, width, products
        )
        return cupy.ascontiguousarray(self._add_pieces(products.T, firsts, piece).T)

    @cached_property
    def _longest(self) -> int:
        return int(cupy.diff(self.bounds).max()) if self.count else 0

    def _cut(self, piece: int) -> tuple[Array, Array | None]:
        """The bounds of pieces of at most this length; and if any is cut, each line's first."""
        if self._longest <= piece:
            return self.bounds, None
        cuts = cupy.sort(cupy.concatenate([self.bounds, cupy.arange(0, len(self.data), piece)]))
        return cuts, cupy.searchsorted(cuts, self.bounds)

    def _add_pieces(self, totals: Array, firsts: Array | None, piece: int) -> Array:
        # Most lines have one piece, so lanes are added only once the longest would hold all up.
        return totals if firsts is None else add_runs(totals, firsts, self._longest / piece / WARP)

    @cached_property
    def _pieces(self) -> tuple[Array, Array | None]:
        return self._cut(PIECE)

    def _sums(self, kernel: str, sums: int, *others: Any) -> Array:
        bounds, firsts = self._pieces
        count = len(bounds) - 1
        # Each term waits for its index, so a lane takes fewer than it would of a dense line.
        lanes = lanes_for(LANE_TERMS / 2 * len(self.data) / max(count, 1))
        arguments = self.data, self.indices, bounds, *others
        totals = shared_sums(kernel, self.data.dtype, (sums, count), 0, lanes, *arguments)
        return self._add_pieces(totals, firsts, PIECE)


def _owners(bounds: Array, size: int) -> Array:
    return cupy.searchsorted(bounds[1:], cupy.arange(size), side="right")
