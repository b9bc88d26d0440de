from .._typing import Array, Floats, Indices

def product(
    X: Array, columns: Indices | None, shift: Floats, vectors: Floats, transposed: bool
) -> Floats: ...
