from .._typing import Floats, Mask

def roundings(
    W: Floats, norms: Floats, y_norms: Floats, floor_eps: float, max_size: float
) -> tuple[Floats, Floats]: ...
def are_orthogonal(C: Floats, norms: Floats, squares: Floats, noise: float) -> bool: ...
def after_move(
    objectives: Floats, gaps: Floats, squares: Floats, gains: Floats | None, sizes: Floats
) -> tuple[Floats, Floats]: ...
def of_steps(
    squares: Floats,
    lengths: Floats,
    sizes: Floats,
    floors: Floats,
    contraction: float,
    error: float,
) -> tuple[Floats, Mask, Mask, Floats]: ...
def of_slacks(
    objectives: Floats, slacks: Floats, feasible: Mask, sizes: Floats
) -> tuple[Floats, Mask]: ...
def of_nonnegative(
    W: Floats,
    C: Floats,
    norms: Floats,
    squares: Floats,
    noise: float,
    margin: float,
    share: float,
    a: Floats | None,
) -> tuple[Mask, Floats, Mask]: ...
