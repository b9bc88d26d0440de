from .._typing import Floats

def sums(
    residual: Floats,
    weights: Floats | None,
    inverse_widths: Floats | None,
    bound: float,
    direction: Floats | None,
    t: float,
) -> list[float]: ...
def derivatives(
    residual: Floats,
    weights: Floats | None,
    inverse_widths: Floats | None,
    estimate: Floats | None,
    scale: float,
    epsilon: float,
    tilt: float,
    least_slack: float,
) -> tuple[Floats, Floats]: ...
def pinball(residual: Floats, weights: Floats | None, quantile: float) -> float: ...
def inverse_roots(squares: Floats, constant: float, most: float) -> Floats: ...
