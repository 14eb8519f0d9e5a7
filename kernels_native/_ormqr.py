"""Multiplication by a product of Householder reflectors."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.kernels_native import _native
from opcheck.kernels_native._arguments import (
    LAPACK_DTYPES,
    Array,
    are_tensors,
    check_dtype,
    check_flag,
    dtype_name,
    is_tensor,
    readable,
    wrong,
)

__all__ = ["ormqr"]


class Path(enum.IntEnum):
    """As in csrc/ormqr/ormqr.h. Tests force each path on shapes that would not choose it."""

    BEST = 0
    LANES = 1
    STRIPS = 2
    COLUMNS = 3
    BLOCKED = 4


def ormqr(
    input: Array, tau: Array, other: Array, *, left: bool = True, transpose: bool = False
) -> Array:
    """Multiply `other` by the Q of a QR factorisation, as `geqrf` stores it.

    Q = H_0 H_1 ..., where H_j = I - tau[j] v vᴴ, and v is zero above entry j, one at it, and
    column j of `input` below it. The rest of `input` is ignored.

    Args:
        input: the reflectors, with shape (..., q, k).
        tau: their factors, with shape (..., min(q, k)).
        other: shape (..., q, m) if `left`, and (..., m, q) if not.
        left: compute Q @ other, and not other @ Q.
        transpose: use the conjugate transpose of Q.

    Returns:
        A new array of the kind, shape and dtype of `other`. The three arguments are all NumPy
        arrays or all torch tensors, of one dtype: float32, float64, complex64 or complex128.
    """
    if type(left) is not bool or type(transpose) is not bool:
        left = check_flag("ormqr", "left", left)
        transpose = check_flag("ormqr", "transpose", transpose)
    if is_tensor(input):
        from opcheck.kernels_native._ormqr_torch import ormqr_tensors

        return ormqr_tensors(input, tau, other, left, transpose)
    are_tensors("ormqr", input=input, tau=tau, other=other)
    check_arrays(input, tau, other, left)
    return forward(readable(input), readable(tau), readable(other), left, transpose)


def check_arrays(input: Array, tau: Array, other: Array, left: bool) -> None:
    dtype = check_dtype("ormqr", "input", input, LAPACK_DTYPES)
    for name, array in (("tau", tau), ("other", other)):
        if array.dtype != input.dtype and dtype_name(array) != dtype:
            found = f"has dtype {dtype_name(array)}"
            raise TypeError(wrong("ormqr", name, found, f"{dtype}, as input has"))

    if input.ndim < 2:
        raise ValueError(wrong("ormqr", "input", _shape_of(input), "(..., q, k): two axes or more"))
    *batch, order, columns = input.shape
    tau_shape = (*batch, min(order, columns))
    if tuple(tau.shape) != tau_shape:
        expected = f"{tau_shape}, since input {_shape_of(input)}"
        raise ValueError(wrong("ormqr", "tau", _shape_of(tau), expected))
    shape = tuple(other.shape)
    if len(shape) != input.ndim or shape[:-2] != tuple(batch) or shape[-2 if left else -1] != order:
        axes = (*batch, order, "m") if left else (*batch, "m", order)
        expected = f"({', '.join(map(str, axes))}), since input {_shape_of(input)} and left={left}"
        raise ValueError(wrong("ormqr", "other", _shape_of(other), expected))


def _shape_of(array: Array) -> str:
    return f"has shape {tuple(array.shape)}"


def forward(
    input: NDArray[Any],
    tau: NDArray[Any],
    other: NDArray[Any],
    left: bool,
    transpose: bool,
    path: Path = Path.BEST,
) -> NDArray[Any]:
    out = np.empty(other.shape, other.dtype)
    _native.ormqr(input, tau, other, left, transpose, out, path)
    return out


def backward(
    cotangent: NDArray[Any],
    input: NDArray[Any],
    tau: NDArray[Any],
    other: NDArray[Any],
    left: bool,
    transpose: bool,
    path: Path = Path.BEST,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The gradients of Re <cotangent, result> for input, tau and other, each as d/dRe + i d/dIm."""
    gradients = (
        np.zeros(input.shape, input.dtype),
        np.zeros(tau.shape, tau.dtype),
        np.empty(other.shape, other.dtype),
    )
    _native.ormqr_backward(cotangent, input, tau, other, left, transpose, *gradients, path)
    return gradients
