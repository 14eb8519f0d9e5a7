"""Checks the arrays of ormqr, and calls its C++ kernels."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import (
    LAPACK_DTYPES,
    Array,
    check_dtype,
    dtype_name,
    wrong,
)


class Path(enum.IntEnum):
    """As in csrc/ormqr/ormqr.h. Tests force each path on shapes that would not choose it."""

    BEST = 0
    LANES = 1
    STRIPS = 2
    COLUMNS = 3
    BLOCKED = 4
    PANELS = 5  # Complex matrices take BLOCKED in its place.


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
