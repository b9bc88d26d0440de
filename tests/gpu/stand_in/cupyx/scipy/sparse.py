"""Sparse matrices that only hold their arrays. Each is made from the SciPy matrix of its format."""

from functools import partial

import cupy
import scipy.sparse as sp

ARRAYS = ("data", "indices", "indptr", "row", "col")


class spmatrix:
    def __init__(self, format, matrix):
        self._host = matrix = matrix.asformat(format)
        self.format, self.shape, self.dtype, self.ndim = format, matrix.shape, matrix.dtype, 2
        for name in ARRAYS:
            if hasattr(matrix, name):
                setattr(self, name, cupy.array(getattr(matrix, name)))

    def tocsc(self):
        return csc_matrix(self._host)


csr_matrix, csc_matrix, coo_matrix = (partial(spmatrix, name) for name in ("csr", "csc", "coo"))


def dia_matrix(parts, shape):
    return spmatrix("dia", sp.dia_array(tuple(map(cupy.asnumpy, parts)), shape))


def issparse(value):
    return isinstance(value, spmatrix)
