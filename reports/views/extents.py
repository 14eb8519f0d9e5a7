"""A picture of where in a result the wrong entries lie."""

import math
from collections.abc import Mapping
from itertools import groupby

from opcheck.conformance.model import Cause, Extent, Result
from opcheck.reports import blocks as b
from opcheck.reports.formats import html

_SIDE = 14
_ENOUGH_CELLS = 128  # To show a pattern. Of the results that have them, the smallest is drawn.
_LARGEST_GRID = 64
_OPACITIES = {str(digit): round(0.3 + 0.7 * digit / 9, 2) for digit in range(1, 10)}


def picture(cause: Cause, failures: Mapping[object, Result]) -> list[b.Block]:
    """`failures` are by subject and id."""
    drawable = [
        (result, problem.fault, problem.extent)
        for result in filter(None, (failures.get((cause.subject, id_)) for id_ in cause.cases))
        for problem in result.problems
        if problem.fault in cause.faults and problem.extent and any(problem.extent.grid)
    ]
    if not drawable:
        return []
    result, fault, extent = max(drawable, key=lambda x: (x[1] == cause.fault, *_merit(x[2])))
    where = f"{result.dtype} {result.family}/{result.number}"
    caption = f"In {where}, {fault.symptom}: {extent.sentence}, of shape {extent.shape}."
    if len(extent.shape) > 2:
        caption += " The rows of the picture run through all axes but the last."
    return [_drawn(extent, caption)]


def _merit(extent: Extent) -> tuple[int, int]:
    return min(sum(map(len, extent.grid)), _ENOUGH_CELLS), -extent.judged


def _drawn(extent: Extent, caption: str) -> b.Drawing:
    grid = [line[:_LARGEST_GRID] for line in extent.grid[:_LARGEST_GRID]]
    runs = []
    for y, line in enumerate(grid):
        x = 0
        for shade, cells in groupby(line):
            length = len(list(cells))
            runs += [(x, y, length, _OPACITIES[shade])] if shade in _OPACITIES else []
            x += length
    width, height = _SIDE * max(map(len, grid)), _SIDE * len(grid)

    def ends(length: int, pixels: int) -> list[tuple[int, str]]:
        return list({_SIDE // 2: "0", pixels - _SIDE // 2: f"{length - 1:,}"}.items())

    return html.draw(
        "extent",
        caption=caption,
        runs=runs,
        side=_SIDE,
        width=width,
        height=height,
        columns=ends(sum(extent.shape[-1:]), width),
        rows=ends(math.prod(extent.shape[:-1]), height) if len(extent.shape) > 1 else [],
    )
