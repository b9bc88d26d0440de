"""What the solvers return."""

from .convergence import ConvergenceWarning, History
from .fit import Fit
from .separation import Separation

__all__ = ["ConvergenceWarning", "Fit", "History", "Separation"]

# Pickles record these names, so the private modules can be rearranged.
for _public in (ConvergenceWarning, Fit, History, Separation):
    _public.__module__ = "thalweg"
