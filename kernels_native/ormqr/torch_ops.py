"""`torch.ops.opcheck.ormqr` and its gradient."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.compiler import is_compiling

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import library_of
from opcheck.kernels_native.common.torch_direct import EXCHANGE
from opcheck.kernels_native.common.torch_library import define_operator, from_numpy, to_numpy
from opcheck.kernels_native.common.torch_transforms import Derivatives
from opcheck.kernels_native.ormqr import cpu, cuda
from opcheck.kernels_native.ormqr.derivatives import Moving


def _check(input: Tensor, tau: Tensor, other: Tensor, left: bool, _transpose: bool) -> None:
    # Tracing a check slows every capture, and the operator's own functions repeat these. Under vmap
    # they would count its axis among the matrices'.
    if not is_compiling():
        library_of("ormqr", input=input, tau=tau, other=other)
        cpu.check_arrays(input, tau, other, left)


def _cpu(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    cpu.check_arrays(input, tau, other, left)
    arrays = to_numpy(input), to_numpy(tau), to_numpy(other)
    return from_numpy(cpu.forward(*arrays, left, transpose))


def _fake(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    library_of("ormqr", input=input, tau=tau, other=other)
    cpu.check_arrays(input, tau, other, left)
    return other.new_empty(other.shape)


def _backward_cpu(
    cotangent: Tensor, input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool
) -> tuple[Tensor, ...]:
    arrays = to_numpy(cotangent), to_numpy(input), to_numpy(tau), to_numpy(other)
    return tuple(map(from_numpy, cpu.backward(*arrays, left, transpose)))


def _backward_fake(
    cotangent: Tensor, input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (input, tau, other))


def _save_inputs(ctx: Any, inputs: Sequence[Any], _output: Any) -> Sequence[Tensor]:
    *tensors, ctx.left, ctx.transpose = inputs
    return tensors


def _read_by_backward(ctx: Any, saved: Sequence[Any]) -> Sequence[Tensor | None]:
    """The result is linear in `other`, whose own gradient does not need it."""
    return saved if any(ctx.needs_input_grad[:2]) else (*saved[:2], None)


def _backward(ctx: Any, saved: Sequence[Any], cotangent: Tensor) -> Sequence[Tensor | None]:
    input, tau, other = saved
    if other is None:
        return None, None, ormqr(input, tau, cotangent, ctx.left, not ctx.transpose)
    return tuple(_backward_operator(cotangent, input, tau, other, ctx.left, ctx.transpose))


def _tangent(ctx: Any, saved: Sequence[Any], *changes: Tensor | None) -> Tensor:
    input, tau, other = saved
    dinput, dtau, dother = changes[:3]
    if dinput is None and dtau is None:
        return ormqr(input, tau, dother, ctx.left, ctx.transpose)
    return Moving((input, tau, other), (dinput, dtau, dother), ctx.left, ctx.transpose).result()


def _gradient_backward(
    ctx: Any, saved: Sequence[Tensor], dinput: Tensor, dtau: Tensor, dother: Tensor
) -> Sequence[Tensor]:
    """A Hessian is symmetric, so the cotangents of the gradients act as tangents of the inputs."""
    cotangent, input, tau, other = saved
    moving = Moving((input, tau, other), (dinput, dtau, dother), ctx.left, ctx.transpose)
    return moving.result(), *moving.gradients(cotangent, None)


def _gradient_tangents(ctx: Any, saved: Sequence[Tensor], *changes: Tensor | None) -> Any:
    cotangent, input, tau, other = saved
    dcotangent, dinput, dtau, dother = changes[:4]
    moving = Moving((input, tau, other), (dinput, dtau, dother), ctx.left, ctx.transpose)
    return moving.gradients(cotangent, dcotangent)


ormqr = define_operator(
    "ormqr(Tensor input, Tensor tau, Tensor other, bool left=True, bool transpose=False) -> Tensor",
    cpu=_cpu,
    cuda=cuda.forward,
    fake=_fake,
    derivatives=Derivatives(_save_inputs, _backward, _tangent, backward_reads=_read_by_backward),
    direct=partial(_native.ormqr_on_tensors, EXCHANGE),
    check=_check,
)
_backward_operator = define_operator(
    "ormqr_backward(Tensor cotangent, Tensor input, Tensor tau, Tensor other, bool left,"
    " bool transpose) -> (Tensor, Tensor, Tensor)",
    cpu=_backward_cpu,
    cuda=cuda.backward,
    fake=_backward_fake,
    derivatives=Derivatives(_save_inputs, _gradient_backward, _gradient_tangents),
    direct=partial(_native.ormqr_backward_on_tensors, EXCHANGE),
)
