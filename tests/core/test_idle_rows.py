"""A row of zero weight changes nothing, whatever finite values it holds."""

import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw

# Each solver, and the power of X's unit in its lam.
SOLVERS = {
    tw.ols: None,
    tw.nnls: None,
    tw.lasso: 1,
    tw.logistic_l1: 1,
    tw.logistic_l2: 2,
    tw.huber_l2: 2,
    tw.quantile_l1: 1,
}


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.__name__)
@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("unit", "junk"), [(1, 1e10), (1, 1e300), (1e-12, 1.7e308), (1e-60, 1e300), (1e-170, 1)]
)
def test_junk_in_a_row_of_zero_weight(solver, layout, unit, junk, rng):
    X = rng.normal(size=(40, 3))
    y = np.sign(X.sum(axis=1) + 2 * rng.normal(size=40))
    power = SOLVERS[solver]
    lam = [] if power is None else [0.01 * unit**power]  # a ridge may underflow to 0
    plain = [] if power is None else [0.01 * bool(lam[0])]
    for row, fit_intercept in [(0, True), (20, False), (40, True)]:
        wild = layout(np.insert(unit * X, row, junk, axis=0)), np.insert(y, row, 1)
        options = {"sample_weight": np.arange(41) != row, "fit_intercept": fit_intercept}
        fit, clean = (
            solver(*wild, *lam, **options),
            solver(X, y, *plain, fit_intercept=fit_intercept),
        )
        assert fit.objective == pytest.approx(clean.objective, rel=1e-7)
        assert fit.dual.shape == (41,)
        assert fit.dual[row] == 0
        if power == 1:
            top = tw.lam_max(solver, X, y, fit_intercept=fit_intercept)
            assert tw.lam_max(solver, *wild, **options) / unit == pytest.approx(top, rel=1e-6)
