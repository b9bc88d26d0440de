"""A pytest plugin that runs the real CuPy on a machine without a GPU.

    python -m pytest -p tests.gpu.mock_cuda -k "cupy or gpu"

CuPy's own Python, Cython and generated kernels all run. Only what lies under them is replaced: the
CUDA runtime by host memory, NVRTC by the host's C++ compiler, and NVIDIA's libraries by NumPy and
SciPy. CUB and the tensor cores are not used. It says nothing about speed.
"""

import os

os.environ["CUPY_ACCELERATORS"] = ""

from . import runtime

runtime.install()  # CuPy binds the runtime's functions as it is imported, so this comes first

from . import compiler, libraries  # noqa: E402

compiler.install()
libraries.install()
