"""Operators on SciPy sparse arrays and torch sparse tensors."""

import sys
from collections.abc import Sequence

from opcheck.kernels_native.common.arguments import Array, check_dtype, check_flag, is_tensor, wrong
from opcheck.kernels_native.sparse.cpu import Axes, checked_axes

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_ORDERED = (*_FLOATS, "int32", "int64", "bool")
_ALL = (*_ORDERED, "complex64", "complex128")

_EXPECTED = "a SciPy sparse array or a torch sparse tensor in COO, CSR or CSC format"


def sparse_isnan(x: Array) -> Array:
    """Where `x` is NaN, once duplicates are added: bools with the format and pattern of `x`."""
    _check_array("sparse_isnan", x, _FLOATS)
    if is_tensor(x):
        from opcheck.kernels_native.sparse import torch_ops

        return torch_ops.isnan(x)
    from opcheck.kernels_native.sparse import scipy_arrays

    return scipy_arrays.isnan(x)


def sparse_sum(
    x: Array, *, axis: Axes = None, keepdim: bool = False, dense_output: bool = False
) -> Array:
    """The sum over `axis`, within 2 eps of the sum of its terms' magnitudes.

    Duplicates add up first, in the dtype of `x`. A sum of bool or int32 is int64. The result is a
    COO array, or a dense one with `dense_output=True` or when no axis is left.
    """
    return _reduce("sum", x, _ALL, axis, keepdim, dense_output)


def sparse_any(
    x: Array, *, axis: Axes = None, keepdim: bool = False, dense_output: bool = False
) -> Array:
    """Whether any element over `axis` is not zero. The arguments are those of `sparse_sum`."""
    return _reduce("any", x, _ALL, axis, keepdim, dense_output)


def sparse_max(
    x: Array, *, axis: Axes = None, keepdim: bool = False, dense_output: bool = False
) -> Array:
    """The maximum over `axis`, absent zeros included. It passes NaN on, and refuses an empty axis.

    The arguments are those of `sparse_sum`. Tied elements share the gradient equally.
    """
    return _reduce("max", x, _ORDERED, axis, keepdim, dense_output)


def sparse_min(
    x: Array, *, axis: Axes = None, keepdim: bool = False, dense_output: bool = False
) -> Array:
    """The minimum over `axis`; otherwise as `sparse_max`."""
    return _reduce("min", x, _ORDERED, axis, keepdim, dense_output)


def _reduce(
    kind: str, x: Array, dtypes: Sequence[str], axis: Axes, keepdim: bool, dense_output: bool
) -> Array:
    op = f"sparse_{kind}"
    _check_array(op, x, dtypes)
    axes = checked_axes(kind, axis, tuple(x.shape))
    keepdim = check_flag(op, "keepdim", keepdim)
    dense_output = check_flag(op, "dense_output", dense_output)
    if is_tensor(x):
        from opcheck.kernels_native.sparse import torch_ops

        return torch_ops.REDUCTIONS[kind](x, axes, keepdim, dense_output)
    from opcheck.kernels_native.sparse import scipy_arrays

    return scipy_arrays.reduce(kind, x, axes, keepdim, dense_output)


def _check_array(op: str, x: Array, dtypes: Sequence[str]) -> None:
    scipy_sparse = sys.modules.get("scipy.sparse")
    if is_tensor(x):
        torch = sys.modules["torch"]
        if x.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
            raise TypeError(wrong(op, "x", f"has layout {x.layout}", _EXPECTED))
        if x.dense_dim() and x.layout != torch.sparse_coo:
            raise TypeError(wrong(op, "x", "has dense dimensions", "those only in COO format"))
    elif scipy_sparse is None or not scipy_sparse.issparse(x):
        raise TypeError(wrong(op, "x", f"has type {type(x).__name__}", _EXPECTED))
    elif x.format not in ("coo", "csr", "csc"):
        raise TypeError(wrong(op, "x", f"has format {x.format}", f"{_EXPECTED}; try x.tocoo()"))
    check_dtype(op, "x", x, dtypes)
