"""The variations of the promotion check: one argument comes in a narrower dtype than the rest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.kinds import MIXED, Made, Variation
from opcheck.conformance.model import Spec, Usage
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


def variations_of(spec: Spec) -> Iterator[Variation]:
    for name in _names(spec):
        for dtype in sorted({narrow for some in _NARROWER.values() for narrow in some}):
            make = partial(_narrowed, name, dtype)
            yield Variation(MIXED, f"{name}:{dtype}", ("promotion",), make, needs_strides=False)


def _narrowed(name: str, dtype: str, base: Base) -> Made:
    """The values are rounded to the narrower dtype first, so the exact result is the usual one."""
    tested, spec = base.planned.dtype, base.spec
    peers = [x for key, x in base.arrays.items() if key in _names(spec)]
    # An array of rank 0 counts as a Python number in some frameworks' rules.
    if dtype not in _NARROWER.get(tested, ()) or name not in base.arrays:
        return None
    if len(peers) < 2 or not all(x.ndim for x in peers):
        return None
    with np.errstate(all="ignore"):
        narrow = converted(base.arrays[name], dtype)
    # A formula says for itself what mixed dtypes give.
    is_formula = spec.admit is not None
    changed = narrow if is_formula else narrow.astype(tested)
    named = zip(spec.roles, base.case.arrays, strict=True)
    arrays = tuple(changed if role.name == name else x for role, x in named)
    usage = Usage(
        narrowed=None if is_formula else (name, dtype),
        traits=(f"{name} in {dtype}",),
        when=" with mixed dtypes",
    )
    return replace(base.case, arrays=arrays, layout="contiguous"), usage
