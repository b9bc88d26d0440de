"""The prices, in memory and in passes over X, by which methods are chosen."""

from .._backends.matrices import Matrix

# A Gram matrix, its new rows and its factor take about this many bytes for each entry.
BYTES_PER_GRAM_ENTRY = 16
# They may be as large as X, or this large if X is small.
GRAM_BYTES = 2**26
# A solve by working sets costs about this many passes over X.
WORKING_SET_PASSES = 12
# On the host, a pass takes as long as this many multiply-adds of a factorisation for each entry.
FACTOR_PRODUCTS_PER_ENTRY = 8


def host_passes(matrix: Matrix, products: float) -> float:
    """The passes over the matrix that take as long as this many multiply-adds on the host."""
    return products / FACTOR_PRODUCTS_PER_ENTRY * matrix.speed / (matrix.entries + matrix.overhead)


def gram_fits(size: int, design_bytes: int, other_bytes: int = 0) -> bool:
    return BYTES_PER_GRAM_ENTRY * size**2 + other_bytes <= max(design_bytes, GRAM_BYTES)
