"""The half of the scipy backend that takes sparse arguments."""

from typing import Any

import numpy as np
import scipy
import scipy.sparse

from opcheck.conformance.backends.base import wrong_type
from opcheck.conformance.backends.scipy.dense import SciPy
from opcheck.conformance.backends.sparse_arrays import Malformed, read_coo, read_csc, read_csr
from opcheck.conformance.model import BadResult, Call, Layout
from opcheck.conformance.model.arrays.literals import to_source
from opcheck.conformance.model.arrays.sparse import Sparse, Value


def _keeping(result: Any, x: Any, axis: Any, keepdim: bool) -> Any:
    """SciPy's sparse reductions have no keepdims."""
    if not keepdim:
        return result
    reduced = range(x.ndim) if axis is None else np.atleast_1d(axis) % x.ndim
    return result.reshape([1 if i in reduced else size for i, size in enumerate(x.shape)])


def sparse_sum(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    return _keeping(x.sum(axis=axis), x, axis, keepdim)


def sparse_max(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    return _keeping(x.max(axis=axis), x, axis, keepdim)


def sparse_min(x: Any, *, axis: Any = None, keepdim: bool = False) -> Any:
    return _keeping(x.min(axis=axis), x, axis, keepdim)


class SciPySparse(SciPy):
    operators = {f.__name__: f for f in (sparse_sum, sparse_max, sparse_min)}  # noqa: RUF012
    limits = {}  # noqa: RUF012

    def declines(self, call: Call) -> str | None:
        for x in call.case.arrays:
            if isinstance(x, Sparse) and x.dtype.name in ("float16", "bfloat16"):
                return "scipy.sparse has no 16-bit floats"
            if isinstance(x, Sparse) and (x.ndim == 0 or (x.format == "csr" and x.ndim > 2)):
                return "scipy.sparse has no rank 0 and no batches of CSR"
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        if not isinstance(value, Sparse):
            return super().to_framework(value, layout, device)
        values, indices = value.values.copy(), value.indices.copy()
        if value.indptr is None:
            return scipy.sparse.coo_array((values, tuple(indices)), shape=value.shape)
        return scipy.sparse.csr_array((values, indices, value.indptr.copy()), shape=value.shape)

    def to_value(self, array: Any, device: str) -> Value:
        if scipy.sparse.issparse(array):
            # SciPy sorts and merges an array in place whenever it likes: that changes no input.
            # https://docs.scipy.org/doc/scipy/tutorial/sparse.html#canonical-formats
            return _read(array).merged()
        try:
            return super().to_value(array, device)
        except BadResult:
            raise wrong_type(array, "a NumPy array or a SciPy sparse array") from None

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        if not isinstance(value, Sparse):
            return super().array_source(value, layout, device)
        indices = to_source(value.indices)
        rest = (
            f"tuple({indices})" if value.indptr is None else f"{indices}, {to_source(value.indptr)}"
        )
        arrays = f"({to_source(value.values)}, {rest})"
        return f"scipy.sparse.{value.format}_array({arrays}, shape={value.shape})"


def _read(array: Any) -> Sparse:
    if array.format not in ("coo", "csr", "csc"):
        array = array.tocoo()
    values = np.array(array.data)
    if array.format == "coo":
        if any(np.shape(index) != values.shape for index in array.coords):
            raise Malformed("its indices and values do not fit each other")
        return read_coo(array.shape, np.array(array.coords), values)
    pointers, indices = np.array(array.indptr), np.array(array.indices)
    if array.ndim == 1:
        row = read_csr((1, *array.shape), pointers, indices, values)
        return read_coo(array.shape, row.indices[None], values)
    return (read_csr if array.format == "csr" else read_csc)(array.shape, pointers, indices, values)


BACKEND = SciPySparse()
