from .._typing import Floats, Indices
from .sparse import Lines

def sweep(
    lines: Lines,
    order: Indices,
    y: Floats,
    weights: Floats | None,
    inverse: Floats,
    state: Floats,
    w: Floats,
    intercept: float,
    intercept_inverse: float,
) -> tuple[float, float]: ...
