"""Judges whole arrays: the worst entry of each kind of fault, and a profile for the plot."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.compare import extent_of
from opcheck.conformance.bounds.contracts import for_ulps
from opcheck.conformance.bounds.ulps.function import Function
from opcheck.conformance.bounds.ulps.meter import Term, UlpMeter, Ulps
from opcheck.conformance.bounds.ulps.thresholds import overflows
from opcheck.conformance.model import Bound, Case, Dtype, Extent, Judge, Measure, Notice
from opcheck.conformance.model.arrays.entries import Array

_LOSES_DIGITS = "it passes, but like the usual formula it loses digits, or gives NaN"
_PROFILE_POINTS = 24
_NEAR_OVERFLOW = 1024  # Further from where the result overflows, an infinity has another cause.


@dataclass(frozen=True)
class _Entry:
    place: int
    """Its flat index in the array that is judged."""
    shares: tuple[Term, ...]
    got: float


def _wide(array: Array) -> Array:
    return np.asarray(array).astype(np.float64)


def _entries(case: Case, weights: Array | None, result: Array) -> tuple[list[_Entry], Array]:
    """One for each distinct input, weight and result: long arrays repeat a few values.

    With them comes, for each entry of the result, the `place` of the one that stands for it.
    """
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
        ], np.arange(got.size)
    table = np.column_stack([rows, got])
    as_bytes = table.view(f"V{table.shape[1] * table.itemsize}")
    _, firsts, groups = np.unique(as_bytes, return_index=True, return_inverse=True)
    entries = [
        _Entry(place, (_share(rows[place].tolist()),), float(got[place]))
        for place in np.sort(firsts).tolist()
    ]
    return entries, firsts[groups]


def _share(row: Sequence[float]) -> Term:
    return Term(tuple(row[:-1]), row[-1])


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
        if not result.size:
            return
        entries, stand_ins = _entries(case, weights, result)

        def extents(bounds: str, wrong: Sequence[_Entry]) -> dict[str, Extent]:
            places = [entry.place for entry in wrong]
            extent = places and extent_of(np.isin(stand_ins, places).reshape(result.shape))
            return {bounds: extent} if extent else {}

        for bounds in ("standard", "tight"):
            meter = UlpMeter(self.function, self.ulps, result.dtype.name, bounds, axis)
            errors = [
                for_ulps(meter, e.shares, e.got, meter.error(e.shares, e.got)) for e in entries
            ]
            profile = _profile(entries, errors) if len(case.arrays) == 1 else ()
            notice = _tail_notice(meter, entries, errors)
            for error, entry, wrong in _worst_of_each_kind(meter, entries, errors):
                measure = self._measure(meter, entry, error, result.shape)
                yield replace(
                    measure, profile=profile, extents=extents(bounds, wrong), notice=notice
                )
                profile = ()
            if zeros := [e for e in entries if meter.has_wrong_zero(e.shares, e.got)]:
                measure = self._measure(meter, zeros[0], math.inf, result.shape)
                yield replace(
                    measure,
                    what="sign of zero",
                    exact=-zeros[0].got,
                    extents=extents(bounds, zeros),
                )

    def _measure(
        self, meter: UlpMeter, entry: _Entry, error: float, shape: Sequence[int]
    ) -> Measure:
        # The two settings count in different units, so each measure is for one of them alone.
        bound = meter.bound(len(entry.shares))
        is_tight = meter.bounds == "tight"
        what = "output" if meter.axis is None else f"gradient of {self.arguments[meter.axis]}"
        at: dict[str, complex] = {}
        if len(entry.shares) == 1:
            at = dict(zip(self.arguments, entry.shares[0].xs, strict=True))
            if meter.axis is not None:
                at["cotangent"] = entry.shares[0].weight
        return Measure(
            what + _place(meter, entry) if error > bound else what,
            error,
            Bound(math.inf, bound) if is_tight else Bound(bound, math.inf),
            index=tuple(map(int, np.unravel_index(entry.place, shape))),
            got=entry.got,
            exact=meter.exact(entry.shares),
            at=at,
            note=self._note(meter, entry) if error > bound and at else "",
        )

    def _note(self, meter: UlpMeter, entry: _Entry) -> str:
        xs = entry.shares[0].xs
        exact_value = meter.exact_value(xs)
        if exact_value.demand == "not finite":
            return "This is a pole: either infinity is right, and so is NaN."
        if not exact_value.is_finite:
            is_outside = not self.function.contains(xs) and not any(map(math.isnan, xs))
            return "The input is outside the domain." if is_outside else ""
        if float(exact_value.high - exact_value.low) > 2.0**-40 * max(
            abs(float(exact_value.high)), 1
        ):
            return "Any slope from {:g} to {:g} is right here.".format(
                *map(float, (exact_value.low, exact_value.high))
            )
        if len(xs) == 1 and meter.axis is None and not math.isfinite(entry.got):
            ends = overflows(self.function, meter.dtype)
            ahead = [x for x in ends if 1 <= x / (xs[0] or math.nan) <= _NEAR_OVERFLOW]
            if ahead:
                last = min(ahead, key=abs)
                return f"The exact result is finite up to {self.arguments[0]} = {last:.7g}."
        return ""


def _tail_notice(
    meter: UlpMeter, entries: Sequence[_Entry], errors: Sequence[float]
) -> Notice | None:
    """Where a gated function passes only since its usual formula does no better."""
    if not meter.function.gated or meter.bounds != "standard" or meter.axis is not None:
        return None
    strict = replace(meter, bounds="tight")
    tiny, bound = Dtype.of(meter.dtype).tiny, meter.bound()
    xs = [
        x
        for entry, error in zip(entries, errors, strict=True)
        if (x := entry.shares[0].xs[0]) < -1 and error <= bound
        if math.isinf(x) or abs(meter.exact(entry.shares)) >= tiny
        if strict.error(entry.shares, entry.got) > 8 * bound
    ]
    return Notice(_LOSES_DIGITS, min(xs), max(xs)) if xs else None


def _place(meter: UlpMeter, entry: _Entry) -> str:
    """A fault at a single special input has a cause of its own, which another must not hide."""
    if len(entry.shares) != 1 or not meter.exact_value(entry.shares[0].xs).is_finite:
        return ""
    xs = entry.shares[0].xs
    return " at infinity" if any(map(math.isinf, xs)) else " at zero" if 0 in xs else ""


def _worst_of_each_kind(
    meter: UlpMeter, entries: Sequence[_Entry], errors: Sequence[float]
) -> list[tuple[float, _Entry, list[_Entry]]]:
    """Each with all the entries that are wrong in that way."""
    worst: dict[object, tuple[float, _Entry]] = {}
    wrong: dict[object, list[_Entry]] = {}
    for error, entry in zip(errors, entries, strict=True):
        kind: object = None
        if error > meter.bound(len(entry.shares)):
            kind = "exact is not finite"
            if math.isfinite(meter.exact(entry.shares)):
                kind = (_place(meter, entry), math.isnan(entry.got), math.isinf(entry.got))
            wrong.setdefault(kind, []).append(entry)
        if kind not in worst or error > worst[kind][0]:
            worst[kind] = (error, entry)
    return [(*pair, wrong.get(kind, [])) for kind, pair in worst.items()]


def _profile(entries: Sequence[_Entry], errors: Sequence[float]) -> tuple[tuple[float, float], ...]:
    """The worst point of each run of neighbouring inputs."""
    points = ((entry.shares[0].xs[0], error) for entry, error in zip(entries, errors, strict=True))
    ordered = sorted(point for point in points if math.isfinite(point[0]))
    length = max(math.ceil(len(ordered) / _PROFILE_POINTS), 1)
    runs = (ordered[start : start + length] for start in range(0, len(ordered), length))
    return tuple(max(run, key=lambda point: point[1]) for run in runs)
