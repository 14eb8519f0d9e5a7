"""Keeps the estimate of each of a formula's tensors.

The estimates belong to a tensor's storage and have its layout. So views, in-place operations,
Python's control flow and autograd all work as they are.
"""

import math
import weakref
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, NoBound, exact_dtype
from opcheck.conformance.model import KNOWN_DTYPES
from opcheck.conformance.model.arrays.tensors import as_bytes, dtype_name

_ERRORS, _STACKS = ("variance", "when_reused", "spans"), ("rivals", "runs")
_NO_HISTORY = {"factors": (), "terms": (), "distinct_along": None, "unrounded": None}


@dataclass(frozen=True)
class _Layout:
    """Where a tensor's numbers lie in its storage. A complex entry is two numbers."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    size: int

    @classmethod
    def of(cls, tensor: Tensor) -> "_Layout":
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        if not tensor.is_complex():
            return cls(tensor.shape, tensor.stride(), tensor.storage_offset(), size)
        strides = (*(2 * stride for stride in tensor.stride()), 1)
        return cls((*tensor.shape, 2), strides, 2 * tensor.storage_offset(), 2 * size)

    @property
    def is_whole(self) -> bool:
        return self.size == math.prod(self.shape)

    def view(self, mirror: Tensor, is_stack: bool = False) -> Tensor:
        if is_stack:
            shape, strides = (len(mirror), *self.shape), (self.size, *self.strides)
            return mirror.as_strided(shape, strides, self.offset)
        return mirror.as_strided(self.shape, self.strides, self.offset)

    def mirror(self, entries: Tensor, is_stack: bool = False) -> Tensor:
        """A tensor whose storage holds the entries in this layout."""
        layers = entries.shape[:is_stack]
        is_laid_out = entries.shape[is_stack:] == self.shape and not entries.storage_offset()
        if (
            is_laid_out
            and self.is_whole
            and entries.stride() == (self.size,) * is_stack + self.strides
        ):
            return entries
        mirror = torch.zeros((*layers, self.size), dtype=entries.dtype)
        view = self.view(mirror, is_stack)
        view.copy_(entries.reshape(view.shape) if entries.numel() == view.numel() else entries)
        return mirror


class Mirrors:
    def __init__(self) -> None:
        self._stored: weakref.WeakKeyDictionary[Any, tuple[Estimate, _Layout | None]]
        self._stored = weakref.WeakKeyDictionary()

    def _of(self, tensor: Tensor) -> tuple[Estimate, _Layout | None]:
        """What is stored, and the layout in which all of it was written."""
        if dtype_name(tensor) not in KNOWN_DTYPES or tensor.layout != torch.strided:
            kind = dtype_name(tensor) if tensor.layout == torch.strided else "sparse tensors"
            raise NoBound(f"opcheck has no error model for {kind} in a formula")
        if is_wrapper(type(tensor)):
            raise NoBound(f"it returns a {type(tensor).__name__}; return the tensors within that")
        storage = tensor.untyped_storage()
        if storage not in self._stored:  # A constant of the formula's, which counts as exact.
            whole = torch.empty(0, dtype=tensor.dtype).set_(storage.cpu())
            value = as_parts(whole.to(exact_dtype(tensor.dtype), copy=True))
            self._stored[storage] = Estimate(value), None
        return self._stored[storage]

    def is_exact(self, tensor: Tensor) -> bool:
        return self._of(as_bytes(tensor))[0].variance is None

    def read(self, tensor: Tensor) -> Estimate:
        if tensor._is_zerotensor():  # Autograd's, which has no memory.
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
        tensor = as_bytes(tensor)
        (stored, written), layout = self._of(tensor), _Layout.of(tensor)
        parts = {
            name: layout.view(part, name in _STACKS)
            for name in ("value", *_ERRORS, *_STACKS)
            if (part := getattr(stored, name)) is not None
        }
        history: dict[str, Any] = {} if layout == written else _NO_HISTORY
        return _signed(replace(stored, **parts, **history, is_complex=tensor.is_complex()), tensor)

    def write(self, tensor: Tensor, estimate: Estimate, *, fresh: bool) -> None:
        """With `fresh`, the rest of the tensor's storage holds nothing of worth."""
        layout, variance = _Layout.of(tensor), estimate.variance
        if variance is not None and variance.sum().isnan():
            variance = variance.nan_to_num(math.inf, math.inf)
        dtype = exact_dtype(tensor.dtype).to_real()
        value = estimate.value.to(dtype)
        estimate = _signed(replace(estimate, value=value, variance=variance), tensor)
        if not (fresh or layout.is_whole):
            self._overwrite(tensor, layout, estimate)
            return
        parts: dict[str, Any] = {
            name: layout.mirror(part.to(dtype) if name in _STACKS else part, name in _STACKS)
            for name in ("value", *_ERRORS, *_STACKS)
            if (part := getattr(estimate, name)) is not None
        }
        self._stored[tensor.untyped_storage()] = replace(estimate, **parts), layout

    def _overwrite(self, tensor: Tensor, layout: _Layout, new: Estimate) -> None:
        old = self._of(tensor)[0]
        whole = old.value.as_strided((layout.size,), (1,), 0)
        parts: dict[str, Any] = {}
        for name in (*_ERRORS, *_STACKS):
            kept, given, is_stack = getattr(old, name), getattr(new, name), name in _STACKS
            if kept is None and given is None:
                continue
            if name == "rivals" and any(x.rivals is None and x.variances.any() for x in (old, new)):
                continue  # Those of one side are not listed, so the variances must serve for all.
            if is_stack:
                count = max(len(part) for part in (kept, given) if part is not None)
                kept = (
                    None
                    if kept is None
                    else kept.as_strided((len(kept), layout.size), (layout.size, 1))
                )
                kept, given = _filled(kept, whole, count), _filled(given, new.value, count)
            elif kept is None:
                kept = torch.zeros(layout.size, dtype=torch.float64)
            # What is given may be a view of what is being overwritten.
            layout.view(kept, is_stack).copy_(0 if given is None else given.clone())
            parts[name] = kept
        layout.view(whole).copy_(new.value.clone())
        merged = Estimate(whole, **parts, lost_at=old.lost_at or new.lost_at)
        self._stored[tensor.untyped_storage()] = merged, None


def _filled(stack: Tensor | None, value: Tensor, count: int) -> Tensor:
    """With the value itself in the layers that it lacks."""
    if stack is not None and len(stack) == count:
        return stack
    rest = value.expand(count - (0 if stack is None else len(stack)), *value.shape)
    return (
        rest.clone(memory_format=torch.contiguous_format)
        if stack is None
        else torch.cat([stack, rest])
    )


def _signed(estimate: Estimate, tensor: Tensor) -> Estimate:
    """torch conjugates and negates a view by a flag, and leaves its memory as it is."""
    if not (tensor.is_conj() or tensor.is_neg()):
        return estimate
    sign = torch.tensor([1.0, -1.0] if tensor.is_conj() else 1.0) * (-1 if tensor.is_neg() else 1)
    runs = None if estimate.runs is None else estimate.runs * sign
    return replace(estimate, value=estimate.value * sign, runs=runs, factors=())


def is_wrapper(kind: Any) -> bool:
    """Such a subclass, as for a quantised tensor, may have no memory of its own to read."""
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def as_parts(entries: Tensor) -> Tensor:
    entries = entries.resolve_conj().resolve_neg()
    return torch.view_as_real(entries) if entries.is_complex() else entries
