"""The operations on X that every solver is written against."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ... import _kernels
from ..._typing import Array, Floats, Indices, Mask
from ..space import HOST, Space

# Rows are made dense and float64 in blocks of an eighth of the matrix, within these bounds:
# enough to hide the cost of a call or a launch, and at most 128 MB.
MIN_BLOCK, MAX_BLOCK = 2**15, 2**24
# A library's QR holds about this many copies of its block, which is made smaller to match.
QR_COPIES = 4


class Moments(NamedTuple):
    """Sums over the rows, each with its weight."""

    products: Floats  #: of x * y, for each column
    sums: Floats  #: of x
    squares: Floats  #: of x**2
    gram: Floats | None = None  #: of the products of each pair of columns, if asked for


class Matrix(ABC):
    """An (n, p) matrix that stays where it is. Each operation is at most one pass over it.

    Vectors of length n are float64 arrays of `space`. Vectors of length p and all smaller results
    are float64 NumPy arrays. Sums are taken in float64, whatever the matrix holds. `weights` has
    one entry for each row, or is None for ones.
    """

    name: str  #: of the backend, as `Fit.method` shows it
    space: Space
    shape: tuple[int, int]
    entries: int  #: how many values one pass reads
    single: bool  #: whether they are float32
    is_sparse = False  #: whether it is one compressed matrix, of which `take` makes a copy
    remote = False  #: whether each operation is a trip to workers, however few rows it needs
    streamed = False  #: whether they read or compute X afresh for it
    speed = 1.0  #: of a pass, over that of the host on as many entries
    overhead = 1e5  #: the Python around a pass takes as long as reading this many of its entries
    shift: Floats  #: what `shifted` has taken from each column so far

    @property
    def nbytes(self) -> int:
        """Its size, against which workspaces are measured. A remote matrix states no more than
        they may take."""
        return self.entries * (4 if self.single else 8)

    @property
    def column_space(self) -> Space:
        """Where an iteration that repeats `normal` should keep its vectors of length p."""
        return HOST

    @property
    def sample_rows(self) -> int:
        """The most rows that a sample should name, since they may have to come to the host."""
        return self.shape[0]

    @property
    @abstractmethod
    def gram_passes(self) -> float:
        """About how many passes the whole Gram matrix costs."""

    @property
    def rough_gram_passes(self) -> float:
        """The same for `rough_gram`."""
        return math.inf

    @property
    def dummies(self) -> Mask:
        """The columns that are known to have at most one value besides zero."""
        return np.zeros(self.shape[1], bool)

    @abstractmethod
    def take(self, columns: Indices) -> Self:
        """These distinct columns, in this order."""

    def compacted(self) -> "Matrix":
        """The same matrix, for a caller that is about to read it several times."""
        return self

    def for_working_sets(self) -> "Matrix":
        """The same matrix, for a caller that takes overlapping sets of columns and rereads them."""
        return self

    @abstractmethod
    def take_rows(self, rows: Array) -> Self:
        """A compact copy of these distinct rows, in this order. `rows` is an array of `space`."""

    @abstractmethod
    def shifted(self, shift: Floats, weights: Array | None) -> Self:
        """X - shift. Rows of zero weight may be left as they are."""

    @abstractmethod
    def scaled(self, factors: Floats) -> Self:
        """A float64 copy of an unshifted X, with each column times its factor."""

    @abstractmethod
    def rough_centre(self) -> Floats:
        """A shift that costs no pass to find and no memory to apply."""

    @abstractmethod
    def rows(self, start: int, stop: int) -> Array:
        """These rows, dense and in float64."""

    @abstractmethod
    def matvec(self, w: Floats) -> Array:
        """X @ w, as a new array."""

    @abstractmethod
    def rmatvec(self, r: Array) -> Floats:
        """X.T @ r."""

    @abstractmethod
    def row_squares(self, factors: Floats) -> Array:
        """X**2 @ factors."""

    @abstractmethod
    def moments(self, y: Array, weights: Array | None) -> Moments:
        """The column statistics, without the Gram matrix."""

    @abstractmethod
    def gram(self, weights: Array | None, start: int = 0) -> Floats:
        """X[:, start:].T @ diag(weights) @ X, C-contiguous."""

    @abstractmethod
    def row_gram(self, factors: Floats | None = None) -> Floats:
        """X @ diag(factors) @ X.T, for factors of at least 0."""

    @abstractmethod
    def max_abs(self) -> Floats:
        """The largest magnitude in each column."""

    @abstractmethod
    def first_nonfinite(self) -> tuple[int, int, float] | None:
        """The row, column and value of the first NaN or infinity, by rows."""

    def moments_with_gram(self, y: Array, weights: Array | None) -> Moments:
        """`moments` and `gram` together, which a backend may fuse."""
        return self.moments(y, weights)._replace(gram=self.gram(weights))

    def weighted_gram(self, weights: Array) -> Moments:
        """`moments_with_gram` of y = weights, for an X known to be finite.

        Rows of zero weight need not be read, so a sample of the rows costs only its share.
        """
        xp = self.space.xp
        rows = xp.nonzero(weights)[0]
        if not 0 < rows.shape[0] < self.shape[0] / 4:  # too many to be worth a copy
            return self.moments_with_gram(weights, weights)
        weights = xp.take(weights, rows)
        return self.take_rows(rows).moments_with_gram(weights, weights)

    def rough_gram(self, weights: Array | None) -> Moments | None:
        """`weighted_gram` from products in single precision, or None if that is no quicker.

        Each entry is wrong by a few float32 eps times the norms of its two columns. A column
        whose squares all underflow comes out as zero.
        """
        return None

    def row_numbers(self) -> Array:
        """0, 1, ..., n - 1."""
        xp = self.space.xp
        return xp.arange(self.shape[0], dtype=xp.float64, device=self.space.device)

    def sparse_rows(self) -> Any:
        """The rows as the sparse kernels take them, or None if they cannot."""
        return None

    def quantized(self, weights: Array | None) -> "_kernels.quantized.Quantized | None":
        """A copy in a quarter of the bytes, with an `rmatvec` of known `error`, or None."""
        return None

    def sparse_copy(self) -> Any:
        """A float64 SciPy CSR array on the host, or None unless the matrix is sparse."""
        return None

    def column_products(self, r: Array) -> Array:
        """`rmatvec`, left in `column_space`. `matvec` also takes vectors from there."""
        return self.rmatvec(r)

    def normal(self, v: Array, weights: Array | None) -> Array:
        """X.T @ (weights * (X @ v)), where v is: on the host or in `column_space`."""
        return self.rmatvec(weighted(self.matvec(v), weights))

    def row_normal(self, factors: Floats) -> Callable[[Array], Array]:
        """The function that takes u to X @ (factors * (X.T @ u))."""
        return lambda u: self.matvec(factors * self.rmatvec(u))

    def residual(
        self, y: Array, w: Floats, offset: float, weights: Array | None
    ) -> tuple[Array, Floats]:
        """r = y - X @ w + offset and X.T @ (weights * r), which a backend may fuse."""
        z = self.matvec(w)
        r = self.space.combine((1, y), (-1, z), out=z)
        r += offset
        return r, self.rmatvec(weighted(r, weights))

    def matmat(self, W: Floats) -> Array:
        """`matvec` of each row of W, as the rows of a new array. A backend may fuse them."""
        rows = [self.matvec(w) for w in W]
        return rows[0][None, :] if len(rows) == 1 else self.space.xp.stack(rows)

    def residuals(self, Y: Array, W: Floats, offsets: Floats | None) -> Array:
        """Y - W @ X.T, plus an offset for each row. A backend may fuse them."""
        R = self.matmat(-W)
        R += Y
        if offsets is not None:
            R += self.space.asarray(offsets[:, None])
        return R

    def rmatmat(self, R: Array) -> Floats:
        """`rmatvec` of each row of R. A backend may fuse them."""
        return np.array([self.rmatvec(R[i, :]) for i in range(R.shape[0])])

    def mapped_row_squares(self, W: Floats, offsets: Floats) -> Array:
        """The squared length of W @ x + offsets for each row x, such as its leverage."""
        xp, total = self.space.xp, 0.0
        height = max(1, MAX_BLOCK // QR_COPIES // self.shape[0])
        for start in range(0, len(W), height):
            part = slice(start, start + height)
            images = self.matmat(W[part]) + self.space.asarray(offsets[part, None])
            total = total + xp.sum(images * images, axis=0)
        return total

    def group_sums(self, r: Array, groups: Indices, count: int) -> Floats:
        """For each of `count` groups, the sum of its rows, each times its entry of r."""
        from scipy.sparse import csc_array  # slow to import

        n, values = self.shape[0], self._host(r)
        members = csc_array((values, groups, np.arange(n + 1)), shape=(count, n))
        if (sparse := self.sparse_copy()) is not None:
            return (members @ sparse).toarray()
        blocks = ((a, b, self.space.to_host(self.rows(a, b))) for a, b in self.row_ranges())
        return sum(members[:, a:b] @ block for a, b, block in blocks)  # type: ignore[return-value]

    def r_factor(self, weights: Array | None, mean: Floats | None) -> Floats:
        """R from a QR factorisation of sqrt(weights) * (X - mean); with n <= p, that matrix."""
        xp, (n, p), R = self.space.xp, self.shape, None
        height = max(
            self.row_ranges()[0][1] // QR_COPIES, 2 * p, MIN_BLOCK * QR_COPIES // max(p, 1)
        )
        for block in self._qr_blocks(height, weights, mean):
            R = block if R is None else xp.concat([R, block])
            R = self._triangle(R) if n > p else R
        return self._host(R)

    def _qr_blocks(
        self, height: int, weights: Array | None, mean: Floats | None
    ) -> Iterator[Array]:
        """Dense blocks of about `height` rows which, stacked, have that R."""
        for start in range(0, self.shape[0], height):
            stop = min(start + height, self.shape[0])
            block = self.rows(start, stop)
            if mean is not None:
                block = block - self.space.asarray(mean)
            if weights is not None:
                block = block * self.space.xp.sqrt(weights[start:stop, None])
            yield block

    def _triangle(self, block: Array) -> Array:
        return self.space.xp.linalg.qr(block)[1]

    def row_ranges(self) -> list[tuple[int, int]]:
        """Ranges of rows that are small enough for `rows`."""
        n, p = self.shape
        height = max(1, min(max(self.entries // 8, MIN_BLOCK), MAX_BLOCK) // max(p, 1))
        return [(start, min(start + height, n)) for start in range(0, n, height)]

    def _host(self, array: Array) -> Floats:
        return np.array(self.space.to_host(array), dtype=np.float64, order="C")


def weighted(vector: Array, weights: Array | None) -> Array:
    return vector if weights is None else weights * vector
