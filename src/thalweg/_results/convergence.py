"""How any solve went."""

from contextvars import ContextVar
from typing import NamedTuple

from .._typing import Floats


class ConvergenceWarning(UserWarning):
    """A solve ended before it could prove that it had reached `tol`."""


#: The category to warn with. The estimators set a subclass that is also scikit-learn's.
warning_category = ContextVar("thalweg_warning_category", default=ConvergenceWarning)


class History(NamedTuple):
    """One entry for each outer iteration, or for each lam of a path."""

    seconds: Floats  #: since the call began
    objective: Floats
    gap: Floats  #: for a `Separation`, which has no gap, the gradient norm
