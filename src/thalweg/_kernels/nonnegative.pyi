from .._typing import Floats, Mask

def improve(
    rows: Floats,
    orthogonal: bool,
    max_rank: int,
    norms: Floats,
    W: Floats,
    right: Floats,
    objectives: Floats,
    floors: Floats,
    noise: float,
    cutoff: float = 0,
) -> tuple[Floats, Mask, Floats]: ...
def review(
    W: Floats, C: Floats, reach: Floats, squares: Floats, noise: float, margin: float, share: float
) -> tuple[Mask, Floats, Mask]: ...
