"""eigh and eigvalsh as `torch.library` operators.

The gradient is an operator with no derivative of its own, so a second derivative raises.
"""

from typing import Any

import torch
from torch import Tensor

from opcheck.kernels_native import _eigh_cpu
from opcheck.kernels_native._torch import define_operator, from_numpy, refuse_tangents, to_numpy


def eigh(x: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    refuse_tangents("eigh", x)
    values, vectors = _eigh(x, lower)
    return values, vectors


def eigvalsh(x: Tensor, lower: bool) -> Tensor:
    refuse_tangents("eigvalsh", x)
    return _eigvalsh(x, lower)


def _eigh_on_cpu(x: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    values, vectors = _eigh_cpu.eigh(to_numpy(x), lower)
    if vectors.size == 0:
        return _fake_eigh(x, lower)
    return from_numpy(values), from_numpy(vectors)


def _eigvalsh_on_cpu(x: Tensor, lower: bool) -> Tensor:
    return from_numpy(_eigh_cpu.eigvalsh(to_numpy(x), lower))


def _backward_on_cpu(
    values: Tensor, vectors: Tensor, grad_values: Tensor, grad_vectors: Tensor | None, lower: bool
) -> Tensor:
    return from_numpy(
        _eigh_cpu.backward(
            to_numpy(values),
            to_numpy(vectors),
            to_numpy(grad_values),
            None if grad_vectors is None else to_numpy(grad_vectors),
            lower,
        )
    )


def _fake_eigvalsh(x: Tensor, _lower: bool) -> Tensor:
    return x.new_empty(x.shape[:-1], dtype=(x.real if x.is_complex() else x).dtype)


def _fake_eigh(x: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    return _fake_eigvalsh(x, lower), x.new_empty(x.shape).mT


def _fake_backward(_values: Tensor, vectors: Tensor, *_others: object) -> Tensor:
    return vectors.new_empty(vectors.shape)


def _save_outputs(ctx: Any, inputs: tuple[Tensor, bool], output: tuple[Tensor, Tensor]) -> None:
    # An unused output then has no cotangent, and the kernel skips its part.
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output)
    ctx.lower = inputs[1]


def _eigh_gradient(
    ctx: Any, grad_values: Tensor | None, grad_vectors: Tensor | None
) -> tuple[Tensor, None]:
    values, vectors = ctx.saved_tensors
    if grad_values is None:
        grad_values = torch.zeros_like(values)
    refuse_tangents("eigh", grad_values, *([] if grad_vectors is None else [grad_vectors]))
    return _backward(values, vectors, grad_values, grad_vectors, ctx.lower), None


def _save_input(ctx: Any, inputs: tuple[Tensor, bool], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.lower = inputs[1]


def _eigvalsh_gradient(ctx: Any, grad_values: Tensor) -> tuple[Tensor, None]:
    refuse_tangents("eigvalsh", grad_values)
    # Finding the vectors only now keeps the forward pass the same with and without a gradient.
    values, vectors = _eigh(*ctx.saved_tensors, ctx.lower)
    return _backward(values, vectors, grad_values, None, ctx.lower), None


_eigh = define_operator(
    "eigh(Tensor x, bool lower) -> (Tensor, Tensor)",
    cpu=_eigh_on_cpu,
    fake=_fake_eigh,
    backward=_eigh_gradient,
    setup_context=_save_outputs,
)
_eigvalsh = define_operator(
    "eigvalsh(Tensor x, bool lower) -> Tensor",
    cpu=_eigvalsh_on_cpu,
    fake=_fake_eigvalsh,
    backward=_eigvalsh_gradient,
    setup_context=_save_input,
)
_backward = define_operator(
    "eigh_backward(Tensor values, Tensor vectors, Tensor grad_values, Tensor? grad_vectors,"
    " bool lower) -> Tensor",
    cpu=_backward_on_cpu,
    fake=_fake_backward,
)
