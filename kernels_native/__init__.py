"""C++ and CUDA kernels for NumPy arrays, SciPy sparse arrays and torch tensors."""

from opcheck.kernels_native._bessel import i0, i0e, i1, i1e
from opcheck.kernels_native._eigh import eigh, eigvalsh
from opcheck.kernels_native._ormqr import ormqr
from opcheck.kernels_native._sparse import (
    sparse_any,
    sparse_isnan,
    sparse_max,
    sparse_min,
    sparse_sum,
)
from opcheck.kernels_native._threads import get_num_threads, set_num_threads

__all__ = [
    "eigh",
    "eigvalsh",
    "get_num_threads",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "ormqr",
    "set_num_threads",
    "sparse_any",
    "sparse_isnan",
    "sparse_max",
    "sparse_min",
    "sparse_sum",
]
