"""Reductions that compare. NumPy makes their choices, and NaN wins each."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.bounds.selection import Selection, comparable
from opcheck.conformance.model import FLOATS, INTEGERS
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.operators.reductions.sums import along_an_axis, over_axes
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.steps import (
    Axes,
    Tensor,
    along,
    constant,
    numbers,
    on_lines,
    picked,
)

_NO_ENTRIES = {"the axis is empty": {"input": "m 0"}}
_ordered = partial(operator, dtypes=(*FLOATS, *INTEGERS), selects=Selection())
_of_indices = partial(_ordered, selects=Selection(values=False), constants=["input"])


def _chosen(choose: Callable[..., Array], x: Tensor, dim: Axes, keepdim: bool) -> Any:
    return along(lambda rows: picked(rows, choose(numbers(rows), -1)[..., None]), x, dim, keepdim)


@_ordered(**over_axes(), invalid=_NO_ENTRIES)
def amax(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The greatest entry."""
    return _chosen(np.argmax, input, dim, keepdim)[0]


@_ordered(**over_axes(), invalid=_NO_ENTRIES)
def amin(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The least entry."""
    return _chosen(np.argmin, input, dim, keepdim)[0]


@_of_indices(**over_axes(several=False), invalid=_NO_ENTRIES)
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of a greatest entry."""
    return _chosen(np.argmax, input, dim, keepdim)[1]


@_of_indices(**over_axes(several=False), invalid=_NO_ENTRIES)
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of a least entry."""
    return _chosen(np.argmin, input, dim, keepdim)[1]


def _middle(rows: Array, axis: int) -> Array:
    order = np.argsort(rows, axis)  # NaN comes last.
    return np.where(np.isnan(rows).any(axis), order[..., -1], order[..., (rows.shape[-1] - 1) // 2])


@_ordered(**over_axes(several=False))
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle entry, or the lower of two. Along an axis, also its index."""
    values, indices = _chosen(_middle, input, dim, keepdim)
    return values if dim is None else (values, indices)


def _records(better: np.ufunc, rows: Tensor) -> tuple[Tensor, Tensor]:
    x = numbers(rows)
    is_record = (x == better.accumulate(x, -1)) | np.isnan(x)
    return picked(rows, np.maximum.accumulate(is_record * np.arange(x.shape[-1]), -1))


@_ordered(**along_an_axis(), selects=Selection(running=True))
def cummax(input: Tensor, dim: int) -> Any:
    """The running maximum, and its index."""
    return on_lines(partial(_records, np.maximum), input, dim)


@_ordered(**along_an_axis(), selects=Selection(running=True))
def cummin(input: Tensor, dim: int) -> Any:
    """The running minimum, and its index."""
    return on_lines(partial(_records, np.minimum), input, dim)


def _deciding(x: Array) -> Array:
    """Some entries in two columns, one of them the last. Else every row would have one answer."""
    columns = np.arange(x.shape[-1])
    return np.asarray(
        np.isin(columns, [len(columns) // 3, len(columns) - 1]) & ~(comparable(x) <= 0)
    )


_of_flags = partial(operator, dtypes=("bool", "float32", "int64"), exact=True, constants=["input"])


@_of_flags(**over_axes(lambda x: np.where(_deciding(x), x, 0)))
def any_(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether an entry is not zero."""
    return along(lambda rows: constant(numbers(rows).any(-1)), input, dim, keepdim)


@_of_flags(**over_axes(lambda x: np.where(_deciding(x), 0, np.where(x == 0, 1, x))))
def all_(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether no entry is zero."""
    return along(lambda rows: constant(numbers(rows).all(-1)), input, dim, keepdim)
