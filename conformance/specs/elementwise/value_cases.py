"""The families that try values. Their cases have one shape, so one static graph serves all."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.bounds.ulps import thresholds
from opcheck.conformance.bounds.ulps.function import Floats, Function
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Family, Level, UsageError
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.elementwise import points

LENGTH = 61  # 32 + 16 + 8 + 4 + 1: whole vectors of each usual width, and a tail.


def _involves_subnormals(function: Function, draw: Draw, xs: Floats) -> bool:
    facts = draw.limits
    if any(0 < abs(x) < facts.tiny for x in xs):
        return True
    # A cotangent may halve a derivative. Far below the least subnormal, 0 is right for everyone.
    axes = [None, *range(len(function.derivatives))]
    sizes = (abs(float(function.exact_value(xs, axis).value)) for axis in axes)
    return any(facts.smallest_subnormal <= 2 * size < 4 * facts.tiny for size in sizes)


def cases_of(
    function: Function,
    draw: Draw,
    values: ArrayLike,
    level: Level = "standard",
    *,
    anywhere: bool = False,
) -> Iterator[Case]:
    """Cases for those of the values, or rows of arguments, that lie in the domain.

    What involves subnormals goes into cases of its own, which a backend may then decline.
    """
    rows = draw.cast(values).reshape(-1, len(function.domains))
    groups: dict[bool, list[int]] = {False: [], True: []}
    for place, xs in enumerate(map(tuple, rows.astype(np.float64).tolist())):
        if anywhere or function.contains(xs):
            groups[_involves_subnormals(function, draw, xs)].append(place)
    for is_subnormal, places in groups.items():
        for start in range(0, len(places), LENGTH):
            chosen = rows[np.resize(places[start : start + LENGTH], LENGTH)]
            arrays = tuple(np.ascontiguousarray(column) for column in chosen.T)
            traits = ("subnormal",) if is_subnormal else ()
            yield Case(arrays, level=level, static=True, traits=traits)


def plain_rows(function: Function, draw: Draw, count: int) -> Array:
    """Up to `count` rows of moderate arguments, at which the function is finite."""
    columns = [points.spread(draw, count, domain, 6) for domain in function.domains]
    shuffled = [column[draw.permutation(len(column))] for column in columns]
    rows = draw.cast(list(zip(*shuffled, strict=False))).astype(np.float64)
    kept = [
        xs
        for xs in map(tuple, rows.tolist())
        if function.exact_value(xs).is_finite and not _involves_subnormals(function, draw, xs)
    ]
    if not kept:
        raise UsageError("`exact` has no finite real value near the middle of `domain`")
    return np.array(kept)


def _specials(draw: Draw) -> Array:
    return np.append(points.both_signs([0, 1, math.inf]), math.nan)


def _outside(draw: Draw, domain: Sequence[float]) -> Array:
    ends = [end for end in domain if math.isfinite(end)]
    beyond = [end + step for end in ends for step in points.both_signs([0.5, 1, 7, 1000])]
    values = np.array([*points.neighbours(ends, draw.dtype, 2), *beyond])
    return values[(values < domain[0]) | (values > domain[1])]


@dataclass(frozen=True)
class Unary:
    function: Function

    def families(self) -> tuple[Family, ...]:
        return (
            self.ordinary,
            self.exponent_range,
            self.special_values,
            self.subnormals,
            self.near_overflow,
            self.near_underflow,
            self.branch_points,
            self.landmarks,
            self.outside_domain,
            self.mixed,
        )

    def _crowds(self, draw: Draw, centres: Sequence[float], level: Level) -> Iterator[Case]:
        crowds = [points.crowd(draw, centre) for centre in centres]
        return cases_of(self.function, draw, np.concatenate([[], *crowds]), level)

    def ordinary(self, draw: Draw) -> Iterator[Case]:
        """Evenly over the range that models use, where the pieces of an approximation lie."""
        stretches: list[tuple[int, float, float, Level]] = [
            (1, 0, 12, "quick"),
            (1, 0, 1, "quick"),
            (2, 0, 10, "standard"),
            (2, 10, 40, "standard"),
            (1, 40, 120, "standard"),
            (1, 120, 800, "standard"),
            (16, 0, 40, "deep"),
        ]
        for cases, start, reach, level in stretches:
            values = points.spread(draw, cases * LENGTH, self.function.domains[0], reach, start)
            yield from cases_of(self.function, draw, values, level)

    def exponent_range(self, draw: Draw) -> Iterator[Case]:
        densities: list[tuple[int, int, Level]] = [
            (4, 9, "quick"),
            (32, 26, "standard"),
            (128, 128, "deep"),
        ]
        for every_within, beyond, level in densities:
            values = points.both_signs(points.binades(draw, every_within, beyond))
            yield from cases_of(self.function, draw, values, level)

    def special_values(self, draw: Draw) -> Iterator[Case]:
        extremes = points.both_signs([draw.limits.tiny, draw.limits.max])
        for values in ([0.0, -0.0], [math.inf, -math.inf], [math.nan, -math.nan], extremes):
            yield from cases_of(self.function, draw, values, "quick", anywhere=True)

    def subnormals(self, draw: Draw) -> Iterator[Case]:
        return cases_of(self.function, draw, points.subnormals(draw), "quick")

    def near_overflow(self, draw: Draw) -> Iterator[Case]:
        """Each side of where the result overflows, and of where a step on the way to it would."""
        yield from self._crowds(draw, thresholds.overflows(self.function, draw.dtype), "quick")
        factors = [0.99, 0.9999, 1.0001, 1.003, 1.01, 1.03, 1.1, 1.5]
        values = points.both_signs(np.outer(points.inner_overflows(draw), factors))
        yield from cases_of(self.function, draw, values)

    def near_underflow(self, draw: Draw) -> Iterator[Case]:
        centres = thresholds.underflows(self.function, draw.dtype)
        with np.errstate(over="ignore"):
            around = np.outer(centres, [0.5, 0.9, 0.97, 0.99, 0.999, 1.001, 1.01, 1.03, 1.1, 2])
        values = np.append(points.neighbours(centres, draw.dtype), around)
        return cases_of(self.function, draw, values)

    def branch_points(self, draw: Draw) -> Iterator[Case]:
        centres = points.both_signs([*points.BRANCH_POINTS, *points.absorptions(draw)])
        return cases_of(self.function, draw, points.neighbours(centres, draw.dtype))

    def landmarks(self, draw: Draw) -> Iterator[Case]:
        marks = dict.fromkeys([*self.function.landmarks, *self.function.domains[0]])
        return self._crowds(draw, [x for x in marks if abs(x) <= draw.limits.max], "quick")

    def outside_domain(self, draw: Draw) -> Iterator[Case]:
        values = _outside(draw, self.function.domains[0])
        return cases_of(self.function, draw, values, "quick", anywhere=True)

    def mixed(self, draw: Draw) -> Iterator[Case]:
        """Unlike neighbours: vector code that picks one path for all its lanes goes wrong here."""
        plain = plain_rows(self.function, draw, 24).ravel()
        far = points.both_signs(points.binades(draw, 2, 4))
        for others in (far, _specials(draw)):
            values = np.resize(np.append(plain, others), LENGTH)[draw.permutation(LENGTH)]
            yield from cases_of(self.function, draw, values, anywhere=True)


@dataclass(frozen=True)
class Binary:
    function: Function

    def families(self) -> tuple[Family, ...]:
        return (
            self.ordinary,
            self.exponent_range,
            self.special_values,
            self.subnormals,
            self.near_overflow,
            self.ties,
            self.landmarks,
            self.outside_domain,
        )

    def _pairs(self, draw: Draw, first: Array, second: Array, level: Level) -> Iterator[Case]:
        """Each value of the longer set with a random one of the other."""
        count = max(len(first), len(second)) if len(first) and len(second) else 0
        columns = [np.resize(side, count)[draw.permutation(count)] for side in (first, second)]
        return cases_of(self.function, draw, np.column_stack(columns), level)

    def _with_plain(self, draw: Draw, axis: int, values: Array) -> Array:
        rows = np.resize(plain_rows(self.function, draw, 8), (len(values), 2))
        rows[:, axis] = values
        return rows

    def ordinary(self, draw: Draw) -> Iterator[Case]:
        stretches: list[tuple[int, float, Level]] = [
            (1, 4, "quick"),
            (1, 1, "standard"),
            (2, 30, "standard"),
            (1, 800, "standard"),
            (16, 30, "deep"),
        ]
        for cases, reach, level in stretches:
            first, second = (
                points.spread(draw, cases * LENGTH, domain, reach)
                for domain in self.function.domains
            )
            yield from self._pairs(draw, first, second, level)

    def exponent_range(self, draw: Draw) -> Iterator[Case]:
        """Both arguments anywhere; both of one size; and one beside a moderate other."""
        values = points.both_signs(points.binades(draw, 6, 8))
        yield from self._pairs(draw, values, values, "quick")
        alike = np.column_stack([values, values * draw.uniform(len(values))])
        for rows in (alike, *(self._with_plain(draw, axis, values) for axis in (0, 1))):
            yield from cases_of(self.function, draw, rows)

    def special_values(self, draw: Draw) -> Iterator[Case]:
        values = [*_specials(draw), 2.5, -2.5]
        rows = list(itertools.product(values, repeat=2))
        return cases_of(self.function, draw, rows, "quick", anywhere=True)

    def subnormals(self, draw: Draw) -> Iterator[Case]:
        values = points.subnormals(draw)
        yield from self._pairs(draw, values, values, "quick")
        rows = np.concatenate([self._with_plain(draw, axis, values) for axis in (0, 1)])
        yield from cases_of(self.function, draw, rows)

    def near_overflow(self, draw: Draw) -> Iterator[Case]:
        sizes = np.outer(points.inner_overflows(draw), [0.7, 0.99, 1.01, 1.3, 1.99]).ravel()
        values = points.both_signs(sizes)
        rows = np.column_stack([values, values * draw.uniform(len(values), 0.5, 1)])
        mirrored = rows[:, ::-1] * [1, -1]
        return cases_of(self.function, draw, np.concatenate([rows, mirrored]), "quick")

    def ties(self, draw: Draw) -> Iterator[Case]:
        """Arguments of the same size, or nearly."""
        sizes = np.repeat(points.both_signs(points.binades(draw, 2, 2)), 3)
        near = points.neighbours(sizes[::3], draw.dtype)
        rows = np.concatenate([np.column_stack([sizes, sign * near]) for sign in (1, -1)])
        return cases_of(self.function, draw, rows)

    def landmarks(self, draw: Draw) -> Iterator[Case]:
        for axis, domain in enumerate(self.function.domains):
            marks = dict.fromkeys([*self.function.landmarks, *domain])
            crowds = [points.crowd(draw, x) for x in marks if abs(x) <= draw.limits.max]
            rows = self._with_plain(draw, axis, np.concatenate([[], *crowds]))
            yield from cases_of(self.function, draw, rows)

    def outside_domain(self, draw: Draw) -> Iterator[Case]:
        for axis, domain in enumerate(self.function.domains):
            rows = self._with_plain(draw, axis, _outside(draw, domain))
            yield from cases_of(self.function, draw, rows, "quick", anywhere=True)
