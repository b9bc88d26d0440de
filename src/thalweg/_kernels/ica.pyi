from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._typing import Floats

def scores(X: NDArray[Any], shift: Floats | None, W: Floats, pairwise: bool) -> Floats: ...
def copy(
    X: NDArray[Any], shift: Floats, W: Floats, with_gram: bool
) -> tuple[NDArray[np.float32], Floats | None]: ...
