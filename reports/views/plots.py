"""Where the marks of a plot go. The template draws them as SVG, in the colours of the page's theme.

A plot keeps one dot for each spot that has any, so its size does not grow with the run's.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opcheck.conformance.model import DTYPES
from opcheck.reports.views.matrix import group_by

Points = Iterable[tuple[float, float]]

_WIDTH, _RIGHT, _TOP = 520, 504, 10
_SPOT = 3  # Pixels. Dots that are closer would hide each other.
_COLOURS = 6
_LEAST_ULPS = 0.1
_LEAST_SHARE, _MOST_SHARE = 1e-4, 100.0
_DECADES = (0, 1, -1, 3, -3, 10, -10, 30, -30, 300, -300, 100, -100)  # Labelled, as room allows.


@dataclass(frozen=True)
class Series:
    name: str
    colour: int | str
    dots: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Limit:
    """A dashed line. Where several coincide, their dashes take turns."""

    path: str
    colour: int | str
    turn: int = 0
    turns: int = 1


@dataclass(frozen=True, kw_only=True)
class Plot:
    title: str
    x_label: str
    x_ticks: Sequence[tuple[int, str]]
    y_ticks: Sequence[tuple[int, str]]
    bounds: Sequence[Limit]
    series: Sequence[Series]
    left: int
    bottom: int
    top: int = _TOP
    right: int = _RIGHT
    width: int = _WIDTH

    @property
    def height(self) -> int:
        return self.bottom + 34


def _colour(dtype: str) -> int:
    return DTYPES.index(dtype) % _COLOURS if dtype in DTYPES else 0


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -2 <= exponent <= 2 else f"1e{exponent}"


def _stretched(x: float) -> float:
    """The exponent, compressed once more: the inputs near 1 get as much room as all the rest."""
    return math.asinh(math.log10(abs(x)))


def _round_numbers(low: float, high: float) -> list[float]:
    """Some multiples of 1, 2 or 5 times a power of ten, which cover the interval."""
    rough = high / 8 - low / 8
    if rough < 1e-300:
        return [low]
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


class _InputAxis:
    """Linear for a narrow range. Otherwise the negative inputs mirror the positive ones."""

    def __init__(self, xs: Sequence[float], left: int) -> None:
        sizes = [abs(x) for x in xs if x] or [1.0]
        self._low, self._high, self._left = min(xs), max(xs), left
        self.linear = max(sizes) / 100 <= min(sizes) or len(set(sizes)) < 2
        self._origin = _stretched(min(sizes)) - 0.5
        self._ends = self._place(self._low), self._place(self._high)

    def _place(self, x: float) -> float:
        if self.linear:
            return x / 2  # The distance between the ends must not overflow.
        return math.copysign(max(_stretched(x) - self._origin, 0), x) if x else 0.0

    def __call__(self, x: float) -> int:
        start, end = self._ends
        along = (self._place(x) - start) / (end - start) if end > start else 0.5
        return round(self._left + along * (_RIGHT - self._left))

    def ticks(self) -> list[tuple[int, str]]:
        if self.linear:
            labelled = [(x, f"{x:.12g}") for x in _round_numbers(self._low, self._high)]
        else:
            signs = ((1, ""), (-1, "−"))
            labelled = [(0.0, "0")]
            labelled += [(s * 10.0**e, word + _power(e)) for e in _DECADES for s, word in signs]
        ticks: list[tuple[int, str]] = []
        for x, label in labelled:
            apart = (abs(self(x) - at) > 3 * len(label + other) + 8 for at, other in ticks)
            if self._low <= x <= self._high and all(apart):
                ticks.append((self(x), label))
        return ticks


def error_plot(
    title: str, points: Mapping[str, Points], bounds: Mapping[str, float], *, reach: float = 1.0
) -> Plot | None:
    """The largest error near each input, and the bound, for each dtype. None if no input is finite.

    The axis goes up to `reach` at least, so that plots which stand together can share it.
    """
    left, bottom, ceiling = 44, 170, _TOP + 18
    finite = {name: [p for p in ps if math.isfinite(p[0])] for name, ps in points.items()}
    everything = [point for ps in finite.values() for point in ps]
    if not everything:
        return None
    across = _InputAxis([x for x, _ in everything], left)
    limits = group_by((name for name in bounds if 0 < bounds[name] < math.inf), bounds.__getitem__)
    largest = max([reach, *limits, *(error for _, error in everything if error < math.inf)])
    # Above a million ULPs a result is simply wrong, and more decades would squeeze the rest.
    decades = range(-1, min(math.ceil(math.log10(largest) + 0.1), 6) + 1)

    def up(error: float) -> int:
        if not error < math.inf:
            return _TOP
        height = min(math.log10(max(error, _LEAST_ULPS)), decades[-1]) - decades[0]
        return round(bottom - height / (len(decades) - 1) * (bottom - ceiling))

    series = []
    for name, ps in finite.items():
        worst: dict[int, tuple[int, int]] = {}
        for x, error in ps:
            column, dot = (at := across(x)) // _SPOT, (at, up(error))
            if column not in worst or dot[1] < worst[column][1]:
                worst[column] = dot
        series.append(Series(name, _colour(name), list(worst.values())))
    labels = {decades[0]: "≤ ", 6: "≥ "}
    return Plot(
        title=title,
        x_label=f"x{'' if across.linear else ', by its exponent'}; a dashed line is a bound",
        x_ticks=across.ticks(),
        y_ticks=[*((up(10.0**e), labels.get(e, "") + _power(e)) for e in decades), (_TOP, "∞")],
        bounds=[
            Limit(f"M{left} {up(limit)}H{_RIGHT}", _colour(name), turn, len(names))
            for limit, names in limits.items()
            for turn, name in enumerate(names)
        ],
        series=series,
        left=left,
        bottom=bottom,
    )


def spread_plot(title: str, rows: Mapping[tuple[str, str], Sequence[float]]) -> Plot:
    """A row of dots for each (label, dtype): its cases' errors, each as a share of its bound."""
    left, pitch, end = 124, 20, _RIGHT - 36

    def across(share: float) -> int:
        if not share < math.inf:
            return _RIGHT
        share = min(max(share, _LEAST_SHARE), _MOST_SHARE)
        return round(
            left + math.log(share / _LEAST_SHARE, _MOST_SHARE / _LEAST_SHARE) * (end - left)
        )

    series, y_ticks = [], []
    over: set[tuple[int, int]] = set()
    for row, ((label, dtype), shares) in enumerate(rows.items()):
        y = _TOP + pitch * row + pitch // 2
        y_ticks.append((y, f"{label if len(label) < 11 else '…' + label[-9:]} {dtype}"))
        dots: set[tuple[int, int]] = set()
        for count, share in enumerate(shares):
            # Five lanes, so that a crowd of cases looks denser than a single one.
            dot = (across(share), y + (count * 2 % 5 - 2) * 2)
            (dots if share <= 1 else over).add(dot)
        series.append(Series("", _colour(dtype), sorted(dots)))
    bottom = _TOP + pitch * len(rows)
    labels = {-4: "≤ 1e-4", 0: "bound", 2: "≥ 100"}
    ticks = [(across(10.0**e), labels.get(e, _power(e))) for e in range(-4, 3)]
    return Plot(
        title=title,
        x_label="each case's error, as a multiple of its bound",
        x_ticks=[*ticks, (_RIGHT, "∞")],
        y_ticks=y_ticks,
        bounds=[Limit(f"M{across(1)} {_TOP}V{bottom}", "over")],
        series=[*series, Series("", "over", sorted(over))],
        left=left,
        bottom=bottom,
    )


def sequence_plot(title: str, x_label: str, rows: Mapping[str, Sequence[float | None]]) -> Plot:
    """For each name, errors as shares of their bounds, at places that count from 1."""
    left, bottom, ceiling, decades = 52, 170, _TOP + 18, range(-2, 3)
    count = max(map(len, rows.values()))

    def across(place: float) -> int:
        return round(left + (place - 0.5) / count * (_RIGHT - left))

    def up(share: float) -> int:
        if not share < math.inf:
            return _TOP
        height = math.log10(min(max(share, 10.0 ** decades[0]), _MOST_SHARE)) - decades[0]
        return round(bottom - height / (len(decades) - 1) * (bottom - ceiling))

    series = []
    over: set[tuple[int, int]] = set()
    for colour, (name, shares) in enumerate(rows.items()):
        dots: set[tuple[int, int]] = set()
        for place, share in enumerate(shares, 1):
            if share is not None:
                (dots if share <= 1 else over).add((across(place), up(share)))
        series.append(Series(name, colour, sorted(dots)))
    labels = {decades[0]: "≤ 0.01", 0: "bound", 2: "≥ 100"}
    return Plot(
        title=title,
        x_label=x_label,
        x_ticks=[(across(x), f"{x:.0f}") for x in _round_numbers(1, count) if x == int(x)],
        y_ticks=[*((up(10.0**e), labels.get(e, _power(e))) for e in decades), (_TOP, "∞")],
        bounds=[Limit(f"M{left} {up(1)}H{_RIGHT}", "over")],
        series=[*series, Series("over the bound" * bool(over), "over", sorted(over))],
        left=left,
        bottom=bottom,
    )
