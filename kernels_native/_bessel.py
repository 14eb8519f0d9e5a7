"""The modified Bessel functions of the first kind, of orders 0 and 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck.kernels_native import _native
from opcheck.kernels_native._arguments import Array, are_tensors, check_dtype, dtype_name, readable

__all__ = ["i0", "i0e", "i1", "i1e"]

DTYPES = ("float16", "bfloat16", "float32", "float64")


def i0(x: Array) -> Array:
    """I₀(x) for each element, within 1 ULP. It is even, and infinite at ±inf."""
    return _apply("i0", x)


def i0e(x: Array) -> Array:
    """exp(−|x|)·I₀(x) for each element, within 1 ULP. Its gradient at the kink, x = 0, is 0."""
    return _apply("i0e", x)


def i1(x: Array) -> Array:
    """I₁(x) for each element, within 1 ULP. It is odd, down to the sign of zero."""
    return _apply("i1", x)


def i1e(x: Array) -> Array:
    """exp(−|x|)·I₁(x) for each element, within 1 ULP. It is odd, down to the sign of zero."""
    return _apply("i1e", x)


def _apply(name: str, x: Array) -> Array:
    tensors = are_tensors(name, x=x)
    check_dtype(name, "x", x, DTYPES)
    if tensors:
        from opcheck.kernels_native import _bessel_torch

        return _bessel_torch.apply(name, x)
    result = forward(name, readable(x))
    return result[()] if isinstance(x, np.generic) else result


def forward(name: str, x: NDArray[Any]) -> NDArray[Any]:
    """The named function of x, in C order."""
    return _run(_native.bessel, name, x)


def backward(name: str, x: NDArray[Any], cotangent: NDArray[Any]) -> NDArray[Any]:
    """The cotangent, which has the shape and dtype of x, times the named function's derivative."""
    return _run(_native.bessel_backward, name, x, cotangent)


def _run(kernel: Any, name: str, *inputs: NDArray[Any]) -> NDArray[Any]:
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
    kernel(name, dtype_name(out), *arrays)
    return out
