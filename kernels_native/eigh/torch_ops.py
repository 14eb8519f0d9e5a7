"""eigh, eigvalsh and their gradient as `torch.library` operators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import library_of
from opcheck.kernels_native.common.torch_direct import EXCHANGE
from opcheck.kernels_native.common.torch_library import define_operator, from_numpy, to_numpy
from opcheck.kernels_native.common.torch_transforms import Derivatives, or_zeros
from opcheck.kernels_native.eigh import cpu, cuda, derivatives


def _check(op: str, x: Tensor, _lower: bool) -> None:
    library_of(op, x=x)
    cpu.check_matrices(op, x)


def _eigh_on_cpu(x: Tensor, lower: bool) -> tuple[Tensor, Tensor]:
    values, vectors = cpu.eigh(to_numpy(x), lower)
    if vectors.size == 0:
        return _fake_eigh(x, lower)
    return from_numpy(values), from_numpy(vectors)


def _eigvalsh_on_cpu(x: Tensor, lower: bool) -> Tensor:
    return from_numpy(cpu.eigvalsh(to_numpy(x), lower))


def _backward_on_cpu(
    values: Tensor, vectors: Tensor, grad_values: Tensor, grad_vectors: Tensor | None, lower: bool
) -> Tensor:
    return from_numpy(
        cpu.backward(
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


def _save_outputs(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> Sequence[Tensor]:
    ctx.lower = inputs[-1]
    return output


def _save_inputs(ctx: Any, inputs: Sequence[Any], _output: Tensor) -> Sequence[Tensor | None]:
    *tensors, ctx.lower = inputs
    return tensors


def _eigh_gradient(
    ctx: Any, saved: Sequence[Tensor], grad_values: Tensor | None, grad_vectors: Tensor | None
) -> list[Tensor]:
    # Without a cotangent for the vectors, the kernel skips their part.
    return [_backward(*saved, or_zeros(grad_values, saved[0]), grad_vectors, ctx.lower)]


def _eigh_tangents(ctx: Any, saved: Sequence[Tensor], dx: Tensor, _: None) -> tuple[Tensor, Tensor]:
    return derivatives.tangents(saved[0], saved[1], dx, ctx.lower)


def _eigvalsh_gradient(ctx: Any, saved: Sequence[Tensor], grad_values: Tensor) -> list[Tensor]:
    # Finding the vectors only now keeps the forward pass the same with and without a gradient.
    return [_backward(*eigh(*saved, ctx.lower), grad_values, None, ctx.lower)]


def _eigvalsh_tangent(ctx: Any, saved: Sequence[Tensor], dx: Tensor, _: None) -> Tensor:
    return _eigh_tangents(ctx, eigh(*saved, ctx.lower), dx, None)[0]


def _gradient_at(ctx: Any, saved: Sequence[Any]) -> derivatives.Gradient:
    values, vectors, grad_values, grad_vectors = saved
    return derivatives.Gradient(values, vectors, grad_values, grad_vectors, ctx.lower)


eigh = define_operator(
    "eigh(Tensor x, bool lower) -> (Tensor, Tensor)",
    cpu=_eigh_on_cpu,
    cuda=partial(cuda.decompose, "eigh"),
    fake=_fake_eigh,
    derivatives=Derivatives(_save_outputs, _eigh_gradient, _eigh_tangents),
    direct=partial(_native.eigh_on_tensor, EXCHANGE, True),
    check=partial(_check, "eigh"),
)
eigvalsh = define_operator(
    "eigvalsh(Tensor x, bool lower) -> Tensor",
    cpu=_eigvalsh_on_cpu,
    cuda=partial(cuda.decompose, "eigvalsh"),
    fake=_fake_eigvalsh,
    derivatives=Derivatives(_save_inputs, _eigvalsh_gradient, _eigvalsh_tangent),
    direct=partial(_native.eigh_on_tensor, EXCHANGE, False),
    check=partial(_check, "eigvalsh"),
)
_backward = define_operator(
    "eigh_backward(Tensor values, Tensor vectors, Tensor grad_values, Tensor? grad_vectors,"
    " bool lower) -> Tensor",
    cpu=_backward_on_cpu,
    cuda=cuda.backward,
    fake=_fake_backward,
    derivatives=Derivatives(
        _save_inputs,
        backward=lambda ctx, saved, cotangent: _gradient_at(ctx, saved).backward(cotangent),
        tangent=lambda ctx, saved, *changes: _gradient_at(ctx, saved).tangent(*changes[:4]),
    ),
    direct=partial(_native.eigh_backward_on_tensors, EXCHANGE),
)
