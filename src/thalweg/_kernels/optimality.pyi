from .._typing import Floats, Indices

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
def review_ridge(
    coef: Floats, correlation: Floats, l1: Floats, ridge: Floats, norms: Floats, error: Floats
) -> tuple[float, float]: ...
def slacks(reach: Floats, shift: Floats, least: float, per_shift: float, most: float) -> Floats: ...
def outside(scores: Floats, columns: Indices) -> int: ...
