"""The modified Bessel functions of the first kind, of orders 0 and 1."""

import numpy as np

from opcheck.kernels_native.bessel.cpu import DTYPES, backward, forward
from opcheck.kernels_native.common.arguments import (
    Array,
    check_dtype,
    is_tensor,
    library_of,
    readable,
)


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
    if is_tensor(x):
        from opcheck.kernels_native.bessel import torch_ops

        return torch_ops.FUNCTIONS[name](x)
    library = library_of(name, x=x)
    check_dtype(name, "x", x, DTYPES)
    if library == "paddle":
        from opcheck.kernels_native.common import paddle_tensors

        return paddle_tensors.apply(
            name, lambda x: [forward(name, x)], lambda *arrays: [backward(name, *arrays)], x
        )[0]
    result = forward(name, readable(x))
    return result[()] if isinstance(x, np.generic) else result
