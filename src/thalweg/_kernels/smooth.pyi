from typing import Any, TypeAlias

from .._typing import Floats
from .optimality import Separable

#: The family's number, the power, y, the saturated z and the weights.
Datafit: TypeAlias = tuple[int, float, Floats, Floats | None, Floats | None]

def evaluate(
    datafit: Datafit, start: Floats, direction: Floats, t: float
) -> tuple[Floats, Floats, Floats, float, float, float, float, float]: ...
def fenchel_gap(datafit: Datafit, z: Floats, u: Floats, scale: float) -> float: ...
def predict(
    datafit: Datafit,
    z: Floats,
    residual: Floats,
    curvature: Floats,
    before: Floats,
    model: Floats,
    product: Floats,
    offset: float,
) -> tuple[Floats, float, float, float]: ...
def minimise(
    X: Floats,
    datafit: Datafit,
    z: Floats,
    penalty: Separable,
    w: Floats,
    intercept: float | None,
    tol: float,
    active_set: Any,
) -> tuple[Floats, float] | None: ...
