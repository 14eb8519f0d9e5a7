"""Adds up what an operator's cases left out, and how closely they held each output."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from opcheck.conformance.engine.suite.ordinary import OF_A_FORMULA
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.model import Coverage, Resolution, Result, Strictness

_GAUGED = {"forward": "output", "grad": "gradient"}


def coverage_of(
    judged: Sequence[tuple[PlannedCase, Result]], undrawn: Mapping[tuple[str, str, int], int]
) -> Coverage:
    """`undrawn` counts the cases that were given up in drawing, by dtype, family and round."""
    # A reference counts once, however many cells, subjects and variations were held to it.
    references = {
        (planned, result.check): result.strictness
        for planned, result in judged
        if result.strictness and planned.origin is None
    }
    held = [one for several in references.values() for one in several]
    cells: dict[object, list[tuple[PlannedCase, Result]]] = defaultdict(list)
    for planned, result in judged:
        if result.check in _GAUGED:
            cells[result.subject, result.dtype, result.check].append((planned, result))
    thinned = {dtype for (dtype, family, _), n in undrawn.items() if n and family in OF_A_FORMULA}
    return Coverage(
        declined=sum(result.declined for _, result in judged),
        dropped=sum(result.dropped for _, result in judged) + sum(undrawn.values()),
        entries=sum(one.entries for one in held),
        free_entries=sum(one.free for one in held),
        torch_outside=sum(one.torch_outside for one in held),
        outputs=tuple(one for cell in cells.values() for one in _resolutions(cell, thinned)),
    )


def _resolutions(
    cell: Sequence[tuple[PlannedCase, Result]], thinned: set[str]
) -> Iterator[Resolution]:
    first = cell[0][1]
    made = partial(Resolution, **first.naming, dtype=first.dtype, check=first.check)
    ordinary = [result for planned, result in cell if planned.is_ordinary]
    by_name: dict[str, list[Strictness]] = defaultdict(list)
    for one in (one for result in ordinary for one in result.strictness if one.is_gauged):
        by_name[one.what].append(one)
    for what, gauged in by_name.items():
        known = [one.resolution for one in gauged if one.resolution is not None]
        least = min(known, default=None)
        steps = (one.lost_at for one in gauged if one.lost_at and (least or 0) >= 1)
        yield made(what=what, resolution=least, lost_at=next(steps, ""))
    if by_name or any(result.ran for result in ordinary):
        return
    was_undrawn = not ordinary and first.dtype in thinned and any(r.ran for _, r in cell)
    if was_undrawn or any(result.dropped for result in ordinary):
        yield made(what=_GAUGED[first.check], resolution=math.inf, dropped=True)
