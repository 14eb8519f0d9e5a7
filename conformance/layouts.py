"""How an input lies in memory: a contiguous buffer, and a view that any framework can take."""

from typing import Any, Literal

import numpy as np

from opcheck.conformance.dtypes import Array, is_inexact

Layout = Literal["contiguous", "transposed", "permuted", "strided", "reversed"]

# Source text, so that a reproduction script takes the very view that the run took.
_VIEWS: dict[Layout, str] = {
    "contiguous": "",
    "transposed": ".swapaxes(-1, -2)",
    "permuted": ".swapaxes(0, -1)",
    "strided": "[..., 1::2]",
    "reversed": "[..., ::-1]",
}


def fitting(layout: Layout, ndim: int) -> Layout:
    """`layout`, or "contiguous" where the array has too few axes for it."""
    needed = 2 if layout in ("transposed", "permuted") else 1
    return layout if ndim >= needed else "contiguous"


def buffer(array: Array, layout: Layout) -> Array:
    """A fresh contiguous array of which `view` shows `array`."""
    if layout != "strided":
        return np.array(view(array, layout), order="C")  # The other views undo themselves.
    # A kernel that ignores the stride reads the gaps, so they hold what cannot go unnoticed.
    gap = np.nan if is_inexact(array.dtype.name) else 77
    spread = np.full((*array.shape[:-1], 2 * array.shape[-1]), gap).astype(array.dtype)
    spread[..., 1::2] = array
    return spread


def view(stored: Any, layout: Layout) -> Any:
    """The view, on an array of any framework."""
    if layout == "contiguous":
        return stored
    return eval(f"stored{view_source(layout)}", {"stored": stored})


def view_source(layout: Layout) -> str:
    return _VIEWS[layout]
