"""Judges whole arrays: the worst entry of each kind of fault, and a profile for the plot."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.dtypes import Array
from opcheck.conformance.pointwise.function import Function
from opcheck.conformance.pointwise.thresholds import overflows
from opcheck.conformance.pointwise.ulps import Ruler, Share, Ulps
from opcheck.conformance.spec import Bound, Case, Judge, Measure

_PROFILE_POINTS = 24
_NEAR_OVERFLOW = 1024  # Further from where the result overflows, an infinity has another cause.


@dataclass(frozen=True)
class _Entry:
    place: int
    """Its flat index in the array that is judged."""
    shares: tuple[Share, ...]
    got: float


def _wide(array: Array) -> Array:
    return np.asarray(array).astype(np.float64)


def _entries(case: Case, weights: Array | None, result: Array) -> list[_Entry]:
    """One for each distinct input, weight and result: long arrays repeat a few values."""
    columns = np.broadcast_arrays(
        *map(_wide, case.arrays), 1.0 if weights is None else _wide(weights)
    )
    rows = np.stack([column.ravel() for column in columns], axis=-1)
    got = _wide(result).ravel()
    if result.size != len(rows):
        owners = np.broadcast_to(
            np.arange(got.size).reshape(result.shape), columns[0].shape
        ).ravel()
        return [
            _Entry(place, tuple(map(_share, rows[owners == place].tolist())), value)
            for place, value in enumerate(got.tolist())
        ]
    table = np.column_stack([rows, got])
    as_bytes = table.view(f"V{table.shape[1] * table.itemsize}")
    places = np.sort(np.unique(as_bytes, return_index=True)[1]).tolist()
    return [_Entry(place, (_share(rows[place].tolist()),), float(got[place])) for place in places]


def _share(row: Sequence[float]) -> Share:
    return Share(tuple(row[:-1]), row[-1])


@dataclass(frozen=True)
class Judges:
    """The `reference` of an elementwise spec, and that of its gradient."""

    function: Function
    ulps: Ulps
    arguments: tuple[str, ...]

    def forward(self, case: Case) -> Judge:
        return lambda output: self._measures(case, None, None, output)

    def gradient(self, case: Case, weights: tuple[Any, ...]) -> Judge:
        def judge(*gradients: Array) -> Iterator[Measure]:
            for axis, gradient in enumerate(gradients):
                yield from self._measures(case, axis, weights[0], gradient)

        return judge

    def _measures(
        self, case: Case, axis: int | None, weights: Array | None, result: Array
    ) -> Iterator[Measure]:
        entries = _entries(case, weights, result) if result.size else []
        for bounds in ("standard", "tight") if entries else ():
            ruler = Ruler(self.function, self.ulps, result.dtype.name, bounds, axis)
            errors = [ruler.error(entry.shares, entry.got) for entry in entries]
            profile = _profile(entries, errors) if len(case.arrays) == 1 else ()
            for error, entry in _worst_of_each_kind(ruler, entries, errors):
                yield replace(self._measure(ruler, entry, error, result.shape), profile=profile)
                profile = ()
            wrong_zeros = (e for e in entries if ruler.has_wrong_zero(e.shares, e.got))
            if zero := next(wrong_zeros, None):
                measure = self._measure(ruler, zero, math.inf, result.shape)
                yield replace(measure, what="sign of zero", exact=-zero.got)

    def _measure(self, ruler: Ruler, entry: _Entry, error: float, shape: Sequence[int]) -> Measure:
        # The two settings count in different units, so each measure is for one of them alone.
        bound = ruler.bound(len(entry.shares))
        is_tight = ruler.bounds == "tight"
        what = "output" if ruler.axis is None else f"gradient of {self.arguments[ruler.axis]}"
        at: dict[str, complex] = {}
        if len(entry.shares) == 1:
            at = dict(zip(self.arguments, entry.shares[0].xs, strict=True))
            if ruler.axis is not None:
                at["cotangent"] = entry.shares[0].weight
        return Measure(
            what + _place(ruler, entry) if error > bound else what,
            error,
            Bound(math.inf, bound) if is_tight else Bound(bound, math.inf),
            index=tuple(map(int, np.unravel_index(entry.place, shape))),
            got=entry.got,
            exact=ruler.exact(entry.shares),
            at=at,
            note=self._note(ruler, entry) if error > bound and at else "",
        )

    def _note(self, ruler: Ruler, entry: _Entry) -> str:
        xs = entry.shares[0].xs
        truth = ruler.truth(xs)
        if truth.demand == "not finite":
            return "This is a pole: either infinity is right, and so is NaN."
        if not truth.is_finite:
            is_outside = not self.function.contains(xs) and not any(map(math.isnan, xs))
            return "The input is outside the domain." if is_outside else ""
        if float(truth.high - truth.low) > 2.0**-40 * max(abs(float(truth.high)), 1):
            return f"Any slope from {float(truth.low):g} to {float(truth.high):g} is right here."
        if len(xs) == 1 and ruler.axis is None and not math.isfinite(entry.got):
            ends = overflows(self.function, ruler.dtype)
            ahead = [x for x in ends if 1 <= x / (xs[0] or math.nan) <= _NEAR_OVERFLOW]
            if ahead:
                last = min(ahead, key=abs)
                return f"The exact result is finite up to {self.arguments[0]} = {last:.7g}."
        return ""


def _place(ruler: Ruler, entry: _Entry) -> str:
    """A fault at a single special input has a cause of its own, which another must not hide."""
    if len(entry.shares) != 1 or not ruler.truth(entry.shares[0].xs).is_finite:
        return ""
    xs = entry.shares[0].xs
    return " at infinity" if any(map(math.isinf, xs)) else " at zero" if 0 in xs else ""


def _worst_of_each_kind(
    ruler: Ruler, entries: Sequence[_Entry], errors: Sequence[float]
) -> list[tuple[float, _Entry]]:
    worst: dict[object, tuple[float, _Entry]] = {}
    for error, entry in zip(errors, entries, strict=True):
        kind: object = None
        if error > ruler.bound(len(entry.shares)):
            kind = "exact is not finite"
            if math.isfinite(ruler.exact(entry.shares)):
                kind = (_place(ruler, entry), math.isnan(entry.got), math.isinf(entry.got))
        if kind not in worst or error > worst[kind][0]:
            worst[kind] = (error, entry)
    return list(worst.values())


def _profile(entries: Sequence[_Entry], errors: Sequence[float]) -> tuple[tuple[float, float], ...]:
    """The worst point of each run of neighbouring inputs."""
    points = ((entry.shares[0].xs[0], error) for entry, error in zip(entries, errors, strict=True))
    ordered = sorted(point for point in points if math.isfinite(point[0]))
    length = max(math.ceil(len(ordered) / _PROFILE_POINTS), 1)
    runs = (ordered[start : start + length] for start in range(0, len(ordered), length))
    return tuple(max(run, key=lambda point: point[1]) for run in runs)
