from typing import Any

from numpy.typing import NDArray

from .._typing import Indices

def copy_columns(X: NDArray[Any], columns: Indices, out: NDArray[Any]) -> None: ...
