"""Operators on SciPy sparse arrays and torch sparse tensors."""

import operator
import sys
from collections.abc import Sequence

from opcheck.kernels_native._arguments import Array, check_dtype, check_flag, is_tensor, wrong

__all__ = ["sparse_any", "sparse_isnan", "sparse_max", "sparse_min", "sparse_sum"]

Axes = int | Sequence[int] | None

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_ORDERED = (*_FLOATS, "int32", "int64", "bool")
_ALL = (*_ORDERED, "complex64", "complex128")

_EXPECTED = "a SciPy sparse array or a torch sparse tensor in COO, CSR or CSC format"


def sparse_isnan(x: Array) -> Array:
    """Where `x` is NaN, once duplicates are added: bools with the format and pattern of `x`."""
    _check_array("sparse_isnan", x, _FLOATS)
    if is_tensor(x):
        from opcheck.kernels_native import _sparse_torch

        return _sparse_torch.isnan(x)
    from opcheck.kernels_native import _sparse_scipy

    return _sparse_scipy.isnan(x)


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
        from opcheck.kernels_native import _sparse_torch

        return _sparse_torch.reduce(kind, x, axes, keepdim, dense_output)
    from opcheck.kernels_native import _sparse_scipy

    return _sparse_scipy.reduce(kind, x, axes, keepdim, dense_output)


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


def checked_axes(kind: str, axis: Axes, shape: tuple[int, ...]) -> list[int]:
    """The axes to reduce, counted from 0, in ascending order."""
    op, rank = f"sparse_{kind}", len(shape)
    given = range(rank) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    axes: list[int] = []
    for item in given:
        if isinstance(item, bool) or not hasattr(item, "__index__"):
            expected = "None, an integer or a tuple of integers"
            raise TypeError(wrong(op, "axis", f"is {axis!r}", expected))
        number = operator.index(item)
        if not -rank <= number < rank:
            expected = f"{-rank} to {rank - 1}" if rank else "None"
            raise ValueError(wrong(op, "axis", f"is {axis}", f"{expected}, as x has shape {shape}"))
        if number % rank in axes:
            raise ValueError(wrong(op, "axis", f"is {axis}", "each axis at most once"))
        if kind in ("max", "min") and shape[number] == 0:
            found = f"has shape {shape}, so axis {number} is empty"
            raise ValueError(wrong(op, "x", found, "at least one element to compare"))
        axes.append(number % rank)
    return sorted(axes)
