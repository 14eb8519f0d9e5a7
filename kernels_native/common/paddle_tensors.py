"""Runs the CPU kernels on Paddle's tensors, through DLPack and with no copy, under its autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import paddle
from numpy.typing import NDArray

from opcheck.kernels_native.common.arguments import readable

Arrays = Sequence[NDArray[Any]]


def apply(
    op: str,
    forward: Callable[..., Arrays],
    backward: Callable[..., Arrays],
    *inputs: paddle.Tensor,
    saves_outputs: bool = False,
) -> tuple[paddle.Tensor, ...]:
    """The outputs of `forward`. Both functions take and return NumPy arrays.

    `backward` takes the inputs (with `saves_outputs`, the outputs instead) and then the cotangents,
    which are zeros for an output that the loss does not use. It returns a gradient for each input.
    """
    return tuple(_Kernel.apply(op, forward, backward, saves_outputs, *inputs))


def _to_numpy(tensor: paddle.Tensor) -> NDArray[Any]:
    tensor = tensor.detach()
    if tensor.dtype == paddle.bfloat16:
        return readable(np.from_dlpack(tensor.view("int16")).view(ml_dtypes.bfloat16))
    return readable(np.from_dlpack(tensor))


def _from_numpy(array: NDArray[Any]) -> paddle.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return paddle.from_dlpack(array.view(np.int16)).view("bfloat16")
    return paddle.from_dlpack(array)


class _Kernel(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, op: str, forward: Any, backward: Any, saves_outputs: bool, *inputs: paddle.Tensor
    ) -> Any:
        outputs = tuple(map(_from_numpy, forward(*map(_to_numpy, inputs))))
        ctx.op, ctx.rule, ctx.wanted = op, backward, [not x.stop_gradient for x in inputs]
        saved = outputs if saves_outputs else inputs
        ctx.save_for_backward(*saved)
        ctx.versions = [tensor.inplace_version for tensor in saved]
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: paddle.Tensor) -> Any:
        saved = ctx.saved_tensor()
        # A PyLayer, unlike Paddle's own operators, would use the changed values without a word.
        if [tensor.inplace_version for tensor in saved] != ctx.versions:
            raise RuntimeError(f"{ctx.op}: a tensor that its gradient needs was changed in place")
        gradients = _Gradient.apply(ctx.op, ctx.rule, *saved, *cotangents)
        return tuple(g if wanted else None for g, wanted in zip(gradients, ctx.wanted, strict=True))


class _Gradient(paddle.autograd.PyLayer):  # type: ignore[misc]
    """A layer of its own, so that a second derivative raises and is not taken for zero."""

    @staticmethod
    def forward(ctx: Any, op: str, rule: Any, *tensors: paddle.Tensor) -> Any:
        ctx.op = op
        return tuple(map(_from_numpy, rule(*map(_to_numpy, tensors))))

    @staticmethod
    def backward(ctx: Any, *_cotangents: paddle.Tensor) -> Any:
        raise NotImplementedError(f"{ctx.op} has no second derivative on Paddle's tensors")
