"""`torch.ops.opcheck.ormqr` and its gradient."""

from typing import Any

from torch import Tensor
from torch.compiler import is_compiling

from opcheck.kernels_native import _ormqr
from opcheck.kernels_native._arguments import are_tensors
from opcheck.kernels_native._torch import define_operator, from_numpy, refuse_tangents, to_numpy


def ormqr_tensors(input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool) -> Tensor:
    # Tracing a check slows every capture, and the operator's own functions repeat this one.
    if not is_compiling():
        are_tensors("ormqr", input=input, tau=tau, other=other)
    refuse_tangents("ormqr", input, tau, other)
    return _operator(input, tau, other, left, transpose)


def _cpu(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    _ormqr.check_arrays(input, tau, other, left)
    arrays = to_numpy(input), to_numpy(tau), to_numpy(other)
    return from_numpy(_ormqr.forward(*arrays, left, transpose))


def _fake(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    are_tensors("ormqr", input=input, tau=tau, other=other)
    _ormqr.check_arrays(input, tau, other, left)
    return other.new_empty(other.shape)


def _backward_cpu(
    cotangent: Tensor, input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool
) -> tuple[Tensor, ...]:
    arrays = to_numpy(cotangent), to_numpy(input), to_numpy(tau), to_numpy(other)
    return tuple(map(from_numpy, _ormqr.backward(*arrays, left, transpose)))


def _backward_fake(
    cotangent: Tensor, input: Tensor, tau: Tensor, other: Tensor, left: bool, transpose: bool
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (input, tau, other))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, tau, other, ctx.left, ctx.transpose = inputs
    ctx.save_for_backward(input, tau, other if any(ctx.needs_input_grad[:2]) else None)


def _backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
    input, tau, other = ctx.saved_tensors
    refuse_tangents("ormqr", cotangent)
    if other is None:
        # The result is linear in `other`, so this case has derivatives of every order.
        return None, None, _operator(input, tau, cotangent, ctx.left, not ctx.transpose), None, None
    return *_backward_operator(cotangent, input, tau, other, ctx.left, ctx.transpose), None, None


_operator = define_operator(
    "ormqr(Tensor input, Tensor tau, Tensor other, bool left=True, bool transpose=False) -> Tensor",
    cpu=_cpu,
    fake=_fake,
    backward=_backward,
    setup_context=_setup_context,
)
_backward_operator = define_operator(
    "ormqr_backward(Tensor cotangent, Tensor input, Tensor tau, Tensor other, bool left,"
    " bool transpose) -> (Tensor, Tensor, Tensor)",
    cpu=_backward_cpu,
    fake=_backward_fake,
)
