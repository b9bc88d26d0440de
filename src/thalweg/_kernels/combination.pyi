from typing import Any

from .._typing import Floats

def combine(terms: tuple[tuple[Any, ...], ...], constant: float, out: Floats | None) -> Floats: ...
