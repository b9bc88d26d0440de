"""The routines of cuBLAS, cuSOLVER, cuSPARSE and Thrust that CuPy calls for us."""

import ctypes
from importlib import import_module
from math import prod

import cupy
import numpy as np
import scipy.sparse as sp
from cupy_backends.cuda import libs
from scipy.linalg import lapack

from .runtime import note_launch

CUDA_DTYPES = {0: np.float32, 1: np.float64}  # CUDA_R_32F and CUDA_R_64F


def _vector(address, dtype, size):
    memory = (ctypes.c_char * (size * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


def _matrix(address, dtype, rows, columns, lead, transposed=False):
    """In Fortran's order, as these libraries take it."""
    if transposed:
        return _matrix(address, dtype, columns, rows, lead).T
    assert rows <= lead < 2**31
    memory = _vector(address, dtype, (columns - 1) * lead + rows)
    return np.ndarray((rows, columns), dtype, memory, 0, np.array([1, lead]) * memory.itemsize)


def _multiply(dtype, flips, m, n, k, leads, addresses):
    """C = A @ B for each three addresses. CuPy's products have no other alpha or beta."""
    note_launch("gemm")
    for a, b, c in addresses:
        A, B = (
            _matrix(a, dtype, m, k, leads[0], flips[0]),
            _matrix(b, dtype, k, n, leads[1], flips[1]),
        )
        with np.errstate(all="ignore"):
            _matrix(c, dtype, m, n, leads[2])[...] = A @ B


def _gemm(handle, ta, tb, m, n, k, alpha, A, kind, lda, B, _, ldb, beta, C, __, ldc, *rest):
    _multiply(CUDA_DTYPES[kind], (ta, tb), m, n, k, (lda, ldb, ldc), [(A, B, C)])


def _strided_gemm(handle, ta, tb, m, n, k, alpha, A, kind, lda, sa, B, _, ldb, sb, beta, *rest):
    (C, _, ldc, sc, count), size = rest[:5], np.dtype(CUDA_DTYPES[kind]).itemsize
    addresses = [(A + i * sa, B + i * sb, C + i * sc) for i in range(0, count * size, size)]
    _multiply(CUDA_DTYPES[kind], (ta, tb), m, n, k, (lda, ldb, ldc), addresses)


def _batched_gemm(dtype):
    def gemm(handle, ta, tb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc, count):
        addresses = zip(*(_vector(M, np.int64, count).tolist() for M in (A, B, C)), strict=True)
        _multiply(dtype, (ta, tb), m, n, k, (lda, ldb, ldc), addresses)

    return gemm


def _syrk(handle, upper, flip, n, k, alpha, A, lda, beta, C, ldc):
    note_launch("syrk")
    A, C = _matrix(A, np.float64, n, k, lda, flip), _matrix(C, np.float64, n, n, ldc)
    alpha, beta = (_vector(number, np.float64, 1) for number in (alpha, beta))
    triangle = np.triu_indices(n) if upper else np.tril_indices(n)
    with np.errstate(all="ignore"):
        C[triangle] = (alpha * (A @ A.T) + beta * C)[triangle]


def _geqrf(handle, m, n, A, lda, tau, work, size, info):
    note_launch("geqrf")
    A, tau = _matrix(A, np.float64, m, n, lda), _vector(tau, np.float64, min(m, n))
    A[...], tau[...], _, _vector(info, np.int32, 1)[0] = lapack.dgeqrf(A)


def _orgqr(handle, m, n, k, A, lda, tau, work, size, info):
    A = _matrix(A, np.float64, m, n, lda)
    A[...], _, _vector(info, np.int32, 1)[0] = lapack.dorgqr(A, _vector(tau, np.float64, k))


def _sort(dtype, data, keys, shape, descending=False):
    assert not descending
    note_launch("sort")
    _vector(data, dtype, prod(shape)).reshape(shape).sort()


def _argsort(dtype, order, data, keys, shape, descending=False):
    assert not descending
    note_launch("sort")
    if size := prod(shape):
        values = _vector(data, dtype, size).reshape(shape)
        _vector(order, np.int64, size)[...] = values.argsort(kind="stable").ravel()


def _eigvalsh(a, UPLO="L"):
    return cupy.asarray(np.linalg.eigvalsh(a.get(), UPLO))


def _csr2coo(handle, bounds, size, m, rows, base):
    lengths = np.diff(_vector(bounds, np.int32, m + 1))
    _vector(rows, np.int32, size)[...] = np.repeat(np.arange(m), lengths)


def _converter(format):
    def convert(x, *_, **__):
        kind = getattr(import_module("cupyx.scipy.sparse"), f"{format}_matrix")
        return kind(sp.coo_matrix(x.get()).asformat(format))

    return convert


def _coosort(x, sort_by="r"):
    keys = x.col.get(), x.row.get()
    order = cupy.asarray(np.lexsort(keys if sort_by == "r" else keys[::-1]))
    x.row[:], x.col[:], x.data[:] = x.row[order], x.col[order], x.data[order]


def _library(name, **routines):
    module = import_module(f"{libs.__name__}.{name}")
    setattr(libs, name, module)  # or CuPy would look for NVIDIA's library first
    vars(module).update(routines, create=lambda: 1, destroy=lambda handle: None)


def install():
    _library(
        "cublas",
        getVersion=lambda handle: 130100,
        gemmEx=_gemm,
        dsyrk=_syrk,
        getPointerMode=lambda handle: 0,
        setPointerMode=lambda handle, mode: None,
        gemmStridedBatchedEx=_strided_gemm,
        sgemmBatched=_batched_gemm(np.float32),
        dgemmBatched=_batched_gemm(np.float64),
    )
    sizes = dict.fromkeys(["dgeqrf_bufferSize", "dorgqr_bufferSize"], lambda *_: 1)
    _library("cusolver", dgeqrf=_geqrf, dorgqr=_orgqr, **sizes)
    descriptors = ["createMatDescr", "destroyMatDescr", "setMatType", "setMatIndexBase"]
    _library("cusparse", xcsr2coo=_csr2coo, **dict.fromkeys(descriptors, lambda *_: 1))
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = _sort, _argsort
    cupy.linalg.eigvalsh = _eigvalsh
    conversions = ["coo2csr", "coo2csc", "csr2coo", "csc2coo", "csr2csc", "csc2csr"]
    vars(import_module("cupyx.cusparse")).update(
        {name: _converter(name[-3:]) for name in conversions},
        coosort=_coosort,
        denseToSparse=lambda x, format="csr": _converter(format)(x),
        check_availability=lambda name: True,
    )
