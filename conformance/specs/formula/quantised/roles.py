"""Finds out whether a formula quantises, and which of its arguments are codes or scales."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from opcheck.conformance.model import FLOAT8S, FLOATS, SHORT_INTEGERS
from opcheck.conformance.model.arrays.tensors import (
    computable,
    dtype_name,
    is_integer,
    is_narrow,
    tensors_in,
)

_SCALE = re.compile(r"scal|(^|_)(s|sa|sb|sf\w?|amax|absmax|alpha)($|_|\d)")
_NO_SCALE = re.compile(
    r"weight|bias|gamma|beta|zero|mean|offset|shift|resid|(^|_)(w|b|z|zp|x|cos|sin)($|_|\d)"
)
_EXPONENTS = range(64, 191)  # What e8m0 holds for 2⁻⁶³ to 2⁶³.
_PICKING = ("index", "gather", "embedding", "take")


@dataclass(frozen=True)
class Roles:
    has_narrow: bool = False
    """Whether float8 or float4 occurs anywhere."""
    makes_codes: bool = False
    codes: frozenset[int] = frozenset()
    """The arguments that hold them, unless they prove to be indices."""
    packed: frozenset[int] = frozenset()
    """The integer ones that are taken apart, or read as another dtype."""
    scales: frozenset[int] = frozenset()
    held_as: Mapping[int, str] = field(default_factory=dict)
    """For bytes that are read as float8: which one."""

    def __bool__(self) -> bool:
        return self.has_narrow or self.makes_codes or bool(self.codes)


class Spy(TorchDispatchMode):  # type: ignore[misc]
    """Watches one run of a formula. It needs no values, so the meta device will do."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self._names: set[str] = set()
        self._has_narrow = any(is_narrow(x.dtype) for x in tensors)
        self._makes_narrow = self._makes_bytes = False
        self._uses: dict[int, set[str]] = defaultdict(set)
        self._sources: WeakKeyDictionary[Any, set[int]] = WeakKeyDictionary()
        for i, x in enumerate(tensors):
            if is_integer(x):
                self._sources.setdefault(x.untyped_storage(), set()).add(i)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__.strip("_")
        operands = tensors_in(args)
        self._names.add(name)
        if not isinstance(result, Tensor) or any(
            x.layout != torch.strided for x in (result, *operands)
        ):
            return result
        self._has_narrow |= any(is_narrow(x.dtype) for x in (result, *operands))
        if name in ("to_copy", "copy") and operands[-1].dtype != result.dtype:
            self._makes_narrow |= is_narrow(result.dtype)
            is_of_floats = operands[-1].is_floating_point()
            self._makes_bytes |= dtype_name(result) in SHORT_INTEGERS and is_of_floats
        is_bits = op is torch.ops.aten.view.dtype and operands[0].dtype != result.dtype
        data = operands[:1] if name.startswith(_PICKING) or "shift" in name else operands
        sources = set[int]().union(*(self._sources.get(x.untyped_storage(), ()) for x in data))
        for i in sources:
            self._uses[i].add(f"as {dtype_name(result)}" if is_bits else name)
        self._names |= {"bits"} if is_bits and operands[0].is_floating_point() else set()
        if sources and is_integer(result):
            self._sources.setdefault(result.untyped_storage(), set()).update(sources)
        return result

    def roles(
        self, names: Sequence[str], tensors: Sequence[Tensor], results: Sequence[Tensor]
    ) -> Roles:
        """`tensors` are the example's, with their values if it has any."""
        has_floats = any(dtype_name(x) in FLOATS for x in tensors)
        clamps = not self._names.isdisjoint(("clamp", "clamp_max", "hardtanh", "amax"))
        returns_bytes = any(dtype_name(y) in SHORT_INTEGERS for y in results)
        rounds = ("round" in self._names and clamps) or "bits" in self._names
        makes = self._makes_narrow or (
            has_floats and (returns_bytes or self._makes_bytes or rounds)
        )
        gives_floats = any(y.is_floating_point() for y in results)
        held_as = {
            i: use[3:] for i, uses in self._uses.items() for use in uses if use[3:] in FLOAT8S
        }
        packed = {i for i, x in enumerate(tensors) if self._is_packed(i, x)}
        codes = {
            i
            for i, x in enumerate(tensors)
            if dtype_name(x) in FLOAT8S
            or ((gives_floats or makes) and (i in packed or self._holds_short_numbers(i, x, makes)))
        }
        if not (self._has_narrow or makes or codes):
            return Roles()
        largest = max(x.numel() for x in tensors)
        scales = {
            i
            for i, (name, x) in enumerate(zip(names, tensors, strict=True))
            if self._is_scale(i, name.lower(), x, held_as.get(i), bool(i) and x.numel() < largest)
        }
        return Roles(
            has_narrow=self._has_narrow,
            makes_codes=makes,
            codes=frozenset(codes - scales),
            packed=frozenset(packed & codes),
            scales=frozenset(scales),
            held_as=held_as,
        )

    def _holds_short_numbers(self, i: int, x: Tensor, makes_codes: bool) -> bool:
        """As against a mask or a count. Zeros may be an empty cache."""
        if dtype_name(x) not in SHORT_INTEGERS or x.numel() < x.element_size():
            return False
        if "repeat_interleave" in self._uses[i]:
            return bool(x.ndim > 1)
        return bool(x.is_meta or x.min() < 0 or x.max() > 1 or (makes_codes and not x.any()))

    def _is_packed(self, i: int, x: Tensor) -> bool:
        """Wider integers are masked and shifted for other ends too, as to find a slot's page."""
        uses = self._uses[i]
        is_shifted = not uses.isdisjoint(("rshift", "bitwise_right_shift"))
        if dtype_name(x) in SHORT_INTEGERS:
            is_shifted |= not uses.isdisjoint(("bitwise_and", "and"))
        return any(use.startswith("as ") for use in uses) or (is_shifted and x.ndim > 1)

    def _is_scale(self, i: int, name: str, x: Tensor, held_as: str | None, is_small: bool) -> bool:
        if "float8_e8m0fnu" in (held_as, dtype_name(x)):
            return True
        is_named = bool(_SCALE.search(name))
        if not (is_named or (is_small and not _NO_SCALE.search(name))) or not x.numel():
            return False
        if not (x.is_floating_point() or x.dtype == torch.uint8):
            return False
        if x.is_meta:
            return is_named or x.is_floating_point()
        if x.dtype == torch.uint8 and not held_as:
            return is_named or (int(x.min()) in _EXPONENTS and int(x.max()) in _EXPONENTS)
        values = computable(x.view(getattr(torch, held_as)) if held_as else x)
        is_positive = values > 0 if not is_named else values >= 0  # Its padding may hold zeros.
        return bool(is_positive.all() and values.any() and values.isfinite().all())
