"""Makes the solvers' warnings answer to scikit-learn's filters as well as to thalweg's."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn import exceptions

from .._results import convergence


class ConvergenceWarning(convergence.ConvergenceWarning, exceptions.ConvergenceWarning):
    """An estimator's solve ended before it could prove that it had reached `tol`."""


@contextmanager
def estimator_warnings() -> Iterator[None]:
    """The solves in this block, in this thread, warn with the class above."""
    token = convergence.warning_category.set(ConvergenceWarning)
    try:
        yield
    finally:
        convergence.warning_category.reset(token)
