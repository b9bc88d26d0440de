"""Fast value losses and certified solvers for NumPy, SciPy sparse and array-API arrays."""

from . import losses
from ._backends.dispatch import use_backend
from ._config import show_config

__all__ = ["losses", "show_config", "use_backend"]
