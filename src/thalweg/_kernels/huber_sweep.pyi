from typing import Any

from .._typing import Floats, Indices

def sweep(
    lines: Any,
    order: Indices,
    y: Floats,
    weights: Floats,
    squares: Floats,
    inverse: Floats,
    dual: Floats,
    w: Floats,
    limit: float,
    scale: float,
    intercept: float,
    give: float,
) -> float: ...
