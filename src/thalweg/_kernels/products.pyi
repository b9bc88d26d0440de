from typing import Any

from numpy.typing import NDArray

from .._typing import Floats, Indices

def matmat(
    X: NDArray[Any],
    columns: Indices | None,
    shift: Floats,
    W: Floats,
    Y: Floats | None = None,
    offsets: Floats | None = None,
) -> Floats: ...
def rmatmat(X: NDArray[Any], columns: Indices | None, shift: Floats, R: Floats) -> Floats: ...
