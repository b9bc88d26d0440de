"""What the benchmarks share: the backend as a parameter, and a measure of working memory."""

import tracemalloc
from importlib import import_module

import scipy.sparse as sp

import thalweg as tw

BACKENDS = ["numpy", "array_api", "cupy"]


def bind(backend, function, *arrays, **options):
    """A call of `function` on `backend`, with the arrays already moved there.

    Raises NotImplementedError, which asv reports as skipped, if the backend is absent.
    """
    if backend == "cupy":
        try:
            cupy = import_module("cupy")
        except ImportError as error:
            raise NotImplementedError("no CuPy") from error
        if not cupy.cuda.is_available():
            raise NotImplementedError("no GPU")
        sparse = import_module("cupyx.scipy.sparse").csr_matrix
        arrays = [(sparse if sp.issparse(array) else cupy.asarray)(array) for array in arrays]

    def call():
        with tw.use_backend("array_api" if backend == "array_api" else "auto"):
            result = function(*arrays, **options)
        if backend == "cupy":
            cupy.cuda.get_current_stream().synchronize()
        return result

    return call


def peak_bytes(call):
    """The most host memory that `call` holds at once, its result included.

    asv's own `peakmem_` counts the whole process, so it hides what one call adds. The kernels
    take all their memory from NumPy or Python's allocator, which tracemalloc sees.
    """
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
