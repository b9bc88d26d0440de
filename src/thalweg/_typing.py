"""Type aliases."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: An array of any library, on any device.
Array: TypeAlias = Any
#: A float64 NumPy array on the host.
Floats: TypeAlias = NDArray[np.float64]
#: A choice of entries, on the host.
Mask: TypeAlias = NDArray[np.bool_]
#: Positions, on the host.
Indices: TypeAlias = NDArray[np.intp]
