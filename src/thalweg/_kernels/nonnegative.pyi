from .._typing import Floats, Mask

def improve(
    rows: Floats,
    orthogonal: bool,
    max_rank: int,
    norms: Floats,
    W: Floats,
    right: Floats,
    squares: Floats,
    floors: Floats,
    noise: float,
) -> tuple[Floats, Mask]: ...
def review(W: Floats, C: Floats, reach: Floats, noise: Floats) -> Floats: ...
