from .._typing import Floats
from .active_set import ActiveSet

def evaluate(
    y: Floats, weights: Floats | None, start: Floats, direction: Floats, t: float
) -> tuple[Floats, Floats, Floats, float, float, float, float, float]: ...
def entropy(y: Floats, weights: Floats | None, u: Floats, factor: float) -> float: ...
def minimise(
    X: Floats,
    y: Floats,
    weights: Floats | None,
    l1: Floats,
    ridge: Floats,
    w: Floats,
    offset: float | None,
    tol: float,
    active_set: type[ActiveSet],
) -> tuple[Floats, float] | None: ...
