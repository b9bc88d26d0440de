from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._typing import Floats

def scores(X: NDArray[Any], shift: Floats | None, W: Floats, pairwise: bool) -> Floats: ...
def copy(
    X: NDArray[Any], shift: Floats, W: Floats, out: NDArray[np.float32], with_gram: bool
) -> Floats: ...
