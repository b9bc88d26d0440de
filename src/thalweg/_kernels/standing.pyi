from .._typing import Floats, Mask

def of_steps(
    norms: Floats,
    lengths: Floats,
    sizes: Floats,
    floors: Floats,
    contraction: float,
    error: float,
    tol: float,
) -> tuple[Floats, Mask, Mask, Mask]: ...
def of_slacks(
    objectives: Floats, slacks: Floats, feasible: Mask, sizes: Floats, floors: Floats, tol: float
) -> tuple[Floats, Mask, Mask]: ...
