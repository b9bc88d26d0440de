"""Time and working memory of each loss and its twin."""

import numpy as np

import thalweg as tw

from .common import BACKENDS, bind, peak_bytes

POINTWISE = ["mse", "huber", "logloss", "logloss_sign"]


def inputs(name, shape, dtype):
    rng = np.random.default_rng(0)
    y, z, u = rng.normal(size=shape), 2 * rng.normal(size=shape), rng.uniform(0.01, 0.99, shape)
    special = {"logloss": (y > 0, u), "logloss_sign": (np.sign(y), z), "quantile_huber": (y, z, u)}
    return [array.astype(dtype) for array in special.get(name, (y, z))]


class _Loss:
    def prepare(self, backend, name, arrays):
        self.value = bind(backend, getattr(tw.losses, name), *arrays)
        self.both = bind(backend, getattr(tw.losses, f"{name}_and_grad"), *arrays)

    def time_value(self, *_):
        self.value()

    def time_value_and_grad(self, *_):
        self.both()

    def track_peak_bytes(self, *_):
        return peak_bytes(self.both)

    track_peak_bytes.unit = "bytes"


class Pointwise(_Loss):
    param_names = ("backend", "loss")
    params = (BACKENDS, POINTWISE)

    def setup(self, backend, name):
        self.prepare(backend, name, inputs(name, 10**6, np.float32))


class SmallBatch:
    """The cost of a call on NumPy. `bind` is left out, since it would cost more than the loss."""

    param_names = ("loss",)
    params = (POINTWISE,)

    def setup(self, name):
        self.function = getattr(tw.losses, f"{name}_and_grad")
        self.arrays = inputs(name, 256, np.float32)

    def time_value_and_grad(self, name):
        self.function(*self.arrays)


class QuantileHuber(_Loss):
    param_names = ("backend", "shape")
    params = (BACKENDS, [(256, 32), (32, 1000)])

    def setup(self, backend, shape):
        self.prepare(backend, "quantile_huber", inputs("quantile_huber", shape, np.float32))


class Layouts(_Loss):
    """Forms of input that the NumPy kernels read without a copy."""

    param_names = ("layout",)
    params = (["float64", "row weights", "boolean labels", "fortran", "strided"],)

    def setup(self, layout):
        y, p = inputs("logloss", (1000, 1000), np.float32)
        arrays = {
            "float64": (y.astype(np.float64), p.astype(np.float64)),
            "row weights": (y, p, p[:, 0].copy()),
            "boolean labels": (y > 0, p),
            "fortran": (y.T, p.T),
            "strided": (y[:, ::2], p[:, ::2]),
        }
        self.prepare("numpy", "logloss", arrays[layout])
