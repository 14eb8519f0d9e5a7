"""The sparse operators and their gradients, on `Entries`."""

import dataclasses
import math
import operator
from collections.abc import Collection, Sequence

import ml_dtypes
import numpy as np

from opcheck.kernels_native import _native
from opcheck.kernels_native.common.arguments import wrong
from opcheck.kernels_native.sparse.entries import (
    NARROW_FLOATS,
    Entries,
    Vector,
    by_parts,
    fold,
    grid,
    merge,
)

# Up to this many entries, merging before a sum costs little more than the call itself.
ALWAYS_MERGED = 4096

# Scaling by this keeps a sum of finite doubles finite, and loses only what such a sum rounds away.
_HEADROOM = 2.0**64


@dataclasses.dataclass(frozen=True)
class Reduced:
    """A reduction's outputs: all of them in C order, or only those at `positions`."""

    values: Vector
    # Non-zero for an output that has stored entries.
    occupied: Vector
    shape: tuple[int, ...]
    positions: Entries | None = None

    def dense(self) -> Vector:
        if self.positions is None:
            return self.values.reshape(self.shape)
        dense = np.zeros(self.shape, self.values.dtype)
        dense.reshape(-1)[self.positions.offsets()] = self.values
        return dense

    def sparse(self) -> Entries:
        """The outputs that have stored entries, sorted. Zeros stay, so gradients can pass."""
        if self.positions is not None:
            return self.positions.with_values(self.values)
        offsets = np.flatnonzero(self.occupied != 0)
        return Entries(self.shape, grid(self.shape, offsets), self.values[offsets])


def isnan(x: Entries) -> Vector:
    """For each stored entry, whether the dense array is NaN there."""
    # Adding makes a new NaN only out of infinities; rounding at most doubles a term's effect.
    harmless = float(ml_dtypes.finfo(x.values.dtype).max) / (2 * x.values.size + 2)
    marks = np.empty(x.values.size, np.bool_)
    if not _native.dense_isnan(_widened(x.values), harmless, marks):
        x.is_canonical()  # This checks the indices.
        return marks
    merged = merge(x)
    marks = marks[: merged.entries.values.size]
    _native.dense_isnan(_widened(merged.entries.values), harmless, marks)
    return marks if merged.labels is None else marks[merged.labels]


def _reduce(kind: str, x: Entries, kept: tuple[int, ...]) -> Reduced:
    """The "sum", "any", "max" or "min" over every axis but the kept ones."""
    shape = tuple(x.shape[axis] for axis in kept)
    terms = _terms(x, kept)
    if _has_few_outputs(x, kept):
        if kind == "sum" and x.values.dtype.char in "fdFD" and x.values.size > ALWAYS_MERGED:
            return Reduced(
                *by_parts(lambda v: _sum_unmerged(x.with_values(v), kept), x.values), shape
            )
        if _merging_matters(kind, x.values):
            x = merge(x).entries
        return Reduced(*_reduce_distinct(kind, x, kept, terms), shape)
    grouped, positions = _group(merge(x).entries, kept)
    return Reduced(*_reduce_distinct(kind, grouped, (0,), terms), shape, positions)


def _terms(x: Entries, kept: tuple[int, ...]) -> int:
    return math.prod(size for axis, size in enumerate(x.shape) if axis not in kept)


def _has_few_outputs(x: Entries, kept: tuple[int, ...]) -> bool:
    """Whether a table of all the outputs takes memory in proportion to the input's own."""
    return kept == (x.compressed,) or x.outputs(kept) <= 8 * x.values.size + 4096


def _merging_matters(kind: str, values: Vector) -> bool:
    # int64 wraps alike in any order, and the OR of bools is their maximum.
    if kind == "sum":
        return bool(values.dtype != np.int64)
    return kind == "min" or values.dtype != np.bool_


def _group(x: Entries, kept: tuple[int, ...]) -> tuple[Entries, Entries]:
    """The values along one axis that numbers the occupied outputs, and where those outputs lie."""
    placed = x.onto(kept)
    labels, firsts = placed.labels(ascending=True)
    return Entries((firsts.size,), (labels,), x.values), placed.take(firsts)


def _widened(values: Vector) -> Vector:
    return values.astype(np.float32) if values.dtype in NARROW_FLOATS else values


def _reduce_distinct(
    kind: str, x: Entries, kept: tuple[int, ...], terms: int
) -> tuple[Vector, Vector]:
    values = x.values
    if kind == "any":
        return fold("max", x.with_values(values != 0), kept, terms=values.size + 1)
    if kind != "sum":
        return fold(kind, x, kept, terms)
    if values.dtype.kind in "bi":
        return fold("add", x.with_values(values.astype(np.int64, copy=False)), kept)
    sums, occupied = by_parts(lambda v: _sum_distinct(x.with_values(v), kept), _widened(values))
    with np.errstate(over="ignore"):
        return sums.astype(values.dtype, copy=False), occupied


def _sum_floats(x: Entries, kept: tuple[int, ...]) -> tuple[Vector, Vector, bool]:
    """The sums, the standing of each, and whether any is in doubt."""
    outputs = x.outputs(kept)
    sums, standings = np.empty(outputs, x.values.dtype), np.empty(outputs, np.uint8)
    return sums, standings, _native.sparse_sum_floats(x.values, x.axes(kept), sums, standings)


def _sum_distinct(x: Entries, kept: tuple[int, ...]) -> tuple[Vector, Vector]:
    sums, standings, _ = _sum_floats(x, kept)
    if sums.dtype == np.float64 and not np.isfinite(sums).all():
        # A partial sum may have overflowed although the whole does not.
        with np.errstate(all="ignore"):
            scaled = _sum_floats(x.with_values(x.values / _HEADROOM), kept)[0]
            sums = np.where(np.isfinite(sums), sums, scaled * _HEADROOM)
    return sums, standings


def _sum_unmerged(x: Entries, kept: tuple[int, ...]) -> tuple[Vector, Vector]:
    """Sum first, then merge and redo the outputs that duplicates could have changed."""
    sums, standings, any_in_doubt = _sum_floats(x, kept)
    if any_in_doubt and not (np.isfinite(sums).all() and x.is_canonical()):
        in_doubt = standings == _native.SPARSE_IN_DOUBT
        theirs = x.take(np.flatnonzero(in_doubt[x.onto(kept).offsets()]))
        np.copyto(sums, _sum_distinct(merge(theirs).entries, kept)[0], where=in_doubt)
    return sums, standings


def gradient(kind: str, x: Entries, kept: tuple[int, ...], cotangent: Vector | Entries) -> Vector:
    """The gradient's value for each entry of x. The cotangent has the kept axes only.

    The gradient is a sparse array too, whose duplicates add up: so all but the first hold zero.
    """
    merged = merge(x)
    placed = merged.entries.onto(kept)
    if isinstance(cotangent, Entries):
        values = _look_up(cotangent, placed)
    elif kept:
        values = cotangent[placed.indices]
    else:
        values = np.full(placed.values.size, cotangent)
    if kind != "sum":
        with np.errstate(all="ignore"):
            values = _share_among_ties(kind, placed, _terms(x, kept), values)
    if merged.firsts is None:
        return values
    spread = np.zeros(x.values.size, values.dtype)
    spread[merged.firsts] = values
    return spread


def _look_up(table: Entries, wanted: Entries) -> Vector:
    """The table's dense values at the wanted positions."""
    table = merge(table).entries.expanded()
    indices = tuple(map(np.concatenate, zip(table.indices, wanted.indices, strict=True)))
    values = np.concatenate([table.values, np.zeros(wanted.values.size, table.values.dtype)])
    outputs = _numbered(Entries(table.shape, indices, values))
    labels = outputs.indices[0]
    dense = np.zeros(outputs.shape, values.dtype)
    dense[labels[: table.values.size]] = table.values
    return dense[labels[table.values.size :]]


def _numbered(placed: Entries) -> Entries:
    """The values along one axis, of modest size, that numbers their positions."""
    every_axis = tuple(range(len(placed.shape)))
    if _has_few_outputs(placed, every_axis):
        return Entries((math.prod(placed.shape),), (placed.offsets(),), placed.values)
    labels, firsts = placed.labels(ascending=False)
    return Entries((firsts.size,), (labels,), placed.values)


def _share_among_ties(kind: str, placed: Entries, terms: int, incoming: Vector) -> Vector:
    """Equal shares for all that reach the extreme, absent zeros included, as in the dense case."""
    outputs = _numbered(placed)
    labels = outputs.indices[0]
    extremes, stored = fold(kind, outputs, (0,), terms)
    winners = np.flatnonzero(placed.values == extremes[labels])
    ties = np.bincount(labels[winners], minlength=extremes.size)
    ties = ties + np.where(extremes == 0, float(min(terms, 2**1000)) - stored, 0)
    result = np.zeros(labels.size, incoming.dtype)
    result[winners] = incoming[winners].astype(np.float64) / ties[labels[winners]]
    unordered = extremes != extremes
    if unordered.any():
        result[unordered[labels]] = np.nan
    return result


def result_shape(shape: Sequence[int], axes: Collection[int], keepdim: bool) -> tuple[int, ...]:
    if keepdim:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def kept_axes(rank: int, axes: Collection[int]) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if axis not in axes)


def reduce(
    kind: str, x: Entries, axes: Collection[int], keepdim: bool, dense_output: bool
) -> Vector | Entries:
    """A reduction as users get it: dense if they ask for that, or if no axis is left."""
    shape = result_shape(x.shape, axes, keepdim)
    kept = kept_axes(len(x.shape), axes)
    reduced = _reduce(kind, x, kept)
    if dense_output or not shape:
        return reduced.dense().reshape(shape)
    result = reduced.sparse()
    if not keepdim:
        return result
    indices = dict(zip(kept, result.indices, strict=True))
    padded = (indices.get(axis, np.zeros(result.values.size, int)) for axis in range(len(shape)))
    return Entries(shape, tuple(padded), result.values)


Axes = int | Sequence[int] | None


def checked_axes(kind: str, axis: Axes, shape: tuple[int, ...]) -> list[int]:
    """The axes to reduce, counted from 0, in ascending order."""
    op, rank = f"sparse_{kind}", len(shape)
    given = range(rank) if axis is None else axis if isinstance(axis, (tuple, list)) else [axis]
    axes: list[int] = []
    for item in given:
        if isinstance(item, bool) or not hasattr(item, "__index__"):
            expected = "None, an integer or a tuple of integers"
            raise TypeError(wrong(op, "axis", f"is {axis!r}", expected))
        number = operator.index(item)
        if not -rank <= number < rank:
            expected = f"{-rank} to {rank - 1}" if rank else "None"
            raise ValueError(wrong(op, "axis", f"is {axis}", f"{expected}, as x has shape {shape}"))
        if number % rank in axes:
            raise ValueError(wrong(op, "axis", f"is {axis}", "each axis at most once"))
        if kind in ("max", "min") and shape[number] == 0:
            found = f"has shape {shape}, so axis {number} is empty"
            raise ValueError(wrong(op, "x", found, "at least one element to compare"))
        axes.append(number % rank)
    return sorted(axes)
