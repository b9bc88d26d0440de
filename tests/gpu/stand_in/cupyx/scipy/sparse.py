"""Sparse matrices that only hold their arrays. Each is made from the SciPy matrix of its format."""

from functools import partial

import cupy
import scipy.sparse as sp

ARRAYS = ("data", "indices", "indptr", "row", "col")


class spmatrix:
    def __init__(self, format, matrix):
        if isinstance(matrix, cupy.ndarray):
            matrix = sp.coo_array(matrix.get())
        self._host = matrix = matrix.asformat(format)
        self.format, self.shape, self.dtype, self.ndim = format, matrix.shape, matrix.dtype, 2
        for name in ARRAYS:
            if hasattr(matrix, name):
                setattr(self, name, cupy.array(getattr(matrix, name)))

    def tocsc(self):
        return csc_matrix(self._host)

    def tocsr(self):
        return csr_matrix(self._host)

    def __getitem__(self, rows):
        if self.format not in ("csr", "csc"):
            raise TypeError(f"'{self.format}_matrix' object is not subscriptable")
        return spmatrix(self.format, self._host[rows.get()])


csr_matrix, csc_matrix, coo_matrix = (partial(spmatrix, name) for name in ("csr", "csc", "coo"))


def dia_matrix(parts, shape):
    return spmatrix("dia", sp.dia_array(tuple(map(cupy.asnumpy, parts)), shape))


def hstack(blocks, format):
    return spmatrix(format, sp.hstack([block._host for block in blocks]))


def issparse(value):
    return isinstance(value, spmatrix)
