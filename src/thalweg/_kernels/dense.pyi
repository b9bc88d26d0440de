from typing import Any

from numpy.typing import NDArray

from .._typing import Floats, Indices

def matvec(
    X: NDArray[Any], columns: Indices | None, shift: Floats, w: Floats, squared: bool = False
) -> Floats: ...
def rmatvec(X: NDArray[Any], columns: Indices | None, shift: Floats, r: Floats) -> Floats: ...
def moments(
    X: NDArray[Any], columns: Indices | None, shift: Floats, r: Floats, weights: Floats | None
) -> Floats: ...
def residual(
    X: NDArray[Any],
    columns: Indices | None,
    shift: Floats,
    y: Floats | None,
    w: Floats,
    offset: float,
    weights: Floats | None,
) -> tuple[Floats, Floats]: ...
