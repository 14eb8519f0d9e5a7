"""Interpolation and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.nn.windows import Sizes, for_each
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.steps import (
    Tensor,
    constant,
    rearranged,
    require,
    torch,
    wide,
)

_SHARPNESS = -0.75  # Of the cubic kernel.


def _cubic(t: Tensor) -> list[Tensor]:
    """The weights of four neighbours, at the distances 1 + t, t, 1 − t and 2 − t."""
    a = _SHARPNESS
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (1 + t, 2 - t)]
    return [far[0], *near, far[1]]


def _resampled(x: Tensor, axis: int, count: int, step: float, mode: str, corners: bool) -> Tensor:
    """`step` is the distance between new entries, in old ones."""
    last, shift = x.shape[axis] - 1, 0.0 if corners or mode == "nearest" else 0.5
    step = last / max(count - 1, 1) if corners else step

    def entries(places: Array) -> Tensor:
        return x.index_select(axis, constant(np.clip(places, 0, last).astype(np.int64)))

    if mode.startswith("nearest"):
        return entries(np.floor((np.arange(count) + shift) * step))
    # Before the first entry a linear kernel may still read the second, and weigh it by zero.
    least = -1 if mode == "bicubic" else 0
    below = np.floor((np.arange(count) + shift) * step - shift).clip(least)
    # Kernels find each place in float32, and its rounding moves the weights.
    places = (torch.arange(count, dtype=wide(x).dtype) + shift) * step - shift
    t = places.clamp(min=least) - constant(below, wide(x))
    # A linear kernel may round t to the input's dtype, and find the other weight from that.
    weights = _cubic(t) if mode == "bicubic" else [1 - t.to(x.dtype), t]
    first, after = below + 1 - len(weights) // 2, [1] * (x.ndim - 1 - axis)
    return sum(
        entries(first + i) * w.to(x.dtype).reshape(-1, *after) for i, w in enumerate(weights)
    )


# At these sizes no new entry lies halfway between two old ones, where either would be nearest.
_SIZED = {"input": "b c 9 11", "size": (14, 7), "scale_factor": None}


@operator(
    input="b c h w", scale_factor=2, mode="bilinear",
    calls=[
        {"mode": "nearest"}, {**_SIZED, "mode": "nearest"}, {**_SIZED, "mode": "nearest-exact"},
        _SIZED, {"align_corners": True}, {**_SIZED, "align_corners": True}, {"mode": "bicubic"},
        {**_SIZED, "mode": "bicubic", "align_corners": True}, {"input": "b c n", "mode": "linear"},
        {"input": "g b o c d", "mode": "trilinear"},
    ],
    invalid={"there is no such mode": {"mode": "smooth"}, "it has no size": {"scale_factor": None}},
)  # fmt: skip
def interpolate(
    input: Tensor, size: Sizes | None = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:  # fmt: skip
    """Resamples an image: nearest, linear or cubic."""
    require(input.shape[1:].numel())
    for axis, given in enumerate(for_each(size or scale_factor, input.ndim - 2), 2):
        count = given if size else math.floor(input.shape[axis] * given)
        step = input.shape[axis] / count if size else 1 / given
        input = _resampled(input, axis, count, step, mode, bool(align_corners))
    return input


_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _filled(input: Tensor, pad: Sequence[int], value: float | None = None) -> Tensor:
    ends = _ends(input, pad)
    cuts = tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in ends)
    fill = input.new_full((), value or 0)
    return rearranged(lambda p, v: np.pad(p[cuts], ends.clip(0), constant_values=v), input, fill)


def _ends(input: Tensor, pad: Sequence[int]) -> Array:
    return np.array([*pad, *[0] * (2 * input.ndim - len(pad))]).reshape(-1, 2)[::-1]


def _padded_nothing(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """The modes that copy entries take an empty batch, and no other empty axis."""
    require(mode == "constant" or all(input.shape[1:]))
    require(all(-_ends(input, pad).clip(None, 0).sum(1) <= input.shape))  # No cut is too deep.
    return _filled(input, pad, value)


@operator(
    input="b c h w", on_empty=_padded_nothing, pad=(1, 2, 3, 0), exact=True,
    calls=[
        {"value": 1.5}, *({"mode": mode} for mode in _NUMPY_MODES), {"pad": (2, 1)},
        {"input": "b c n", "pad": (3, 2), "mode": "reflect"}, {"pad": (-1, 2, 0, -2)},
        {"pad": (1, 0, 0, 2, 2, 1, 1, 0)},
    ],
    invalid={
        "a reflection is wider than the input": {"pad": (11, 0, 0, 0), "mode": "reflect"},
        "there is no such mode": {"mode": "smooth"},
    },
)  # fmt: skip
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Adds entries before and after each axis, the last axis first. A negative count cuts."""
    if mode == "constant":
        return _filled(input, pad, value)
    ends = _ends(input, pad)
    require(all(ends.max(1) < input.shape))
    return rearranged(lambda p: np.pad(p, ends, _NUMPY_MODES[mode]), input)
