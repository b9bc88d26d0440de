"""A sparse matrix whose arrays were edited into nonsense is refused before anything reads it."""

import numpy as np
import pytest
import scipy.sparse as sp

import thalweg as tw
from thalweg import estimators

X = np.random.default_rng(0).normal(size=(12, 4))
Y = np.tile([0.0, 1.0], 6)


def blocks(X):
    return sp.bsr_array(X, blocksize=(2, 2))


def put(index, value, dtype=None):
    def edit(array):
        array = np.array(array, dtype)
        array[index] = value
        return array

    return edit


def shorten(array):
    return array[:-1]


COMPRESSED = [
    ("indices", put(5, 12)),
    ("indices", put(5, -1)),
    ("indices", put(5, -(2**31))),  # which wraps to 0 when multiplied by a block's width
    ("indices", put(5, 2**32, np.int64)),
    ("indices", put(5, np.nan, float)),
    ("indices", shorten),
    ("data", shorten),
    ("indptr", put(0, -4)),
    ("indptr", put(2, 10**6)),
    ("indptr", put(2, 10**6, np.uint32)),
    ("indptr", put(-1, 10**6)),
    ("indptr", shorten),
]
DAMAGE = [
    *((f, *d) for f in (sp.csr_array, sp.csc_array, sp.csr_matrix, blocks) for d in COMPRESSED),
    (sp.coo_array, "row", put(5, 12)),
    (sp.coo_array, "col", put(5, -1)),
    (sp.coo_array, "col", shorten),
    (sp.coo_array, "data", shorten),
    (sp.dia_array, "offsets", shorten),
    (sp.dia_array, "offsets", put(0, 1)),
    (sp.dia_array, "data", shorten),
    (sp.lil_array, "rows", put(3, [0, 1, 2, 4])),
    (sp.lil_array, "rows", put(3, [0, 1, 2, 2**40])),
    (sp.lil_array, "rows", put(3, [0])),
    (sp.lil_array, "rows", shorten),
    (sp.lil_array, "data", put(3, [1.0] * 1000)),
    (sp.dok_array, "_dict", lambda entries: entries | {(12, 0): 1.0}),
]


@pytest.fixture(scope="module")
def readers():
    penalised = [tw.lasso, tw.logistic_l1, tw.logistic_l2, tw.huber_l2, tw.quantile_l1]
    others = [tw.ols, tw.nnls, tw.lasso_path, tw.logistic_l1_path, tw.quantile_l1_path]
    fit = tw.logistic_l2(X, Y, 1.0)
    return [
        *(lambda A, solver=solver: solver(A, Y, 0.1) for solver in penalised),
        *(lambda A, solver=solver: solver(A, Y) for solver in others),
        lambda A: tw.lam_max(tw.lasso, A, Y),
        lambda A: estimators.LassoCV().fit(A, Y),
        estimators.Lasso().fit(X, Y).predict,
        fit.predict,
        fit.predict_proba,
    ]


@pytest.mark.parametrize("name", ["auto", "array_api"])
@pytest.mark.parametrize(("layout", "part", "edit"), DAMAGE)
def test_every_reader_refuses_it(readers, name, layout, part, edit):
    A = layout(X)
    setattr(A, part, edit(getattr(A, part)))
    for read in readers:
        with tw.use_backend(name), pytest.raises(ValueError, match="X is a corrupt sparse matrix"):
            read(A)
