"""Calls the C++ Bessel kernels on checked NumPy arrays."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import Array, check_dtype, dtype_name, wrong

NAMES = ("i0", "i0e", "i1", "i1e")
DTYPES = ("float16", "bfloat16", "float32", "float64")


def forward(name: str, x: NDArray[Any]) -> NDArray[Any]:
    """The named function of x, in C order."""
    return _run(partial(_native.bessel, name, dtype_name(x)), x)


def backward(name: str, x: NDArray[Any], cotangent: NDArray[Any]) -> NDArray[Any]:
    """The cotangent, which has the shape and dtype of x, times the named function's derivative."""
    return _run(partial(_native.bessel_backward, name, dtype_name(x)), x, cotangent)


def second_derivative(name: str, x: NDArray[Any], weight: NDArray[Any]) -> NDArray[Any]:
    """The weight times the named function's second derivative, all in float64."""
    return _run(partial(_native.bessel_second_derivative, name), x, weight)


def _run(kernel: Any, *inputs: NDArray[Any]) -> NDArray[Any]:
    out = np.empty(inputs[0].shape, inputs[0].dtype)
    arrays = [out]
    for array in inputs:
        if array.flags.c_contiguous:
            arrays.append(array)
        elif any(earlier is out for earlier in arrays[1:]):
            arrays.append(array.copy(order="C"))
        else:
            # The kernels work in place, so one strided input costs no memory.
            out[...] = array
            arrays.append(out)
    if out.itemsize == 2:
        arrays = [array.view(np.uint16) for array in arrays]
    kernel(*arrays)
    return out


def check_arrays(name: str, x: Array, cotangent: Array | None = None) -> None:
    dtype = check_dtype(name, "x", x, DTYPES)
    if cotangent is None:
        return
    check_dtype(name, "cotangent", cotangent, [dtype])
    if cotangent.shape != x.shape:
        found = f"has shape {tuple(cotangent.shape)}"
        raise ValueError(wrong(name, "cotangent", found, f"{tuple(x.shape)}, as x has"))
