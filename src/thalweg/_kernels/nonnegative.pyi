from .._typing import Floats, Mask

def improve(
    rows: Floats,
    orthogonal: bool,
    residuals: bool,
    max_rank: int,
    norms: Floats,
    W: Floats,
    right: Floats,
    objectives: Floats,
    floors: Floats,
    noises: Floats,
    cutoff: float = 0,
    a: Floats | None = None,
    totals: Floats | None = None,
    doubt_start: bool = False,
) -> tuple[Floats, Mask, Floats]: ...
