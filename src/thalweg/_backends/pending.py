"""Results that wait on a device or a cluster, so that one transfer brings them all."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from .._typing import Array


def eager(operation: Callable[..., Callable[[], Any]]) -> Callable[..., Any]:
    """For an operation that returns a function: call that too. `Space.later` does not."""

    @wraps(operation)
    def call(*args: Any, **options: Any) -> Any:
        result = operation(*args, **options)
        del args, options  # or a cluster would store the caller's temporaries
        return result()

    call.deferred = operation  # type: ignore[attr-defined]
    return call


class Pending:
    """Not for two threads at once. Each solve has its own `Space`, and so its own of these."""

    def __init__(self, fetch: Callable[[list[Array]], list[Any]]) -> None:
        self._fetch = fetch
        self._arrays: list[Array] = []
        self._values: list[Any] = []  # which the next transfer fills

    def add(self, array: Array) -> Callable[[], Any]:
        """A function that returns this array's value."""
        place, values = len(self._arrays), self._values
        self._arrays.append(array)

        def result() -> Any:
            if not values:
                values.extend(self._fetch(self._arrays))
                self._arrays, self._values = [], []
            return values[place]

        return result
