from typing import Any

from numpy.typing import NDArray

from .._typing import Floats, Indices

def triangle(
    X: NDArray[Any],
    columns: Indices | None,
    shift: Floats,
    weights: Floats | None,
    mean: Floats | None,
) -> Floats: ...
def pivoted(rows: Floats, cutoff: float) -> tuple[Floats, Indices]: ...
