from .._typing import Floats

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
