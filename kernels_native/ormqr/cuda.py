"""ormqr on CUDA tensors. The kernels take one batch axis, with any strides."""

from torch import Tensor

from opcheck.kernels_native.common.cuda_launch import batched, launch, require_like
from opcheck.kernels_native.ormqr.cpu import check_arrays


def _as_columns(matrices: Tensor, left: bool) -> Tensor:
    return batched(matrices) if left else batched(matrices).mT


def forward(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    check_arrays(input, tau, other, left)
    out = other.new_empty(other.shape)
    inputs = batched(input), batched(tau, 1), _as_columns(other, left)
    launch("ormqr", *inputs, left, transpose, _as_columns(out, left))
    return out


def backward(
    cotangent: Tensor, input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool
) -> tuple[Tensor, ...]:
    check_arrays(input, tau, other, left)
    require_like("ormqr", "cotangent", cotangent, other.shape, other.dtype)

    def flat(input: Tensor, tau: Tensor, other: Tensor) -> tuple[Tensor, ...]:
        return batched(input), batched(tau, 1), _as_columns(other, left)

    gradients = tuple(tensor.new_zeros(tensor.shape) for tensor in (input, tau, other))
    inputs = _as_columns(cotangent, left), *flat(input, tau, other)
    launch("ormqr_backward", *inputs, left, transpose, *flat(*gradients))
    return gradients
