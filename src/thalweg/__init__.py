"""Fast value losses and certified solvers for NumPy, SciPy sparse and array-API arrays."""

from ._backends.dispatch import use_backend
from ._config import show_config

__all__ = ["show_config", "use_backend"]
