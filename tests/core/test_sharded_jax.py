"""JAX's arrays that span several devices."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import sys
import jax, numpy as np, thalweg as tw
from numpy.testing import assert_allclose
from thalweg.estimators import LogisticRegressionCV

mesh = jax.make_mesh((2,), ("rows",), axis_types=(getattr(jax.sharding.AxisType, sys.argv[1]),))
rng = np.random.default_rng(0)
X = rng.laplace(size=(60, 2)).astype("f4")
y = (X @ [1, 2] + 3 * rng.normal(size=60)).astype("f4")
coef, sources = np.linalg.lstsq(X, y)[0], tw.ica(X.T).transform(X.T)
model = LogisticRegressionCV(Cs=2, cv=2, solver="liblinear")
score = model.fit(X, y > 0).score(X, y > 0)

for spec in jax.P("rows"), jax.P():
    A, b = (jax.device_put(array, jax.NamedSharding(mesh, spec)) for array in (X, y))
    for fit in tw.ols(A, b), tw.ols(A, jax.numpy.asarray(y)), tw.ols(jax.numpy.asarray(X), b):
        assert isinstance(fit.coef, jax.Array) and "Cython" in fit.method
        assert_allclose(fit.coef, coef, rtol=1e-5)
        assert_allclose(fit.predict(A), X @ coef, atol=1e-4)
    assert_allclose(tw.ica(A.T).transform(A.T), sources, atol=1e-4)
    assert model.fit(A, b > 0).score(A, b > 0) == score
"""


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_solvers_take_sharded_jax_arrays(axis_type):
    """In a new process, since JAX fixes its devices when it first computes."""
    devices = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", SCRIPT, axis_type]
    done = subprocess.run(command, env=devices, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
