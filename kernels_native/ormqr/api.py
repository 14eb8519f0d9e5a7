"""Multiplication by a product of Householder reflectors."""

from opcheck.kernels_native.common.arguments import (
    Array,
    check_flag,
    is_tensor,
    library_of,
    readable,
)
from opcheck.kernels_native.ormqr.cpu import backward, check_arrays, forward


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
        A new array of the kind, shape and dtype of `other`. The three arguments are all
        NumPy's, torch's or Paddle's, and of one dtype: float32, float64, complex64 or complex128.
    """
    if type(left) is not bool or type(transpose) is not bool:
        left = check_flag("ormqr", "left", left)
        transpose = check_flag("ormqr", "transpose", transpose)
    if is_tensor(input):
        from opcheck.kernels_native.ormqr import torch_ops

        return torch_ops.ormqr(input, tau, other, left, transpose)
    library = library_of("ormqr", input=input, tau=tau, other=other)
    check_arrays(input, tau, other, left)
    if library == "paddle":
        from opcheck.kernels_native.common import paddle_tensors

        return paddle_tensors.apply(
            "ormqr",
            lambda a, t, c: [forward(a, t, c, left, transpose)],
            lambda a, t, c, cotangent: backward(cotangent, a, t, c, left, transpose),
            input,
            tau,
            other,
        )[0]
    return forward(readable(input), readable(tau), readable(other), left, transpose)
