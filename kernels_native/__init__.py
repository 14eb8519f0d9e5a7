"""C++ and CUDA kernels for NumPy arrays, SciPy sparse arrays and torch tensors."""

from opcheck.kernels_native.bessel.api import i0, i0e, i1, i1e
from opcheck.kernels_native.common.threads import get_num_threads, set_num_threads
from opcheck.kernels_native.eigh.api import eigh, eigvalsh
from opcheck.kernels_native.ormqr.api import ormqr
from opcheck.kernels_native.sparse.api import (
    sparse_any,
    sparse_isnan,
    sparse_max,
    sparse_min,
    sparse_sum,
)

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
