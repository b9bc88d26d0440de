"""The rows or the columns of a sparse matrix, on the device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cupy
import numpy as np

from ..._typing import Array
from .launch import (
    CHUNK_TERMS,
    LANE_TERMS,
    WARP,
    add_rows,
    lanes_for,
    launch,
    shared_sums,
)
from .vectors import add_runs

# Longer lines are cut into pieces, or the threads of a full column would outlast all the others.
PIECE = 512
# The partial Gram matrices of long lines may hold this many entries between them: 128 MB.
PARTIAL_GRAMS = 2**24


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

    def merged(self) -> Self:
        """With the entries that share a place added up; itself if none do. Indices are sorted."""
        owners, new = self.owners(), cupy.ones(len(self.data) + 1, dtype=bool)
        new[1:-1] = (self.indices[1:] != self.indices[:-1]) | (owners[1:] != owners[:-1])
        if new.all():
            return self
        runs = cupy.nonzero(new)[0]
        data = add_runs(self.data.astype(np.float64)[None, :], runs, 1)[0].astype(self.data.dtype)
        bounds = cupy.searchsorted(runs, self.bounds)
        return type(self)(data, self.indices[runs[:-1]], bounds, self.length)

    def gather(self, v: Array, squared: bool = False) -> Array:
        """Each line, or its square, times v."""
        return self._sums("sparse.gather", 1, v, int(squared))[0]

    def moments(self, y: Array, weights: Array | None) -> Array:
        """The weighted sums of x * y, of x and of x**2 along each line, as three rows."""
        return self._sums("sparse.moments", 3, y, weights)

    def gram(self, crossing: Self, weights: Array | None, start: int) -> Array:
        """The weighted products of the lines from `start` on with all. `crossing` is transposed."""
        shape = self.count - start, self.count
        room = PARTIAL_GRAMS // max(shape[0] * shape[1], 1)
        chunks = max(1, min(room, self._longest // CHUNK_TERMS))
        partials = cupy.zeros((chunks, *shape))
        launch(
            "sparse.gram",
            self.data.dtype,
            chunks * shape[0] * WARP,
            *(self.data, self.indices, self.bounds[start:]),
            *(crossing.data, crossing.indices, crossing.bounds),
            *(weights, shape[1], shape[0], chunks, partials),
        )
        return add_rows(partials)

    @cached_property
    def _longest(self) -> int:
        return int(cupy.diff(self.bounds).max()) if self.count else 0

    @cached_property
    def _pieces(self) -> tuple[Array, Array]:
        """The bounds of the pieces, and the first piece of each line."""
        cuts = cupy.sort(cupy.concatenate([self.bounds, cupy.arange(0, len(self.data), PIECE)]))
        return cuts, cupy.searchsorted(cuts, self.bounds)

    def _sums(self, kernel: str, sums: int, *others: Any) -> Array:
        bounds, firsts = self._pieces if self._longest > PIECE else (self.bounds, None)
        count = len(bounds) - 1
        # Each term waits for its index, so a lane takes fewer than it would of a dense line.
        lanes = lanes_for(LANE_TERMS / 2 * len(self.data) / max(count, 1))
        arguments = self.data, self.indices, bounds, *others
        totals = shared_sums(kernel, self.data.dtype, (sums, count), 0, lanes, *arguments)
        return totals if firsts is None else add_runs(totals, firsts, self._longest // PIECE)


def _owners(bounds: Array, size: int) -> Array:
    return cupy.searchsorted(bounds[1:], cupy.arange(size), side="right")
