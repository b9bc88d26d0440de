"""Numbers that wait on a device, so that one transfer brings them all."""

from collections.abc import Callable

from .._typing import Array


class Pending:
    """Not for two threads at once. Each solve has its own `Space`, and so its own of these."""

    def __init__(self, fetch: Callable[[list[Array]], list[float]]) -> None:
        self._fetch = fetch
        self._numbers: list[Array] = []
        self._values: list[float] = []  # which the next transfer fills

    def add(self, number: Array) -> Callable[[], float]:
        """A function that returns this 0-d array's value."""
        place, values = len(self._numbers), self._values
        self._numbers.append(number)

        def result() -> float:
            if not values:
                values.extend(self._fetch(self._numbers))
                self._numbers, self._values = [], []
            return values[place]

        return result
