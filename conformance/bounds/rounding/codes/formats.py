"""Between numbers and their bits: float8's codes, and a float that is read as an integer.

The shadow holds a float8 tensor as its bytes, so a code's candidates are an integer's rivals.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import rivals
from opcheck.conformance.bounds.rounding.rules.estimate import SCATTERED, Estimate

SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _has_negative_zero(dtype: Any) -> bool:
    return not str(dtype).endswith(("fnuz", "fnu"))


def _ordinals(x: Tensor) -> Tensor:
    """Numbers a floating dtype's values in order. Where there is a −0, it comes before 0."""
    if not x.dtype.is_signed:
        return x.view(torch.uint8).long()
    bits = x.view(SIGNED[x.element_size()])
    sizes = (bits & torch.iinfo(bits.dtype).max).long()
    return torch.where(bits < 0, -sizes - int(_has_negative_zero(x.dtype)), sizes)


def _bits(ordinals: Tensor, dtype: Any) -> Tensor:
    kind = SIGNED[dtype.itemsize]
    negative = (-ordinals - int(_has_negative_zero(dtype))) | torch.iinfo(kind).min
    return torch.where(ordinals < 0, negative, ordinals).to(kind)


def bits_of(x: Estimate, dtype: Any, wanted: Any, share: float = 0.0) -> Estimate:
    """The bits of each number that the entry may round to, as integers of the `wanted` dtype.

    `share` is a further relative error.
    """
    value = x.real.to(dtype)
    if x.variance is None and not share:
        return Estimate(value.view(wanted))
    low, high = rivals.ends(x)
    if share:
        low, high = low - share * low.abs(), high + share * high.abs()
    if not dtype.is_signed:  # torch drops the sign.
        low = low.clamp(min=0)
    low, high = low.to(dtype), high.to(dtype)
    middle, first, last = map(_ordinals, (value, low, high))
    is_special = ~(_is_finite(low) & _is_finite(high))
    is_free = x.variances.isinf() | (is_special & ((first != middle) | (last != middle)))
    is_free |= is_special & (dtype.itemsize > 1)  # The exponent of an infinity is no scale.
    first, last = (torch.where(is_special, middle, end) for end in (first, last))
    if _has_negative_zero(dtype) and dtype.itemsize == 1:  # Either zero is as good.
        first, last = first.masked_fill(first == 0, -1), last.masked_fill(last == -1, 0)
    others, spans = rivals.between(middle, first, last)
    if spans is not None:  # The bits of negative numbers fall as the numbers rise.
        spans = spans.masked_fill((spans > 0) & (first < 0) & (last >= 0), SCATTERED)
    found = rivals.among(value.view(wanted), _bits(others, dtype).view(wanted), is_free, spans)
    return replace(found, lost_at=x.lost_at)


def _is_finite(x: Tensor) -> Tensor:
    return (number_of(x, x.dtype) if x.element_size() == 1 else x).isfinite()


@cache
def _numbers(dtype: Any) -> Tensor:
    return torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).double()


def number_of(bits: Tensor, dtype: Any) -> Tensor:
    """As float64. torch's own cast of float8 is several times slower than a table."""
    if dtype.itemsize == 1:
        return _numbers(dtype).take(bits.view(torch.uint8).long())
    return bits.view(dtype).double()


def numbers_of(x: Estimate, dtype: Any) -> Estimate:
    """The numbers that these bits stand for."""
    value = number_of(x.value, dtype)
    if not rivals.is_doubtful(x):
        return Estimate(value)
    others, is_free = (
        (x.rivals, x.variances.isinf()) if x.rivals is not None else rivals.rivals_of(x)
    )
    spans = None if x.spans is None else x.spans.clamp(max=1)
    found = rivals.among(value, number_of(others, dtype), is_free, spans)
    return replace(found, lost_at=x.lost_at)
