import numpy as np

from ._array import on_device

__all__ = ["eigvalsh", "lstsq", "qr"]
eigvalsh, lstsq, qr = (on_device(getattr(np.linalg, name)) for name in __all__)
