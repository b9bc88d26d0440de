from .._typing import Floats, Mask

def solve(
    A: Floats,
    residual: Floats,
    perturbed: Floats,
    lower: Floats,
    upper: Floats,
    w: Floats,
    preferred: Mask,
    max_pivots: int,
) -> tuple[Floats, Floats, Floats, Mask]: ...
