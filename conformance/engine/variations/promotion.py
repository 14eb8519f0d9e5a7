"""The variations of the promotion check: one argument comes in a narrower dtype than the rest."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np

from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.variation import Variation
from opcheck.conformance.model import Call, Case, Outcome, Skip, Spec
from opcheck.conformance.model.arrays.entries import converted

_NARROWER = {
    "float32": ("float16", "bfloat16"),
    "float64": ("float32",),
    "complex64": ("float32",),
    "complex128": ("complex64", "float64"),
    "int64": ("int32",),
}


def applies(spec: Spec, dtype: str) -> bool:
    return dtype in _NARROWER and bool(_names(spec))


def _names(spec: Spec) -> list[str]:
    names = [role.name for role in spec.roles if role.dtype == "tested"]
    is_mixable = spec.promotes and len(names) > 1 and not any(r.written for r in spec.roles)
    return names[:4] if is_mixable else []


@dataclass(frozen=True, kw_only=True)
class Narrowed(Variation):
    family = "mixed-dtypes"
    checks: tuple[str, ...] = ("promotion",)
    when: str = " with mixed dtypes"
    is_new_input: bool = True
    may_refuse: bool = True
    argument: str
    dtype: str
    is_formula: bool
    """A formula says for itself what mixed dtypes give. Any other case keeps the wider dtype."""

    def applied(self, base: Base) -> tuple[Variation, Case] | None:
        """The values are rounded first, so the exact result is the usual one."""
        peers = [x for name, x in base.arrays.items() if name in _names(base.spec)]
        if self.dtype not in _NARROWER.get(base.dtype, ()) or self.argument not in base.arrays:
            return None
        # An array of rank 0 counts as a Python number in some frameworks' rules.
        if len(peers) < 2 or not all(x.ndim for x in peers):
            return None
        with np.errstate(all="ignore"):
            narrow = converted(base.arrays[self.argument], self.dtype)
        changed = narrow if self.is_formula else narrow.astype(base.dtype)
        return self, base.changed({}, **{self.argument: changed})

    def on(self, call: Call) -> Call:
        named = call.named.items()
        return call.with_arrays(
            converted(x, self.dtype) if n == self.argument else x for n, x in named
        )

    def for_second_reference(self) -> Variation:
        return self

    def perform(self, kernel: Kernel, call: Call) -> Outcome:
        """The case is judged in the wider dtype, so the backend's own rule must give that."""
        promotes, backend = self.is_formula, kernel.backend
        with suppress(Exception):
            ones = (np.ones(2, dtype) for dtype in (self.dtype, call.dtype))
            arrays = [backend.to_framework(x, "contiguous", "cpu") for x in ones]
            promotes = promotes or backend.promoted(arrays) == call.dtype
        reason = f"{call.backend} does not promote {self.dtype} to {call.dtype}"
        return (
            super().perform(kernel, call) if promotes else Outcome(skip=Skip("unsupported", reason))
        )


def variations_of(spec: Spec) -> Iterator[Variation]:
    for x, dtype in product(_names(spec), sorted(set(chain(*_NARROWER.values())))):
        names: dict[str, Any] = {"name": f"{x}:{dtype}", "traits": (f"{x} in {dtype}",)}
        yield Narrowed(**names, argument=x, dtype=dtype, is_formula=spec.admit is not None)
