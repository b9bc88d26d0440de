"""What an outer iteration of any convex method reports."""

from typing import NamedTuple


class Progress(NamedTuple):
    objective: float
    gap: float
    converged: bool
    cause: str | None = None  #: if the method knows why it cannot converge, and what to try

    def times(self, unit: float) -> "Progress":
        """The same, for an objective that is so many times as large."""
        return Progress(self.objective * unit, self.gap * unit, self.converged, self.cause)
