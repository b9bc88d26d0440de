from .._typing import Floats

def review(
    coef: Floats,
    correlation: Floats,
    penalty: Floats,
    norms: Floats,
    reach: Floats,
    noise: float,
    share: float,
    positive: bool,
) -> tuple[float, float, float, float, float, Floats]: ...
