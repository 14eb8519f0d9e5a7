"""The Bessel functions and their gradients on CUDA tensors."""

from torch import Tensor

from opcheck.kernels_native.bessel.cpu import check_arrays
from opcheck.kernels_native.common.cuda_launch import launch


def apply(name: str, x: Tensor, cotangent: Tensor | None = None) -> Tensor:
    return _run("bessel", name, x, cotangent)


def second_derivative(name: str, x: Tensor, weight: Tensor) -> Tensor:
    return _run("bessel_second_derivative", name, x, weight)


def _run(kernel: str, name: str, x: Tensor, cotangent: Tensor | None) -> Tensor:
    check_arrays(name, x, cotangent)
    if cotangent is not None:
        cotangent = cotangent.contiguous().view(-1)
    out = x.new_empty(x.shape)
    launch(kernel, name, x.contiguous().view(-1), cotangent, out.view(-1))
    return out
