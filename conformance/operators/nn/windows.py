"""Which entries of an image each window of a convolution or a pooling covers."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.declared.steps import Tensor, constant, require, torch

Sizes: TypeAlias = int | Sequence[int]
"""One number for all axes, or one for each."""
PADDING, OUTSIDE = -1, -2


def for_each(sizes: Any, rank: int) -> list[Any]:
    return list(sizes) if isinstance(sizes, Sequence) else [sizes] * rank


def sliding(
    shape: Sequence[int],
    size: Sizes,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """Of shape (*windows, entries): flat places in the image, `PADDING`, or `OUTSIDE` even that."""
    per_axis = []
    pads = [padding] * len(shape) if isinstance(padding, str) else padding
    settings = (for_each(x, len(shape)) for x in (size, stride, pads, dilation))
    for length, taps, step, pad, gap in zip(shape, *settings, strict=True):
        reach = gap * (taps - 1)
        before, after = {"same": (reach // 2, reach - reach // 2)}.get(pad, (pad, pad))
        room = length + before + after - reach - 1
        require(room >= 0 and length)
        count = 1 + (-(-room // step) if ceil_mode else room // step)
        if ceil_mode and (count - 1) * step >= length + before:
            count -= 1  # No window starts in the padding at the end.
        places = np.arange(count)[:, None] * step + np.arange(taps) * gap - before
        padded = np.where((places < 0) | (places >= length), PADDING, places)
        per_axis.append(np.where(places >= length + after, OUTSIDE, padded))
    return _combined(per_axis, shape)


def adaptive(shape: Sequence[int], output_size: Sizes) -> Array:
    """As `sliding`, for so many windows that they cover the image. Short ones end `OUTSIDE`."""
    per_axis = []
    for length, count in zip(shape, for_each(output_size, len(shape)), strict=True):
        require(length)
        starts, ends = (
            np.arange(count) * length // count,
            -(-np.arange(1, count + 1) * length // count),
        )
        places = starts[:, None] + np.arange((ends - starts).max())
        per_axis.append(np.where(places < ends[:, None], places, OUTSIDE))
    return _combined(per_axis, shape)


def _combined(per_axis: Sequence[Array], shape: Sequence[int]) -> Array:
    rank = len(shape)
    flat = lowest = np.zeros((1,) * 2 * rank, np.int64)
    for axis, (places, length) in enumerate(zip(per_axis, shape, strict=True)):
        own = np.expand_dims(places, [a for a in range(2 * rank) if a % rank != axis])
        flat, lowest = flat * length + own, np.minimum(lowest, own)
    return np.where(lowest < 0, lowest, flat).reshape(*flat.shape[:rank], -1)


def with_spare(places: Array, shape: Sequence[int]) -> Tensor:
    """Flat, with all that is no entry of the image sent to one place after its end."""
    return constant(np.where(places < 0, math.prod(shape), places).ravel())


def covered(x: Tensor, places: Array) -> Tensor:
    """The windows of images of shape (batch, channels, ...), with zeros beyond them."""
    flat = torch.nn.functional.pad(x.flatten(2), (0, 1))
    return flat.index_select(2, with_spare(places, x.shape[2:])).unflatten(2, places.shape)
