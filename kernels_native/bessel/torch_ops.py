"""The Bessel functions and their first two derivatives as `torch.library` operators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opcheck.kernels_native import _native
from opcheck.kernels_native.bessel import cpu, cuda
from opcheck.kernels_native.common.arguments import check_dtype, library_of
from opcheck.kernels_native.common.torch_direct import EXCHANGE
from opcheck.kernels_native.common.torch_library import define_operator, from_numpy, to_numpy
from opcheck.kernels_native.common.torch_transforms import Derivatives


def _check(name: str, x: Tensor) -> None:
    library_of(name, x=x)
    check_dtype(name, "x", x, cpu.DTYPES)


def _fake(name: str, x: Tensor, cotangent: Tensor | None = None) -> Tensor:
    cpu.check_arrays(name, x, cotangent)
    return x.new_empty(x.shape)


def _on_cpu(kernel: Any, name: str, *tensors: Tensor) -> Tensor:
    cpu.check_arrays(name, *tensors)
    return from_numpy(kernel(name, *map(to_numpy, tensors)))


def _save_inputs(_ctx: Any, inputs: Sequence[Tensor], _output: Tensor) -> Sequence[Tensor]:
    return inputs


def _define_second_derivative(name: str) -> Any:
    """weight·f″(x) in float64. It has a derivative for the weight alone, which `hvp` needs."""
    refusal = f"opcheck::{name} has no third derivative"

    def backward(ctx: Any, saved: Sequence[Tensor], cotangent: Tensor) -> Sequence[Tensor | None]:
        if ctx.needs_input_grad[0] and torch._C._will_engine_execute_node(ctx.next_functions[0][0]):
            raise NotImplementedError(refusal)
        return None, operator(saved[0], cotangent)

    def tangent(_ctx: Any, saved: Sequence[Tensor], dx: Tensor | None, dweight: Tensor) -> Tensor:
        if dx is not None:
            raise NotImplementedError(refusal)
        return operator(saved[0], dweight)

    operator = define_operator(
        f"{name}_second_derivative(Tensor x, Tensor weight) -> Tensor",
        cpu=partial(_on_cpu, cpu.second_derivative, name),
        cuda=partial(cuda.second_derivative, name),
        fake=partial(_fake, name),
        derivatives=Derivatives(lambda _ctx, inputs, _output: inputs[:1], backward, tangent),
    )
    return operator


def _define_gradient(name: str) -> Any:
    """cotangent·f′(x)."""
    second_derivative = _define_second_derivative(name)

    def along_x(x: Tensor, cotangent: Tensor, direction: Tensor) -> Tensor:
        # The view gives x a node of its own: the engine will not say whether it runs a leaf's.
        wide = x.double().view_as(x)
        return second_derivative(wide, cotangent.double() * direction.double()).to(x.dtype)

    def backward(ctx: Any, saved: Sequence[Tensor], outer: Tensor) -> Sequence[Tensor | None]:
        x, cotangent = saved
        return (
            along_x(x, cotangent, outer) if ctx.needs_input_grad[0] else None,
            operator(x, outer) if ctx.needs_input_grad[1] else None,
        )

    def tangent(
        _ctx: Any, saved: Sequence[Tensor], dx: Tensor | None, dcotangent: Tensor | None
    ) -> Tensor:
        x, cotangent = saved
        if dx is None:
            return operator(x, dcotangent)
        change = along_x(x, cotangent, dx)
        return change if dcotangent is None else change + operator(x, dcotangent)

    operator = define_operator(
        f"{name}_backward(Tensor x, Tensor cotangent) -> Tensor",
        cpu=partial(_on_cpu, cpu.backward, name),
        cuda=partial(cuda.apply, name),
        fake=partial(_fake, name),
        derivatives=Derivatives(_save_inputs, backward, tangent),
        direct=partial(_native.bessel_backward_on_tensors, EXCHANGE, name),
    )
    return operator


def _define(name: str) -> Any:
    gradient = _define_gradient(name)
    return define_operator(
        f"{name}(Tensor x) -> Tensor",
        cpu=partial(_on_cpu, cpu.forward, name),
        cuda=partial(cuda.apply, name),
        fake=partial(_fake, name),
        derivatives=Derivatives(
            _save_inputs,
            backward=lambda _ctx, saved, cotangent: [gradient(*saved, cotangent)],
            tangent=lambda _ctx, saved, dx: gradient(*saved, dx),
        ),
        direct=partial(_native.bessel_on_tensor, EXCHANGE, name),
        check=partial(_check, name),
    )


FUNCTIONS = {name: _define(name) for name in cpu.NAMES}
