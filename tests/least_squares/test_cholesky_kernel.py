"""The host Cholesky factor, against LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from thalweg import _kernels


@pytest.mark.parametrize("size", [0, 1, 5, 48, 49, 203])
@pytest.mark.parametrize("count", [(), (1,), (7,)])
def test_solves_match_lapack(level, rng, size, count):
    root = rng.normal(size=(size, 2 * size))
    A, b = root @ root.T, rng.normal(size=(*count, size))
    factor, L = _kernels.factor.Cholesky(np.tril(A)), np.linalg.cholesky(A)
    assert factor.rank == size
    assert_allclose(factor.pivots, L.diagonal() ** 2 / A.diagonal())
    for solve, matrix in [(factor.solve, A), (factor.forward, L), (factor.backward, L.T)]:
        assert_allclose(solve(b), np.linalg.solve(matrix, b.T).T, atol=1e-13)


def test_a_given_triangle_may_have_any_signs_and_a_zero_column(level, rng):
    R, b = np.triu(rng.normal(size=(9, 9))) + np.diag([5, -5, 5] * 3), rng.normal(size=(6, 9))
    R[4] = R[:, 4] = 0
    factor = _kernels.factor.Cholesky.of_triangle(R)
    assert factor.rank == 8
    assert_allclose(factor.solve(b), b @ np.linalg.pinv(R.T @ R), atol=1e-13)


def test_dependent_variables_are_left_out_in_any_units(level, rng):
    X = rng.normal(size=(300, 100))
    X[:, 3], X[:, 70] = 0, X[:, 1] - X[:, 60]
    units = 10.0 ** rng.integers(-30, 30, 100)
    X, y, kept = X * units, rng.normal(size=300), np.delete(np.arange(100), [3, 70])
    factor = _kernels.factor.Cholesky(X.T @ X, 1e-12)
    expected = np.zeros(100)
    expected[kept] = np.linalg.lstsq((X / units)[:, kept], y)[0] / units[kept]
    assert factor.rank == 98
    assert_allclose(factor.solve(X.T @ y), expected, rtol=1e-9)


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="square"):
        _kernels.factor.Cholesky(np.ones((3, 2)))
    with pytest.raises(ValueError, match="do not fit"):
        _kernels.factor.Cholesky(np.eye(3)).solve(np.ones(2))


def test_the_norm_of_the_inverse_is_that_for_a_unit_diagonal(level, rng):
    X = rng.normal(size=(90, 30))
    X[:, 0] = X[:, 1] + X[:, 0] / 1000
    unit, X = X / np.linalg.norm(X, axis=0), X * 10.0 ** rng.integers(-30, 30, 30)
    estimate = _kernels.factor.Cholesky(X.T @ X).inverse_norm(rng.normal(size=30), 3)
    assert estimate == pytest.approx(np.linalg.norm(unit, -2) ** -2, rel=1e-6)


@pytest.mark.parametrize("gone", [[0], [69], [3, 4, 5], range(1, 70, 2), range(20, 70), range(60)])
def test_an_active_set_keeps_its_factor_as_columns_leave(level, rng, gone):
    """Sweeps alone would get nowhere on this matrix."""
    root = rng.normal(size=(70, 70)) * np.geomspace(1, 1e-3, 70)
    G, kept = root @ root.T, np.setdiff1d(np.arange(70), gone)
    solver = _kernels.active_set.ActiveSet(70)
    solver.update(kept[:0], G)
    for columns in np.arange(70), kept:
        w, zeros = rng.normal(size=len(columns)), np.zeros(len(columns))
        c = G[np.ix_(columns, columns)] @ w
        found = solver.solve(zeros, c, (zeros, None, None, None), zeros + 1e-12, 0.0)[0]
        assert solver.solved
        assert_allclose(found, w, atol=1e-4)
        if len(columns) == 70:
            solver.update(kept, np.empty((0, len(kept))))
