"""How two results of one call differ: in bits, and in their distance from the exact value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.ulps.meter import Term
from opcheck.conformance.bounds.wide import difference, narrow
from opcheck.conformance.engine.references import References
from opcheck.conformance.model import (
    Case,
    Measure,
    NumberChange,
    Reference,
    Spec,
    Undecided,
    is_inexact,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.literals import show
from opcheck.conformance.model.arrays.sparse import Value, dense_form
from opcheck.conformance.specs.elementwise.builder import ElementwiseSpec
from opcheck.conformance.workers.parcel import Parcel

_SUMMED = ("results", "differing", "non_finite", "nearer", "further", "gained", "lost")
_GREATEST = ("most_ulps", "most_relative", "error_before", "error_after", "unsteady")
_MOST_DENSE = 1 << 24  # Entries of a sparse result that are still compared as a dense array.


def added(first: NumberChange, second: NumberChange) -> NumberChange:
    """The example is that of the larger gap."""
    fields: dict[str, Any] = {key: getattr(first, key) + getattr(second, key) for key in _SUMMED}
    for key in _GREATEST:
        known = [x for x in (getattr(first, key), getattr(second, key)) if x is not None]
        fields[key] = max(known, default=None)
    is_larger = second.differing and (not first.differing or second.most_ulps > first.most_ulps)
    return replace(first, **fields, example=second.example if is_larger else first.example)


def gaps(empty: NumberChange, old: Sequence[Value], new: Sequence[Value]) -> NumberChange:
    total = empty
    for before, after in (_flat(*pair) for pair in zip(old, new, strict=True)):
        places = _differing(before, after)
        one = replace(empty, results=before.size, differing=places.size)
        total = added(total, _measured(one, before, after, places) if places.size else one)
    return total


def _flat(old: Value, new: Value) -> tuple[Array, Array]:
    """Sparse results are compared by what they mean, however they are stored."""
    if (
        math.prod(old.shape) <= _MOST_DENSE
        or isinstance(old, np.ndarray)
        or isinstance(new, np.ndarray)
    ):
        return np.ravel(dense_form(old)), np.ravel(dense_form(new))
    merged = old.merged(), new.merged()
    places = np.union1d(*(one.places() for one in merged))
    arrays = np.zeros((2, places.size), old.dtype)
    for array, one in zip(arrays, merged, strict=True):
        array[np.searchsorted(places, one.places())] = one.values
    return arrays[0], arrays[1]


def _parts(array: Array) -> Array:
    """A row for each entry, with two columns if it is complex."""
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    return np.ascontiguousarray(array)[:, None]


def _bits(parts: Array) -> Array:
    return parts.view(f"i{parts.itemsize}")


def _differing(old: Array, new: Array) -> Array:
    """The sign of zero counts. The payload of a NaN does not, since hardware sets it."""
    before, after = _parts(old), _parts(new)
    with np.errstate(invalid="ignore"):
        both_nan = (before != before) & (after != after)
    return np.flatnonzero(((_bits(before) != _bits(after)) & ~both_nan).any(axis=-1))


def _measured(change: NumberChange, old: Array, new: Array, places: Array) -> NumberChange:
    before, after = _parts(old[places]), _parts(new[places])
    with np.errstate(all="ignore"):
        wide = before.astype(np.float64), after.astype(np.float64)
        finite = (np.isfinite(wide[0]) & np.isfinite(wide[1])).all(axis=-1)
        gap = np.where(finite, np.abs(wide[0] - wide[1]).max(axis=-1), 0)
        steps = np.where(finite, _steps(before, after).max(axis=-1), 0)
        sizes = np.abs(_parts(old).astype(np.float64))
        largest = sizes[np.isfinite(sizes)].max(initial=0)
        relative = float(gap.max() / largest) if gap.any() else 0.0
    worst = places[steps.argmax()]
    return replace(
        change,
        most_ulps=float(steps.max()),
        most_relative=relative,
        non_finite=int((~finite).sum()),
        example=f"entry {worst}: {show(narrow(old[worst]))} became {show(narrow(new[worst]))}",
    )


def _steps(before: Array, after: Array) -> Array:
    """How many numbers of the dtype lie from one to the other."""
    if not is_inexact(before.dtype.name):
        steps: Array = np.abs(before.astype(np.longdouble) - after).astype(np.float64)
        return steps
    # Without its sign, a float's bits count the numbers from zero up to it.
    first, second = (_bits(x).astype(np.int64) for x in (before, after))
    mask = np.iinfo(_bits(before).dtype).max
    across = (first & mask).astype(np.float64) + (second & mask)
    return np.where((first < 0) == (second < 0), np.abs((first & mask) - (second & mask)), across)


def against_exact(
    change: NumberChange,
    packed: Parcel,
    case: Case,
    cotangents: tuple[Any, ...],
    bounds: str,
    old: Sequence[Value],
    new: Sequence[Value],
) -> NumberChange:
    """Runs in the judge's worker."""
    spec: Spec = packed.load()
    case = spec.filled(case)
    with np.errstate(all="ignore"):
        references = References(spec, case, {change.check: cotangents})
        try:
            reference = references.of(change.check)
        except Undecided:
            return change
        assert reference is not None
        if isinstance(spec, ElementwiseSpec):
            moves = _elementwise_moves(spec, change.check, case, cotangents, old, new)
        else:
            moves = _moves(reference, old, new)
        signs = np.concatenate([np.zeros(0), *moves])
        before, after = (
            _worst(references.measure(change.check, x) or (), bounds) for x in (old, new)
        )
    nearer, further = int((signs < 0).sum()), int((signs > 0).sum())
    return replace(change, nearer=nearer, further=further, error_before=before, error_after=after)


def _worst(measures: Sequence[Measure], bounds: str) -> float | None:
    errors = (float(m.error) for m in measures if math.isfinite(getattr(m.bound, bounds)))
    return max((math.inf if math.isnan(error) else error for error in errors), default=None)


def _moves(reference: Reference, old: Sequence[Any], new: Sequence[Any]) -> Iterator[Array]:
    """Below zero for each differing entry that came nearer. A residual says nothing of entries."""
    if callable(reference):
        return
    for expected, *pair in zip(reference, old, new, strict=True):
        before, after = _flat(*pair)
        if expected.entries is not None:
            before, after = (np.ravel(x[expected.entries]) for x in (before, after))
        places = _differing(before, after)
        exact = np.ravel(expected.exact)[places]
        yield difference(after[places], exact) - difference(before[places], exact)


def _elementwise_moves(
    spec: ElementwiseSpec,
    check: str,
    case: Case,
    cotangents: tuple[Any, ...],
    old: Sequence[Any],
    new: Sequence[Any],
) -> Iterator[Array]:
    factor = cotangents[0] if check == "grad" else 1.0
    columns = np.broadcast_arrays(
        *(np.asarray(x).astype(np.float64) for x in (*case.arrays, factor))
    )
    for axis, pair in enumerate(zip(old, new, strict=True)):
        before, after = _flat(*pair)
        if before.size != columns[0].size:
            continue  # The gradient of a broadcast argument sums over several inputs.
        meter = replace(
            spec.meter(check, before.dtype.name, "tight"), axis=axis if check == "grad" else None
        )
        places = _differing(before, after)
        table = np.stack(
            [np.ravel(x)[places].astype(np.float64) for x in (*columns, before, after)], 1
        )
        # Long arrays repeat a few values.
        rows, repeats = np.unique(table.view(np.int64), axis=0, return_counts=True)
        moves = []
        for *xs, weight, was, now in rows.view(np.float64).tolist():
            terms = [Term(tuple(xs), weight)]
            moves.append(meter.error(terms, now) - meter.error(terms, was))
        yield np.repeat(moves, repeats)
