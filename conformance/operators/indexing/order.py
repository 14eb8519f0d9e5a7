"""Sorting and searching. NaN is the greatest number."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.bounds.selection import Selection, comparable
from opcheck.conformance.model import FLOATS, INTEGERS
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries
from opcheck.conformance.specs.formula.declared.steps import (
    Tensor,
    constant,
    numbers,
    on_lines,
    picked,
    require,
)

_ordered = partial(operator, dtypes=(*FLOATS, *INTEGERS))
_AXES: list[dict[str, Any]] = [{"dim": 0}, {"input": "b m n", "dim": 1}, {"input": "n"}]
_SORTS = [*_AXES, {"descending": True}, {"stable": True}, {"stable": True, "descending": True}]


def _first(x: Tensor, dim: int, descending: bool, count: int | None = None) -> Any:
    def of_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
        entries = numbers(rows)
        if descending:  # Turned round twice, so that equal entries keep their order.
            order = (rows.shape[-1] - 1 - np.argsort(entries[..., ::-1], stable=True))[..., ::-1]
        else:
            order = np.argsort(entries, stable=True)
        return picked(rows, order[..., :count])

    return on_lines(of_rows, x, dim)


@_ordered(input="m n", calls=_SORTS, selects=Selection(distinct=True))
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    """The entries in order, and their indices."""
    return _first(input, dim, descending)


@_ordered(
    input="m n", calls=_SORTS, selects=Selection(values=False, distinct=True), constants=["input"]
)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort."""
    return _first(input, dim, descending)[1]


@_ordered(
    input="m n", k=3, selects=Selection(distinct=True), invalid={"k is too large": {"k": 38}},
    calls=[*_AXES, {"k": 1}, {"k": 37}, {"largest": False}, {"sorted": False, "grad": False}],
)  # fmt: skip
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """The k greatest entries, and their indices."""
    require(k <= input.shape[dim])
    return _first(input, dim, largest, k)


def _ascending(x: Array) -> Array:
    """Without NaN, with which no sequence counts as sorted."""
    return np.sort(np.where(x != x, 0, comparable(x)))


@_ordered(
    sorted_sequence=Entries("n", then=_ascending), input="m k", exact=True,
    constants=["sorted_sequence", "input"],
    calls=[
        {"right": True}, {"out_int32": True}, {"sorted_sequence": Entries("m n", then=_ascending)},
    ],
    invalid={"the batches differ": {"sorted_sequence": Entries("b n", then=_ascending)}},
)  # fmt: skip
def searchsorted(
    sorted_sequence: Tensor, input: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Where each entry would go in a sorted sequence."""
    sequence, entries = numbers(sorted_sequence), numbers(input)
    search = partial(np.searchsorted, side="right" if right else "left")
    found = (
        search(sequence, entries) if sequence.ndim == 1 else list(map(search, sequence, entries))
    )
    return constant(np.reshape(found, entries.shape).astype(np.int32 if out_int32 else np.int64))
