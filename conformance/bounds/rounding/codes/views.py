"""Views that read bits as another dtype. A storage's estimates have one, so each is a copy."""

import operator
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.codes import formats
from opcheck.conformance.bounds.rounding.codes.steps import Shadowing, store_bits, store_numbers
from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.model.arrays.tensors import as_bytes, is_narrow


class Views:
    def __init__(self) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] = []
        """Each tensor that was viewed, with the copy that stands for the view."""

    def of(self, shadow: Shadowing, source: Tensor, dtype: Any) -> Tensor:
        self._pairs.append((source, _reinterpreted(shadow, source, dtype)))
        return self._pairs[-1][1]

    def write_through(self, shadow: Shadowing, target: Tensor) -> None:
        """Brings up to date what would share its memory."""
        every = self._pairs
        for pair in every:
            for changed, other in (pair, pair[::-1]):
                if _overlap(changed, target):
                    self._pairs = [one for one in every if one is not pair]
                    new = _reinterpreted(shadow, changed, other.dtype)
                    with shadow:
                        other.copy_(new)
        self._pairs = every


def _overlap(one: Tensor, other: Tensor) -> bool:
    """A packed row has its codes beside its scales, and a write to those leaves these alone."""
    if one.untyped_storage() is not other.untyped_storage():
        return False
    if one.element_size() != other.element_size():
        return True
    marks = torch.zeros(one.untyped_storage().nbytes() // one.element_size(), dtype=torch.bool)
    first, second = (
        marks.as_strided(x.shape, x.stride(), x.storage_offset()) for x in (one, other)
    )
    second.fill_(True)
    return bool(first.any())


def holds_alike(one: Tensor, other: Tensor) -> bool:
    """Whether the estimates of one serve for a view of it as the other."""
    parts = (as_bytes(x).dtype for x in (one, other))
    return len({dtype.to_real() if dtype.is_complex else dtype for dtype in parts}) == 1


def _reinterpreted(shadow: Shadowing, source: Tensor, dtype: Any) -> Tensor:
    """A copy that holds the same bits as another dtype."""
    if source.is_complex() or dtype.is_complex:
        raise NoBound("opcheck cannot follow a view of complex numbers as another dtype")
    bits = as_bytes(source)
    if bits.is_floating_point():
        made = bits.view(formats.SIGNED[bits.element_size()]).clone()
        store_bits(shadow, shadow.read(bits), bits.dtype, made, is_cast=False)
        bits = made
    with shadow:
        bits = _regrouped(bits, dtype.itemsize)
        if is_narrow(dtype):
            return bits.to(torch.uint8, copy=True).view(dtype)
        if not dtype.is_floating_point:
            return bits.to(dtype, copy=True)
        bits = bits.to(formats.SIGNED[dtype.itemsize])
    result = bits.view(dtype).clone()
    store_numbers(shadow, shadow.read(bits), dtype, result)
    return result


def _regrouped(bits: Tensor, size: int) -> Tensor:
    """As integers whose low `size` bytes count. The least significant part comes first."""
    own = bits.element_size()
    if own == size:
        return bits
    if own > size:
        parts = [(bits.long() >> 8 * at) & (256**size - 1) for at in range(0, own, size)]
        return torch.stack(parts, -1).flatten(-2)
    groups = (bits.long() & (256**own - 1)).unflatten(-1, (-1, size // own)).unbind(-1)
    return reduce(operator.or_, (part << 8 * own * i for i, part in enumerate(groups)))
