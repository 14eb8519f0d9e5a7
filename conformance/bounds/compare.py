"""Compares results with a reference, entry by entry where it is data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.bounds.contracts import for_entries, with_overflows
from opcheck.conformance.bounds.wide import difference, magnitudes, narrow
from opcheck.conformance.model import (
    BOUNDS,
    FLOATS,
    Bound,
    Dtype,
    Expected,
    Extent,
    Measure,
    Notice,
    Reference,
    is_inexact,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.grid import grid_of

_BLOCK = 2**15  # Entries, which stay in the cache between two steps.
TWICE = "The index occurs twice."
_UNDERFLOW = Notice("it loses more to underflow than its formula, which tight bounds would fail")


def measure(reference: Reference, values: Sequence[Any]) -> list[Measure]:
    """The errors of a call's outputs, or of its gradients."""
    if callable(reference):
        return list(reference(*values))
    return [m for one, got in zip(reference, values, strict=True) for m in compare(one, got)]


def extent_of(wrong: Array) -> Extent | None:
    """From a mask of the wrong entries."""
    places = np.argwhere(wrong)
    if not len(places):
        return None
    first, last = (tuple(map(int, end(places, axis=0))) for end in (np.min, np.max))
    found = Extent(wrong=len(places), judged=wrong.size, shape=wrong.shape, first=first, last=last)
    return replace(found, grid=grid_of(tuple(places.T), wrong.shape))


def measure_entries(
    what: str,
    got: Array,
    exact: ArrayLike,
    *,
    scale: ArrayLike,
    standard: ArrayLike,
    tight: ArrayLike,
) -> list[Measure]:
    """The worst entries of |got - exact| / (eps · |scale|), where eps is that of `got`.

    `scale` and the two bounds broadcast to the shape of `got`, and the scale is floored at the
    smallest normal number. Where the exact value is NaN or overflows, the result must agree.
    """
    return compare(Expected(what, exact, scale=scale, standard=standard, tight=tight), got)


def compare(expected: Expected, whole: Array) -> list[Measure]:
    what, wide = expected.what, np.asarray(expected.exact)
    got = whole if expected.entries is None else whole.ravel()[np.asarray(expected.entries, int)]
    if wide.shape != got.shape:
        raise ValueError(f"the exact {what} has shape {wide.shape}, where {got.shape} is declared")
    further = for_entries(wide, got.dtype.name)
    if further is not None:
        expected = replace(expected, exact=with_overflows(wide, got))
    if expected.rivals is not None:
        expected = replace(expected, exact=_nearest(expected, got))
    if expected.low is not None:
        with np.errstate(invalid="ignore"):
            own = got.astype(wide.dtype)
            is_between = (expected.low <= own) & (own <= expected.high)
        expected = replace(expected, exact=np.where(is_between, own, expected.exact))
    passing = _passing(expected, got) if further is None else None
    measures = [passing] if passing else _singly(expected, whole, got, further)
    if expected.scale is None and expected.tight is not expected.standard:
        measures = [_with_notice(m) for m in measures]
    if expected.low is not None:
        measures = [_with_candidates(expected, m) for m in measures]
    if expected.distinct_along is not None:
        measures += _twice(expected, got, expected.distinct_along)
    if expected.joint and measures and all(m.error <= m.bound.standard for m in measures):
        measures += _jointly(expected, got, further, measures[0])
    return measures


def repeated(indices: Array, axis: int) -> Array:
    """A mask of those that have come before along the axis."""
    order = np.argsort(indices, axis, kind="stable")
    is_same = np.diff(np.take_along_axis(indices, order, axis), axis=axis, prepend=-1) == 0
    return np.take_along_axis(is_same, np.argsort(order, axis), axis)


def _twice(expected: Expected, got: Array, axis: int) -> list[Measure]:
    if not (extent := extent_of(wrong := repeated(got, axis))):
        return []
    place, extents = tuple(map(int, np.argwhere(wrong)[0])), dict.fromkeys(map(str, BOUNDS), extent)
    return [
        Measure(
            expected.what,
            np.inf,
            Bound(1, 1),
            index=place,
            got=int(got[place]),
            note=TWICE,
            extents=extents,
        )
    ]


def _with_candidates(expected: Expected, m: Measure) -> Measure:
    low, high = (narrow(np.asarray(end)[m.index]) for end in (expected.low, expected.high))
    is_told = m.error > 1 and low.real < high.real
    return replace(m, note=f"Rounding could give {low:g} to {high:g}.") if is_told else m


def has_other_scales(reference: Reference | None, values: Sequence[Any] | None) -> bool:
    """Whether the reference is for other scales than those among these outputs."""
    if not isinstance(reference, Sequence) or values is None:
        return False
    pairs = ((one.exact, x) for one, x in zip(reference, values, strict=True) if one.leads)
    return any(not np.array_equal(x.astype(y.dtype), y, equal_nan=True) for y, x in pairs)


def _with_notice(m: Measure) -> Measure:
    return replace(m, notice=_UNDERFLOW) if m.bound.tight < m.error <= m.bound.standard else m


def _nearest(expected: Expected, got: Array) -> Array:
    """The exact entries; but for a rival, where only that one makes the entry pass."""
    exact = np.asarray(expected.exact)

    def is_near(values: Array) -> Array:
        if not is_inexact(got.dtype.name):
            return np.asarray(got == values)
        return np.asarray(
            difference(got.ravel(), values.ravel()).reshape(got.shape) <= expected.standard
        )

    with np.errstate(all="ignore"):
        for rival in () if is_near(exact).all() else expected.rivals:
            exact = np.where(is_near(np.asarray(rival)) & ~is_near(exact), rival, exact)
    return exact


def _jointly(
    expected: Expected, got: Array, further: Array | None, worst: Measure
) -> list[Measure]:
    assert expected.joint is not None
    exact = np.asarray(expected.exact)
    with np.errstate(all="ignore"):
        errors = (got.astype(exact.dtype) - exact).ravel()
        if further is not None:
            errors *= np.nan_to_num(1 - further.ravel() / np.abs(errors)).clip(0, 1)
        share, sentence = expected.joint.excess(errors.view(np.float64))
    if share <= 1:
        return []
    return [replace(worst, error=share, bound=Bound(1.0, 1.0), allowed=None, note=sentence)]


def _singly(expected: Expected, whole: Array, got: Array, further: Array | None) -> list[Measure]:
    what, wide = expected.what, np.asarray(expected.exact)
    values, wide = got.ravel(), wide.ravel()
    with np.errstate(all="ignore"):
        errors, bounds, allowed, special = _errors(expected, got, further)
        is_lost = ~np.isfinite(values)
        shares = [np.where(errors > 0, errors / bound, 0.0) for bound in bounds]
    # One entry of each kind, so that a lost NaN or an overflow hides no plain inaccuracy.
    kinds = [np.flatnonzero(kind) for kind in (~special & ~is_lost, ~special & is_lost, special)]

    def place(positions: Any) -> tuple[Any, ...]:
        flat = positions if expected.entries is None else np.ravel(expected.entries)[positions]
        return np.unravel_index(flat, whole.shape) if whole.ndim else ()

    def extent(wrong: Array) -> Extent:
        axes = place(wrong)
        first, last = (tuple(int(end(axis)) for axis in axes) for end in (np.min, np.max))
        found = Extent(wrong=wrong.size, judged=got.size, shape=whole.shape, first=first, last=last)
        return replace(found, grid=grid_of(axes, whole.shape))

    if allowed is not None and np.isinf(allowed).all() and not errors.any():
        bounds = [np.broadcast_to(np.inf, errors.shape)] * 2  # Nothing was held to anything.
    measures = []
    for members in (members for members in kinds if members.size):
        failing = {
            name: members[share[members] > 1] for name, share in zip(BOUNDS, shares, strict=True)
        }
        extents = {str(name): extent(wrong) for name, wrong in failing.items() if wrong.size}
        measures += [
            Measure(
                what,
                float(errors[i]),
                Bound(float(bounds[0][i]), float(bounds[1][i])),
                index=tuple(map(int, place(i))),
                got=narrow(values[i]),
                exact=narrow(wide[i]),
                extents=extents,
                allowed=None if allowed is None else float(allowed[i]),
            )
            for i in dict.fromkeys(int(members[share[members].argmax()]) for share in shares)
        ]
    return measures


def _passing(expected: Expected, got: Array) -> Measure | None:
    """What `compare` gives for most results, in a tenth of the time; None for the others."""
    exact, allowed = np.asarray(expected.exact), np.asarray(expected.standard)
    is_plain = expected.scale is None and expected.entries is None and got.dtype.name in FLOATS
    if not is_plain or exact.dtype != np.float64 or allowed.shape != got.shape:
        return None
    if expected.tight is not expected.standard:
        return None
    values, exact, allowed, worst, place = got.ravel(), exact.ravel(), allowed.ravel(), 0.0, 0
    with np.errstate(all="ignore"):
        for block in (slice(start, start + _BLOCK) for start in range(0, got.size, _BLOCK)):
            shares = values[block].astype(np.float64)
            shares -= exact[block]
            shares /= allowed[block]
            i = int(np.abs(shares, out=shares).argmax())  # NaN counts as the greatest.
            if not shares[i] <= 1:
                return None
            if shares[i] > worst:
                worst, place = float(shares[i]), block.start + i
    if not worst:
        return None
    return Measure(
        expected.what,
        worst,
        Bound(1.0, 1.0),
        index=tuple(map(int, np.unravel_index(place, got.shape))),
        got=float(values[place]),
        exact=float(exact[place]),
        allowed=float(allowed[place]),
    )


def _errors(
    expected: Expected, got: Array, further: Array | None
) -> tuple[Array, list[Array], Array | None, Array]:
    """Flat: the errors, their two bounds, what is allowed if they are shares of it, and where the
    exact value has no finite rounding."""

    def flat(entries: ArrayLike) -> Array:
        return np.broadcast_to(magnitudes(np.asarray(entries)), got.shape).ravel()

    values, wide = got.ravel(), np.ravel(expected.exact)
    kind = np.complex128 if got.dtype.kind == "c" else np.float64
    rounded = wide.astype(kind).astype(got.dtype) if is_inexact(got.dtype.name) else wide
    # Integers are compared as they are, since float64 does not hold them all.
    gaps = (
        difference(values, wide)
        if is_inexact(got.dtype.name)
        else (values != wide) * np.fmax(1, np.abs(values.astype(float) - wide))
    )
    special, is_lost = ~np.isfinite(rounded), ~np.isfinite(values)
    more, allowed = 0.0 if further is None else flat(further), None
    if expected.scale is None:
        allowed = flat(expected.standard) + more
        errors, bounds = (
            np.where(gaps > 0, gaps / allowed, 0.0),
            [np.broadcast_to(1.0, gaps.shape)] * 2,
        )
        if expected.tight is not expected.standard:
            bounds[1] = np.nan_to_num((flat(expected.tight) + more) / allowed, nan=1.0)
        is_free = np.isinf(allowed)
    else:
        finfo = Dtype.of(got.dtype.name)
        sizes = np.fmax(flat(expected.scale), finfo.tiny)
        errors = gaps / sizes / finfo.eps
        bounds = [
            flat(bound) + more / sizes / finfo.eps for bound in (expected.standard, expected.tight)
        ]
        # Beside a NaN in the input a bound is NaN too, and only agreement counts.
        bounds, is_free = (
            [np.where(np.isfinite(bound), bound, 0.0) for bound in bounds],
            np.array(False),
        )
    if special.any() or is_lost.any():
        agree = special & ((values == rounded) | (np.isnan(values) & np.isnan(rounded)))
        if expected.lenient is not None:
            agree |= np.ravel(expected.lenient) & is_lost
        errors = np.where(
            agree | (is_free & ~is_lost), 0.0, np.where(np.isnan(errors), np.inf, errors)
        )
    return errors, bounds, allowed, special
