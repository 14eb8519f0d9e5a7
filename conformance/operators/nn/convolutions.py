"""Convolutions, as products of matrices with the windows of the input."""

from __future__ import annotations

import math
from typing import Any

from opcheck.conformance.operators.nn import windows
from opcheck.conformance.operators.nn.windows import Sizes
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.steps import Tensor, require


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _convolution(x: Tensor, weight: Tensor, bias: Tensor, groups: int, *settings: Any) -> Tensor:
    require(weight.numel())
    places = windows.sliding(x.shape[2:], weight.shape[2:], *settings)
    columns = windows.covered(x, places).flatten(2, -2).unflatten(1, (groups, -1))
    columns = columns.permute(1, 2, 4, 0, 3).flatten(1, 2).flatten(2)
    y = weight.flatten(1).unflatten(0, (groups, -1)) @ columns
    return _with_bias(y.reshape(len(weight), len(x), *places.shape[:-1]).movedim(0, 1), bias)


def _transposed(x: Tensor, weight: Tensor, bias: Tensor, groups: int, *settings: Sizes) -> Tensor:
    """The adjoint of the convolution that has these settings."""
    require(weight.numel() and x.shape[2:].numel())
    stride, padding, extra, dilation = (windows.for_each(s, x.ndim - 2) for s in settings)
    shape = [
        (n - 1) * stride[i] - 2 * padding[i] + dilation[i] * (taps - 1) + extra[i] + 1
        for i, (n, taps) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True))
    ]
    places = windows.sliding(shape, weight.shape[2:], stride, padding, dilation)
    rows = x.flatten(2).unflatten(1, (groups, -1)).mT
    parts = rows @ weight.flatten(1).unflatten(0, (groups, -1))
    parts = parts.unflatten(-1, (weight.shape[1], -1)).transpose(2, 3).flatten(1, 2).flatten(2)
    image = x.new_zeros(*parts.shape[:2], math.prod(shape) + 1)
    image = image.index_add(2, windows.with_spare(places, shape), parts)
    # A kernel may convolve an input that is padded with zeros, which spread a weight's NaN.
    zeros = (0 * weight.detach()).flatten(2).unflatten(0, (groups, -1)).sum((1, 3)).flatten()
    return _with_bias(_with_bias(image[..., :-1].unflatten(2, shape), zeros), bias)


def _tried(image: str, taps: str, *, transposed: bool = False) -> dict[str, Any]:
    """What a convolution of any rank is called with."""
    rank = len(image.split())
    uneven = tuple(range(1, rank + 1))

    def weight(made: str, read: str, size: str = taps) -> str:
        return f"{read} {made} {size}" if transposed else f"{made} {read} {size}"

    grouped = f"2c o {taps}" if transposed else f"2o c {taps}"
    return {
        "input": f"b c {image}",
        "weight": weight("o", "c"),
        "bias": "o",
        "calls": [
            {"bias": None, "padding": 1},
            {"stride": 2, "padding": 1, **({"output_padding": 1} if transposed else {})},
            {"dilation": 2},
            {"stride": uneven, "padding": uneven[::-1], "dilation": uneven[::-1]},
            {"weight": weight("o", "c", "1 " * rank)},
            {"input": f"b 2c {image}", "weight": grouped, "bias": "2o", "groups": 2},
            {"input": f"b 4 {image}", "weight": f"4 1 {taps}", "bias": "4", "groups": 4},
            *([] if transposed else [{"padding": "same", "weight": weight("o", "c", "4 " * rank)}]),
        ],
        "invalid": {
            "the weight has other channels": {"weight": weight("o", "g")},
            "the groups do not divide the channels": {"groups": 3},
            "the stride is 0": {"stride": 0},
            "the bias has another length": {"bias": "g"},
        },
    }


@operator(**_tried("n", "3"))
def conv1d(
    input: Tensor, weight: Tensor, bias: Tensor = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Convolution along one axis."""
    return _convolution(input, weight, bias, groups, stride, padding, dilation)


@operator(**_tried("h w", "3 3"))
def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Convolution along two axes."""
    return _convolution(input, weight, bias, groups, stride, padding, dilation)


@operator(**_tried("d m h", "2 3 3"))
def conv3d(
    input: Tensor, weight: Tensor, bias: Tensor = None, stride: Sizes = 1, padding: Sizes | str = 0,
    dilation: Sizes = 1, groups: int = 1,
) -> Tensor:  # fmt: skip
    """Convolution along three axes."""
    return _convolution(input, weight, bias, groups, stride, padding, dilation)


@operator(**_tried("n", "3", transposed=True))
def conv_transpose1d(
    input: Tensor, weight: Tensor, bias: Tensor = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The adjoint of conv1d."""
    return _transposed(input, weight, bias, groups, stride, padding, output_padding, dilation)


@operator(**_tried("h w", "3 2", transposed=True))
def conv_transpose2d(
    input: Tensor, weight: Tensor, bias: Tensor = None, stride: Sizes = 1, padding: Sizes = 0,
    output_padding: Sizes = 0, groups: int = 1, dilation: Sizes = 1,
) -> Tensor:  # fmt: skip
    """The adjoint of conv2d."""
    return _transposed(input, weight, bias, groups, stride, padding, output_padding, dilation)
