"""A coarse picture of where some entries of an array lie."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_MOST_ROWS, _MOST_COLUMNS = 16, 32


def grid_of(places: Sequence[Any], shape: Sequence[int]) -> tuple[str, ...]:
    """`Extent.grid`, from the entries' indices along each axis."""
    if math.prod(shape) < 2:
        return ()
    height, width = math.prod(shape[:-1]), shape[-1]
    rows, columns = min(height, _MOST_ROWS), min(width, _MOST_COLUMNS)
    row = np.ravel_multi_index(tuple(places[:-1]), tuple(shape[:-1])) if len(shape) > 1 else 0
    cells = row * rows // height * columns + places[-1] * columns // width
    counts = np.bincount(cells, minlength=rows * columns).reshape(rows, columns)
    heights, widths = (
        np.diff(-(-np.arange(parts + 1) * length // parts))
        for parts, length in ((rows, height), (columns, width))
    )
    shades = np.where(counts, 1 + 8 * counts // np.outer(heights, widths), 0)
    return tuple("".join(map(str, line)) for line in shades.clip(max=9).tolist())
