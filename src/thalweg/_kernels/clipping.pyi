from typing import Any

from .._typing import Floats, Indices

def sums(
    residual: Floats,
    weights: Floats | None,
    sharpness: Floats | None,
    bound: float,
    change: Floats | None,
    time: float,
) -> list[float]: ...
def linearise(
    residual: Floats,
    weights: Floats | None,
    sharpness: Floats | None,
    guess: Floats | None,
    width: float,
    limit: float,
    tilt: float,
    least_slack: float,
) -> tuple[Floats, Floats]: ...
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
