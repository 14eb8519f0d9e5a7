"""New values for an example's arrays, which keep what may be needed of the old ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from opcheck.conformance.bounds.opaque.gradients import is_symmetric
from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.calling.example import Example

Reach = Literal["signed", "first-signed", "range", "near"]
REACHES: tuple[Reach, ...] = ("signed", "first-signed", "range", "near")
"""From the boldest to the closest to the example."""

LABELS = re.compile(r"labels?|targets?")
_SORTED = re.compile(r"sorted\w*|boundaries|bins")
_SIGNED = 2.0
_WHOLE = 7
_SMALL_MATRIX = 8


@dataclass(frozen=True)
class Kind:
    """What an array's values are like."""

    low: float
    high: float
    structure: Literal["", "labels", "shares", "sorted", "symmetric", "definite", "lower", "upper"]
    is_pinned: bool = False
    """Whether it never leaves its range."""
    is_matrix: bool = False
    """Whether it may be solved with, so that a large square one must be far from singular."""

    @classmethod
    def of(cls, name: str, array: Array) -> "Kind":
        x = to_double(array)
        finite = x.real[np.isfinite(x)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.5, 1.0)
        kind = cls(low, high, "", is_pinned=bool(LABELS.fullmatch(name)))
        if kind.is_pinned and np.isin(x, (-1, 0, 1)).all():
            return replace(kind, low=min(low, 0), high=1, structure="labels")
        if _SORTED.fullmatch(name):
            return replace(kind, structure="sorted")
        if finite.size < x.size or not x.size or not x.ndim or x.shape[-1] < 2:
            return kind
        if low >= 0 and np.allclose(x.sum(-1), 1, 0, 1e-3):
            return replace(kind, structure="shares")
        if is_symmetric(x):
            is_definite = np.linalg.eigvalsh(x).min() > 0
            return replace(kind, structure="definite" if is_definite else "symmetric")
        if x.ndim > 1 and x.shape[-1] == x.shape[-2] and x.diagonal(0, -1, -2).all():
            if not np.triu(x, 1).any():
                return replace(kind, structure="lower")
            if not np.tril(x, -1).any():
                return replace(kind, structure="upper")
        return kind


def dtype_for(example: Example, name: str, dtype: str) -> str:
    """Of one array, while `dtype` is under test."""
    own, lead = example.arrays[name].dtype.name, example.lead.dtype.name
    if name in example.tested and own == lead:
        return dtype
    is_part = name in example.tested and not example.line and own == Dtype.of(lead).part
    return Dtype.of(dtype).part if is_part else own


def converted(example: Example, dtype: str) -> Example | None:
    """With the same values but for rounding, if the dtype can hold them."""
    arrays = {}
    for name in example.tested:
        x, new = example.arrays[name], dtype_for(example, name, dtype)
        if x.dtype.kind == "c" and Dtype.of(new).kind != "complex":
            return None
        with np.errstate(all="ignore"):
            arrays[name] = (x if x.dtype == new else to_double(x)).astype(new)
        is_kept = (
            np.isfinite(arrays[name]) == np.isfinite(x) if is_inexact(new) else arrays[name] == x
        )
        if not np.all(is_kept):
            return None
    return example.with_arrays(arrays)


def with_triangles(example: Example, side: Literal["lower", "upper"]) -> Example:
    """Its triangular matrices are drawn on this side of the diagonal."""
    triangles = (k for k, x in example.kinds.items() if x.structure in ("lower", "upper"))
    kinds = {name: replace(example.kinds[name], structure=side) for name in triangles}
    return replace(example, kinds={**example.kinds, **kinds})


def redrawn(example: Example, draw: Draw, reach: Reach) -> Example:
    arrays = {}
    for place, name in enumerate(example.tested):
        kind, old = example.kinds[name], example.arrays[name]
        is_signed = reach == "signed" or (reach == "first-signed" and not place)
        is_signed = is_signed and not kind.is_pinned
        dtype = Dtype.of(dtype_for(example, name, draw.dtype))
        if dtype.kind == "bool":
            x = draw.integers(old.shape, 0, 2)
        elif dtype.kind == "integer":
            x = _whole(kind, old.shape, draw, dtype, is_signed=is_signed, is_first=not place)
        elif reach == "near" and np.isfinite(old).all():
            x = to_double(old) if dtype.kind == "complex" else to_double(old).real
            x = _structured(kind, x * (1 - draw.uniform(old.shape, 0, 0.25)), draw)
        else:
            x = _real(kind, old.shape, draw, is_signed=is_signed)
            if dtype.kind == "complex":
                x = x + 1j * _real(kind, old.shape, draw, is_signed=is_signed)
            x = _structured(kind, x, draw)
        arrays[name] = np.asarray(x).astype(dtype.name)
    return example.with_arrays(arrays)


def ladder(example: Example, draw: Draw, start: Reach = "signed") -> Iterator[Example]:
    reaches = REACHES[REACHES.index(start) :]
    for reach in (x for x in reaches if x != "first-signed" or len(example.tested) > 1):
        yield redrawn(example, draw, reach)


def _real(kind: Kind, shape: tuple[int, ...], draw: Draw, *, is_signed: bool) -> Array:
    if is_signed:
        return draw.uniform(shape, -_SIGNED, _SIGNED)
    low, high = (kind.low, kind.high) if kind.low < kind.high else (kind.low / 2, kind.high or 1)
    return draw.uniform(shape, low, high)


def _whole(
    kind: Kind, shape: tuple[int, ...], draw: Draw, dtype: Dtype, *, is_signed: bool, is_first: bool
) -> Array:
    """Any array but the first may be a divisor, a shift or an exponent."""
    if is_signed:
        is_negative = is_first and np.iinfo(dtype.name).min < 0
        return draw.integers(shape, -_WHOLE if is_negative else 1, _WHOLE + 1)
    limits = np.iinfo(dtype.name)
    low = int(np.clip(np.ceil(kind.low), limits.min // 2, limits.max // 2))
    high = int(np.clip(np.floor(kind.high), low, limits.max // 2))
    x = draw.integers(shape, low, high + 1)
    x = x if is_first or kind.is_pinned else np.where(x == 0, 1, x)
    return np.sort(x, -1) if kind.structure == "sorted" and shape else x


def _structured(kind: Kind, x: Array, draw: Draw) -> Array:
    if kind.structure == "labels":
        return np.where(draw.integers(x.shape, 0, 2), kind.high, kind.low)
    if kind.structure == "sorted" and x.ndim:
        return np.sort(x, -1)
    if kind.structure == "shares" and x.ndim:
        sizes = np.abs(x) + 2.0**-4
        return np.asarray(sizes / sizes.sum(-1, keepdims=True))
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not x.size:
        return x
    if not kind.structure:  # The triangle of a large random matrix is all but singular.
        is_large = kind.is_matrix and x.shape[-1] > _SMALL_MATRIX
        return np.asarray(x + is_large * np.eye(x.shape[-1]) * np.sqrt(x.shape[-1]) * abs(x).max())
    # A diagonal that outweighs the rest of its row keeps a matrix far from singular.
    weight = np.eye(x.shape[-1]) * (x.shape[-1] + 1) * np.abs(x).max()
    if kind.structure in ("lower", "upper"):
        return np.asarray((np.tril if kind.structure == "lower" else np.triu)(x) + weight)
    x = (x + np.conj(x.swapaxes(-1, -2))) / 2
    return np.asarray(x + weight if kind.structure == "definite" else x)
