"""Maxima and means over windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from opcheck.conformance.bounds.selection import Selection
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.nn.windows import OUTSIDE, Sizes, adaptive, covered, sliding
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.steps import Tensor, constant, numbers, picked, wide

_OVERLAPPING = {"kernel_size": 3, "stride": 2, "padding": 1}
_SLIDING: list[dict[str, Any]] = [
    _OVERLAPPING,
    {"kernel_size": 3, "stride": 1},
    {"ceil_mode": True},
    {"kernel_size": 4, "stride": 3, "padding": 1, "ceil_mode": True},
]
_OF_MAXIMA = [*_SLIDING, {"dilation": 2}, {**_OVERLAPPING, "return_indices": True}]
_OF_MEANS = [*_SLIDING, {**_OVERLAPPING, "count_include_pad": False}]
_UNEVEN = {"kernel_size": (3, 2), "stride": (1, 2), "padding": (1, 0)}
_INVALID = {
    "the window is too large": {"kernel_size": 99},
    "the window is empty": {"kernel_size": 0},
}
_ADAPTIVE: list[dict[str, Any]] = [
    {"output_size": 1},
    {"output_size": (3, 11)},
    {"output_size": 13},
]
_NOT_AN_IMAGE = {"the input has one axis": {"input": "n"}}


def _maxima(x: Tensor, places: Array, return_indices: bool) -> Any:
    rows, flat = x.flatten(2), places.reshape(-1, places.shape[-1])
    inside = np.where(flat < 0, flat.max(-1, keepdims=True), flat)
    best = inside[np.arange(len(flat)), numbers(rows)[..., inside].argmax(-1)]
    values, indices = (y.unflatten(2, places.shape[:-1]) for y in picked(rows, best))
    return (values, indices) if return_indices else values


def _means(x: Tensor, places: Array, padded: bool = False, divisor: int | None = None) -> Tensor:
    counts = divisor or (places > OUTSIDE if padded else places >= 0).sum(-1)
    # A backward pass may well add the shares of overlapping windows in the input's dtype.
    return (wide(covered(x, places)).sum(-1) / constant(counts, wide(x))).to(x.dtype)


@operator(
    input="b c n",
    kernel_size=2,
    calls=_OF_MAXIMA,
    invalid=_INVALID,
    selects=Selection(pooled_axes=1),
)
def max_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window along one axis."""
    settings = (kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    return _maxima(input, sliding(input.shape[2:], *settings), return_indices)


@operator(
    input="b c h w", kernel_size=2, calls=[*_OF_MAXIMA, _UNEVEN], invalid=_INVALID,
    selects=Selection(pooled_axes=2),
)  # fmt: skip
def max_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False,
) -> Any:  # fmt: skip
    """The maximum of each window along two axes."""
    settings = (kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    return _maxima(input, sliding(input.shape[2:], *settings), return_indices)


@operator(input="b c n", kernel_size=2, calls=_OF_MEANS, invalid=_INVALID)
def avg_pool1d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    ceil_mode: bool = False, count_include_pad: bool = True,
) -> Tensor:  # fmt: skip
    """The mean of each window along one axis."""
    places = sliding(input.shape[2:], kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    return _means(input, places, count_include_pad)


@operator(
    input="b c h w", kernel_size=2, calls=[*_OF_MEANS, _UNEVEN, {"divisor_override": 3}],
    invalid=_INVALID,
)  # fmt: skip
def avg_pool2d(
    input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0,
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of each window along two axes."""
    places = sliding(input.shape[2:], kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    return _means(input, places, count_include_pad, divisor_override)


@operator(input="b c h w", output_size=(4, 3), calls=_ADAPTIVE, invalid=_NOT_AN_IMAGE)
def adaptive_avg_pool2d(input: Tensor, output_size: Sizes) -> Tensor:
    """The means of a given number of windows that cover an image."""
    return _means(input, adaptive(input.shape[2:], output_size))


@operator(
    input="b c h w", output_size=(4, 3), calls=[*_ADAPTIVE, {"return_indices": True}],
    invalid=_NOT_AN_IMAGE, selects=Selection(pooled_axes=2),
)  # fmt: skip
def adaptive_max_pool2d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """The maxima of a given number of windows that cover an image."""
    return _maxima(input, adaptive(input.shape[2:], output_size), return_indices)
