"""An array library and a device, with the operations on vectors that live there."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add, mul
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from .. import _kernels
from .._typing import Array
from .pending import Pending

#: True inside `use_backend("array_api")`.
generic_forced: ContextVar[bool] = ContextVar("thalweg_generic_forced", default=False)


@contextmanager
def use_backend(name: Literal["auto", "array_api"]) -> Iterator[None]:
    """Choose the code that serves the calls inside a `with` block, in this thread only.

    Parameters
    ----------
    name : {"auto", "array_api"}
        "array_api" forces the generic code, for tests and comparisons. "auto", the
        default outside any block, lets the arrays choose.
    """
    if name not in ("auto", "array_api"):
        raise ValueError(f"name must be 'auto' or 'array_api', not {name!r}")
    token = generic_forced.set(name == "array_api")
    try:
        yield
    finally:
        generic_forced.reset(token)


@dataclass(frozen=True)
class Space:
    """An array library and one of its devices."""

    xp: Any
    device: Any
    #: Whether arrays of rows are lazy and split among workers, as `dask/` provides.
    blocked: ClassVar[bool] = False
    #: Whether the CUDA kernels serve these arrays, as `cuda_space` provides.
    cuda: ClassVar[bool] = False

    def __str__(self) -> str:
        placed = not self.is_numpy and self.device is not None
        return f"{self.library} on {self.device}" if placed else self.library

    @cached_property
    def library(self) -> str:
        return self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]

    @property
    def is_numpy(self) -> bool:
        return self.xp is np

    @property
    def compiled(self) -> bool:
        """Whether the Cython kernels serve these arrays."""
        return self.xp is np and not generic_forced.get()

    @property
    def kernels(self) -> Any:
        """The package of kernels that serves these arrays, or None."""
        return _kernels if self.compiled else None

    def activate(self) -> AbstractContextManager[Any]:
        """A context for all work on these arrays: CuPy computes on the current device."""
        return self.device if self.xp is not np and self.library == "cupy" else nullcontext()

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        """Move a list, a scalar or a host array here."""
        return self.xp.asarray(value, dtype=dtype, device=self.device)

    def export(self, value: Any) -> Array:
        """A solver's result, for a caller whose arrays live here."""
        return self.asarray(value)

    def align(self, **arrays: Any) -> list[Any]:
        """A matrix and the arguments that have its rows, made ready to be used together."""
        return list(arrays.values())

    def contiguous(self, array: Array) -> Array:
        """The array in C order, and aligned as the kernels need it."""
        if self.is_numpy:
            return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
        return self.xp.reshape(self.xp.reshape(array, (-1,)), array.shape)

    def spread(self, values: Array, kept: Array) -> Array:
        """Along the last axis, `values` in the places that are `kept`, and zero in the others."""
        xp = self.xp
        places = xp.cumulative_sum(xp.astype(kept, xp.int64)) - 1
        return xp.where(kept, xp.take(values, xp.where(kept, places, 0), axis=-1), 0.0)

    def take_rows(self, A: Array, rows: NDArray[np.intp]) -> Array:
        """These rows, which are in increasing order; A itself if they are all."""
        return A if len(rows) == A.shape[0] else self.xp.take(A, self.asarray(rows), axis=0)

    def put_rows(self, A: Array, rows: NDArray[np.intp], values: Array) -> Array:
        """A with new `values` in those rows. It may be written in place."""
        if len(rows) == A.shape[0]:
            return values
        if self.library in ("numpy", "cupy"):
            A[rows] = values
            return A
        places = np.arange(A.shape[0])  # the standard has no assignment to chosen rows
        places[rows] = len(places) + np.arange(len(rows))
        return self.xp.take(self.xp.concat([A, values]), self.asarray(places), axis=0)

    def later(self, operation: Callable[..., Any], *args: Any, **options: Any) -> Callable[[], Any]:
        """A function that returns the result of a reduction, such as `dot` or a matrix's `gram`.

        On a cluster, all that have been asked for share one pass and one trip to the scheduler.
        On a device, they share one wait, and single numbers come as floats.
        """
        xp = self.xp
        if xp is not np and (deferred := getattr(operation, "deferred", None)):
            owner = getattr(operation, "__self__", None)
            return (
                deferred(*args, **options) if owner is None else deferred(owner, *args, **options)
            )
        if not (xp is np or self.blocked or options):
            if operation in (self.dot, self.sum):
                return self._pending.add(xp.sum(reduce(mul, args)))
            if operation in (xp.all, xp.any, xp.count_nonzero):
                return self._pending.add(xp.astype(operation(*args), xp.float64))
        result = operation(*args, **options)
        return lambda: result

    @cached_property
    def _pending(self) -> Pending:
        return Pending(lambda numbers: self.to_host(self.xp.stack(numbers)).tolist())

    def together(self, *calls: tuple[Any, ...]) -> list[Any]:
        """The results of several reductions, each an operation followed by its arguments.

        If one is an operation of a matrix, it should come first.
        """
        results = [self.later(*call) for call in calls]
        del calls  # a cluster stores the vectors that are still referred to
        return [result() for result in results]

    def to_host(self, array: Array) -> NDArray[Any]:
        """Move an array of this space to the host, without a copy if it is there already."""
        if self.is_numpy:
            return np.asarray(array)
        if self.library == "cupy":
            return array.get()
        if array.dtype == getattr(self.xp, "bfloat16", None):  # NumPy has no such dtype
            array = self.xp.astype(array, self.xp.float32)
        if self.library == "torch":
            return array.numpy(force=True)
        return np.from_dlpack(array, device="cpu")

    def dot(self, a: Array, b: Array) -> float:
        """The product of two contiguous float64 vectors, on the host."""
        return _kernels.reductions.dot(a, b) if self.xp is np else float(self.xp.sum(a * b))

    def combine(self, *terms: tuple[Any, ...], constant: float = 0.0, out: Array = None) -> Array:
        """The constant plus each term in turn: a number times one float64 vector, or times two.

        The result may take the memory of `out`, a new vector that the caller has done with.
        """
        if self.compiled:
            return _kernels.combination.combine(terms, constant, out)
        parts = (reduce(mul, term[1:] if term[0] == 1 else term[::-1]) for term in terms)
        return reduce(add, parts, constant) if constant or len(terms) == 1 else reduce(add, parts)

    def sum(self, a: Array) -> float:
        """The sum of a vector, on the host."""
        return _kernels.reductions.total(a) if self.xp is np else float(self.xp.sum(a))

    def any(self, a: Array) -> bool:
        """Whether any entry is true, or not zero."""
        return _kernels.reductions.count(a) > 0 if self.xp is np else bool(self.xp.any(a))

    def all(self, a: Array) -> bool:
        """Whether every entry is."""
        return _kernels.reductions.count(a) == a.size if self.xp is np else bool(self.xp.all(a))

    def all_finite(self, a: Array) -> bool:
        if self.compiled and a.flags.forc and math.isfinite(self.sum(a.ravel("K"))):
            return True  # which takes no mask, and all the threads
        return self.all(self.xp.isfinite(a))

    def row_sums(self, A: Array) -> Array:
        """The sum of each row of a float64 matrix, as a column that stays here."""
        if self.xp is np:
            return _kernels.reductions.row_totals(A)[:, None]
        return self.xp.sum(A, axis=1, keepdims=True)

    def centred_rows(
        self, Y: Array, weights: Array | None, total: float
    ) -> tuple[Array, NDArray[np.float64], NDArray[np.float64]]:
        """Y in C order, less each row's weighted mean unless the weights' `total` is given as 0.

        On the host: each mean as two parts, whose sum is more exact than a float, and the plain
        sum of squares of each row as it came.
        """
        if self.compiled and Y.flags.aligned:
            return _kernels.reductions.centred_rows(Y, weights, total)
        Y, means = self.contiguous(Y), np.zeros((Y.shape[0], 2))
        squares = self.dots(Y, Y)
        for part in range(2 if total else 0):
            mean = self.row_sums(Y if weights is None else Y * weights) / total
            Y, means[:, part] = Y - mean, self.to_host(mean)[:, 0]
        return Y, means, squares

    def dots(self, A: Array, B: Array) -> NDArray[np.float64]:
        """On the host: each row of A times the same row of B, or times the vector B."""
        if self.xp is np:
            return _kernels.reductions.dots(A, B)
        return self.to_host(self.xp.sum(A * B, axis=-1))


# NumPy 2 follows the standard itself, so it needs no compatibility layer.
HOST = Space(np, "cpu")
