"""The Bessel functions as `torch.library` operators."""

from typing import Any

import torch

from opcheck.kernels_native import _bessel
from opcheck.kernels_native._arguments import check_dtype, wrong
from opcheck.kernels_native._torch import define_operator, from_numpy, refuse_tangents, to_numpy


def _check(name: str, x: torch.Tensor, cotangent: torch.Tensor | None = None) -> None:
    dtype = check_dtype(name, "x", x, _bessel.DTYPES)
    if cotangent is None:
        return
    check_dtype(name, "cotangent", cotangent, [dtype])
    if cotangent.shape != x.shape:
        found = f"has shape {tuple(cotangent.shape)}"
        raise ValueError(wrong(name, "cotangent", found, f"{tuple(x.shape)}, as x has"))


def _define(name: str) -> Any:
    def fake(x: torch.Tensor, cotangent: torch.Tensor | None = None) -> torch.Tensor:
        _check(name, x, cotangent)
        return x.new_empty(x.shape)

    def forward(x: torch.Tensor) -> torch.Tensor:
        _check(name, x)
        return from_numpy(_bessel.forward(name, to_numpy(x)))

    def backward(x: torch.Tensor, cotangent: torch.Tensor) -> torch.Tensor:
        _check(name, x, cotangent)
        return from_numpy(_bessel.backward(name, to_numpy(x), to_numpy(cotangent)))

    gradient = define_operator(
        f"{name}_backward(Tensor x, Tensor cotangent) -> Tensor", cpu=backward, fake=fake
    )
    return define_operator(
        f"{name}(Tensor x) -> Tensor",
        cpu=forward,
        fake=fake,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
        backward=lambda ctx, cotangent: gradient(*ctx.saved_tensors, cotangent),
    )


_OPERATORS = {name: _define(name) for name in _bessel.__all__}


def apply(name: str, x: torch.Tensor) -> torch.Tensor:
    refuse_tangents(name, x)
    return _OPERATORS[name](x)
