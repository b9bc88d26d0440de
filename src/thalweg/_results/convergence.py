"""How any solve went."""

from typing import NamedTuple

from .._typing import Floats


class ConvergenceWarning(UserWarning):
    """A solve ended before it could prove that it had reached `tol`."""


class History(NamedTuple):
    """One entry for each outer iteration, or for each lam of a path."""

    seconds: Floats  #: since the call began
    objective: Floats
    gap: Floats  #: for a `Separation`, which has no gap, the gradient norm
