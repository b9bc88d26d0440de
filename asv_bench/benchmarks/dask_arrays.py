"""Each loss and solver on Dask arrays in eight blocks, under the threaded scheduler.

The blocks count as read from elsewhere, so the solvers choose as they would for a file.
`asv_bench/cluster.py` has the benchmarks that need worker processes.
"""

from functools import partial
from importlib import import_module

import numpy as np

import thalweg as tw

from .common import peak_bytes
from .data import correlated
from .losses import inputs
from .separation import covariances, recording

BLOCKS = 8
REGRESSIONS = {
    "ols": tw.ols,
    "nnls": tw.nnls,
    "lasso": partial(tw.lasso, lam=2000.0),
    "lasso_path": tw.lasso_path,
    "logistic_l2": partial(tw.logistic_l2, lam=1.0),
    "logistic_l1": partial(tw.logistic_l1, lam=400.0),
    "huber_l2": partial(tw.huber_l2, lam=1.0),
    "quantile_l1": partial(tw.quantile_l1, lam=0.002),
}


def split(array):
    try:
        da = import_module("dask.array")
    except ImportError as error:
        raise NotImplementedError("no Dask") from error
    return da.from_array(array, (-(-len(array) // BLOCKS), *array.shape[1:]), name=False)


class Solvers:
    params = [*REGRESSIONS, "ica", "ajd"]  # noqa: RUF012
    param_names = ("solver",)
    timeout = 300

    def setup(self, name):
        if name == "ica":
            X, solve = recording(16, 100_000).T, lambda samples: tw.ica(samples.T)
        elif name == "ajd":
            X, solve = covariances(400, 24, False), tw.ajd
        else:
            X, y = correlated(200_000, 40)
            y = split(y > 0 if name.startswith("logistic") else y)
            solve = partial(REGRESSIONS[name], y=y, fit_intercept=True)
        self.reads, self.size, blocks = [], X.nbytes, split(X)
        self.call = partial(solve, blocks.map_blocks(self.read, meta=X[:0], name="read"))

    def read(self, block):
        self.reads.append(None)
        return block

    def time_fit(self, name):
        self.call()

    def peakmem_fit(self, name):
        self.call()

    def track_extra_memory(self, name):
        return peak_bytes(self.call) / self.size

    def track_passes(self, name):
        self.reads.clear()
        self.call()
        return len(self.reads) / BLOCKS

    track_extra_memory.unit = "copies of X"
    track_passes.unit = "passes"


class Losses:
    params = ["mse", "huber", "logloss", "logloss_sign", "quantile_huber"]  # noqa: RUF012
    param_names = ("loss",)

    def setup(self, name):
        shape = (20_000, 32) if name == "quantile_huber" else 4 * 10**6
        self.arrays = [split(array) for array in inputs(name, shape, np.float32)]

    def time_value(self, name):
        getattr(tw.losses, name)(*self.arrays).compute()

    def time_value_and_gradient(self, name):
        import_module("dask").persist(*getattr(tw.losses, f"{name}_and_grad")(*self.arrays))

    def peakmem_value(self, name):
        self.time_value(name)
