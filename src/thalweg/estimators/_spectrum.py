"""The singular values and principal axes that scikit-learn's fitted attributes are made of."""

import numpy as np

from .._backends.matrices import Matrix
from .._kernels.threads import serial_blas
from .._methods.design import SAFE_SQUARES
from .._typing import Array, Floats

# Eigenvalues of a Gram matrix above this share of the largest keep about eight digits.
RESOLVED = 1e-8


def centred(X: Matrix, weights: Array | None) -> Matrix:
    """X less its mean, which is then its `shift`."""
    shares = X.space.asarray(np.ones(X.shape[0])) if weights is None else weights
    rough = X.shifted(X.rough_centre(), weights)
    return rough.shifted(rough.rmatvec(shares / X.space.xp.sum(shares)), weights)


def singular_values(X: Matrix, weights: Array | None) -> Floats:
    """Of sqrt(weights) * X, from the largest down."""
    if (gram := _gram(X, weights)) is not None:
        squares = np.linalg.eigvalsh(gram)[::-1]
        if squares[-1] > RESOLVED * squares[0]:
            return np.sqrt(squares)
    return np.linalg.svdvals(X.root(weights, None))


def principal_axes(X: Matrix) -> tuple[Floats, Floats]:
    """The singular values of X, and its right singular vectors as rows."""
    if (gram := _gram(X, None)) is not None:
        with serial_blas():
            squares, axes = np.linalg.eigh(gram)
        if squares[0] > RESOLVED * squares[-1]:
            return np.sqrt(squares[::-1]), axes.T[::-1]
    _, values, axes = np.linalg.svd(X.root(None, None), full_matrices=False)
    return values, axes


def _gram(X: Matrix, weights: Array | None) -> Floats | None:
    """The Gram matrix, if X is tall and its squares are in range. It is far quicker than QR."""
    if X.shape[0] <= X.shape[1]:
        return None
    gram = X.gram(weights)
    return gram if 1 / SAFE_SQUARES < np.trace(gram) < SAFE_SQUARES else None
