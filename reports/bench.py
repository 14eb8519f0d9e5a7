"""Benchmark results as text and as JSON."""

import json
import math
import textwrap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import zip_longest
from typing import Any, TypeVar

from opcheck.conformance.bench.result import NATIVE, BenchResult, Timing

VERSION = 1
_WIDTH = 80

Key = TypeVar("Key", bound=Hashable)


def bench_json(result: BenchResult) -> str:
    def row(timing: Timing) -> dict[str, object]:
        values = asdict(timing) | {"ratio_to_native": result.ratio(timing)}
        if timing.error is not None and not math.isfinite(timing.error):
            values["error"] = str(timing.error)  # Strict JSON has no such numbers.
        return values

    document = {
        "version": VERSION,
        "kind": "bench",
        "environment": dict(result.environment),
        "results": [row(timing) for timing in result.timings],
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def read_bench(document: Mapping[str, Any]) -> BenchResult:
    """What `bench_json` wrote. Raises ValueError if it is newer than this code, or damaged."""
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"it has version {version}, and this opcheck reads {VERSION}; upgrade")
    try:
        return BenchResult(
            tuple(map(_read_timing, document["results"])), dict(document["environment"])
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is damaged: {error!r}") from None


def _read_timing(row: Mapping[str, Any]) -> Timing:
    values: dict[str, Any] = {}
    for field in fields(Timing):
        value = row[field.name]
        if field.default is None:
            values[field.name] = None if value is None else float(value)
        elif isinstance(value, int if field.type is int else str):
            values[field.name] = value
        else:
            raise TypeError(f"{field.name} is {value!r}")
    return Timing(**values)


def bench_text(result: BenchResult) -> str:
    lines: list[str] = []
    for op, timings in _grouped(result.timings, lambda t: t.op).items():
        lines += [f"{op}: best time for one {timings[0].item}, and error in {timings[0].unit}", ""]
        lines += [*_aligned(list(_rows(result, timings))), ""]
    lines.append("A ratio is that time over the native kernel's: above 1×, native is faster.")
    for note in _notes(result.timings):
        lines += textwrap.wrap(note, _WIDTH, subsequent_indent="  ")
    described = ", ".join(f"{name}={value}" for name, value in result.environment.items())
    return "\n".join([*lines, *textwrap.wrap(described, _WIDTH)]) + "\n"


def _grouped(timings: Iterable[Timing], key: Callable[[Timing], Key]) -> dict[Key, list[Timing]]:
    groups: dict[Key, list[Timing]] = {}
    for timing in timings:
        groups.setdefault(key(timing), []).append(timing)
    return groups


def _rows(result: BenchResult, timings: Sequence[Timing]) -> Iterator[list[str]]:
    """A row of one cell is a heading."""
    counts = dict.fromkeys(timing.threads for timing in timings)
    titles = (cell for n in counts for cell in (f"{n} thread{'s' * (n > 1)}", "ratio"))
    yield ["", *titles, "error"]
    for (dtype, _, label), heat in _grouped(
        timings, lambda t: (t.dtype, t.size, t.workload)
    ).items():
        yield [f"{dtype} · {label}"]
        for name, own in _grouped(heat, lambda t: t.contender).items():
            if own[0].status == "unavailable":
                continue
            cells = [f"  {name}"]
            for timing in own:
                ratio = None if timing.backend == NATIVE else result.ratio(timing)
                seconds = timing.seconds_per_item
                cells.append(timing.status if seconds is None else duration(seconds))
                cells.append("" if ratio is None else f"{figure(ratio)}×")
            errors = [timing.error for timing in own if timing.error is not None]
            worst = max(errors, key=lambda e: math.inf if math.isnan(e) else e, default=None)
            yield [*cells, "" if worst is None else f"{worst:.3g}"]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    columns = zip_longest(*(row for row in rows if len(row) > 1), fillvalue="")
    first, *widths = (max(map(len, column)) for column in columns)
    for name, *cells in rows:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths, strict=False))
        yield "   ".join([name.ljust(first), *padded]).rstrip()


def figure(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    for unit, length in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * length:
            return f"{figure(seconds / length)} {unit}"
    return f"{figure(seconds)} s"


def _notes(timings: Sequence[Timing]) -> Iterable[str]:
    notes = []
    for race in _grouped(timings, lambda t: t.race).values():
        for timing in race:
            who = f"{timing.op}, {timing.contender}"
            if timing.status == "unavailable":
                notes.append(f"Left out: {timing.message}.")
            elif timing.status != "timed":
                notes.append(f"{who}, {timing.status}: {timing.message}")
            elif timing.items < max(other.items for other in race):
                notes.append(f"{who}: timed on batches of {timing.items}, being slow.")
    return dict.fromkeys(notes)
