"""Iterations and passes over X stay where they were. Unlike times, they are free of noise."""

import pytest

from asv_bench.benchmarks import gate

# A change that moves these on purpose records its new values here.
RECORDED = {
    "ols": (1, 2.0),
    "nnls": (1, 2.0),
    "lasso_wide": (7, 8.4),
    "lasso_sparse": (2, 4.2),
    "lasso_path": (100, 1.0),
    "logistic_l2_tall": (3, 10.0),
    "logistic_l2_sparse": (1, 3.0),
    "logistic_l1": (3, 4.1),
    "huber_l2": (3, 14.9),
    "quantile_l1_tall": (1, 14.9),
    "quantile_l1_wide": (10, 22.0),
    "ica": (7, 9.3),
    "ajd": (17, 27.0),
}
SLACK = 0.1  # another CPU's rounding may add a step to a long solve


@pytest.mark.parametrize("case", gate.SOLVERS)
def test_work_is_as_recorded(case):
    call = gate.SOLVERS[case]()
    assert (gate.iterations(call), gate.passes(call)) == pytest.approx(RECORDED[case], rel=SLACK)
