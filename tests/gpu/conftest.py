"""These tests run on a GPU if there is one, and otherwise on the stand-in for CuPy."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cupy():
    if not (find_spec("cupy") and import_module("cupy").cuda.is_available()):
        if sys.platform != "linux":
            pytest.skip("the stand-in for CuPy needs Linux")
        for name in [name for name in sys.modules if name.split(".")[0] in ("cupy", "cupyx")]:
            del sys.modules[name]
        sys.path.insert(0, str(Path(__file__).with_name("stand_in")))
    return import_module("cupy")


@pytest.fixture
def sparse(cupy):
    return import_module("cupyx.scipy.sparse")


@pytest.fixture
def small_grids(cupy, monkeypatch):
    """Makes small arrays take the routes of large ones: many turns, chunks, pieces and blocks."""
    for name, value in {
        "_kernels.cuda.launch.MAX_THREADS": 768,
        "_kernels.cuda.launch.CHUNK_TERMS": 5,
        "_kernels.cuda.sparse.PIECE": 16,
        "_backends.matrices.cupy_dense.MIN_BLOCK": 1000,
    }.items():
        monkeypatch.setattr(f"thalweg.{name}", value)


@pytest.fixture(params=["usual grids", "small grids"])
def grids(request):
    if request.param == "small grids":
        request.getfixturevalue("small_grids")
