"""Compares results with a reference, entry by entry where it is data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.bounds.wide import difference, magnitudes, narrow
from opcheck.conformance.model import (
    BOUNDS,
    Bound,
    Dtype,
    Expected,
    Extent,
    Measure,
    Reference,
    is_inexact,
)
from opcheck.conformance.model.arrays.entries import Array


def measure(
    reference: Reference,
    values: Sequence[Any],
    further: Callable[[Expected], ArrayLike] = lambda _: 0.0,
) -> list[Measure]:
    """The errors of a call's outputs, or of its gradients."""
    if callable(reference):
        return list(reference(*values))
    return [
        m
        for one, got in zip(reference, values, strict=True)
        for m in compare(one, got, further(one))
    ]


def extent_of(wrong: Array) -> Extent | None:
    """From a mask of the wrong entries."""
    places = np.argwhere(wrong)
    if not len(places):
        return None
    first, last = (tuple(map(int, end(places, axis=0))) for end in (np.min, np.max))
    return Extent(wrong=len(places), judged=wrong.size, shape=wrong.shape, first=first, last=last)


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


def compare(expected: Expected, whole: Array, further: ArrayLike = 0.0) -> list[Measure]:
    what, wide = expected.what, np.asarray(expected.exact)
    got = whole if expected.entries is None else whole.ravel()[expected.entries]
    if wide.shape != got.shape:
        raise ValueError(f"the exact {what} has shape {wide.shape}, where {got.shape} is declared")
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
        return Extent(wrong=wrong.size, judged=got.size, shape=whole.shape, first=first, last=last)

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


def _errors(
    expected: Expected, got: Array, further: ArrayLike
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
    more, allowed = np.nan_to_num(flat(further), posinf=0) if np.any(further) else 0.0, None
    if expected.scale is None:
        allowed = flat(expected.standard) + more
        errors, bounds = (
            np.where(gaps > 0, gaps / allowed, 0.0),
            [np.broadcast_to(1.0, gaps.shape)] * 2,
        )
        is_free = np.isinf(allowed)
    else:
        finfo = Dtype.of(got.dtype.name)
        sizes = np.fmax(flat(expected.scale), finfo.tiny)
        errors = gaps / sizes / finfo.eps
        bounds = [
            flat(bound) + more / sizes / finfo.eps for bound in (expected.standard, expected.tight)
        ]
        # Beside a NaN in the input a bound is NaN too, and only agreement counts.
        bounds, is_free = [np.where(np.isfinite(bound), bound, 0.0) for bound in bounds], np.False_
    if special.any() or is_lost.any():
        agree = special & ((values == rounded) | (np.isnan(values) & np.isnan(rounded)))
        if expected.lenient is not None:
            agree |= np.ravel(expected.lenient) & is_lost
        errors = np.where(
            agree | (is_free & ~is_lost), 0.0, np.where(np.isnan(errors), np.inf, errors)
        )
    return errors, bounds, allowed, special


def approximation(expected: Expected, inputs: Sequence[Array], share: float) -> Array:
    """What `--allow approximate` adds: a share of the sizes of the result and of the inputs.

    An input of another shape than the result counts with its root mean square.
    """
    size = magnitudes(np.asarray(expected.exact))
    for array in (
        x for x in inputs if isinstance(x, np.ndarray) and x.size and is_inexact(x.dtype.name)
    ):
        own = np.nan_to_num(magnitudes(array), posinf=0)
        size = size + (own if own.shape == size.shape else np.sqrt(np.mean(own * own)))
    return np.asarray(share * size)
