"""Fast value losses and certified solvers for NumPy, SciPy sparse and array-API arrays."""

from . import losses
from ._backends.dispatch import use_backend
from ._config import show_config
from ._problems.lam_max import lam_max
from ._problems.lasso import lasso, lasso_path
from ._results import ConvergenceWarning, Fit, History

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "History",
    "lam_max",
    "lasso",
    "lasso_path",
    "losses",
    "show_config",
    "use_backend",
]
