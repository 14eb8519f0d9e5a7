"""Operators that move entries. NumPy says where each goes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from opcheck.conformance.model import FLOATS, INTEGERS
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import index, mask
from opcheck.conformance.specs.formula.declared.steps import (
    Axes,
    Tensor,
    constant,
    numbers,
    rearranged,
    torch,
)

_adds = partial(operator, dtypes=(*FLOATS, *INTEGERS))
_copies = partial(_adds, exact=True)
_PAST_THE_END = "an index is past the end"


def _named(places: Array, dim: int, indices: Tensor) -> Array:
    """The index may be shorter than the input on the other axes."""
    corner = [slice(None if a == dim % places.ndim else n) for a, n in enumerate(indices.shape)]
    return np.take_along_axis(places[tuple(corner)], numbers(indices), dim)


def _chosen(condition: Tensor, first: Array, second: Array) -> Array:
    return np.where(numbers(condition), first, second)


def _added(x: Tensor, targets: Any, terms: Tensor) -> Tensor:
    """`targets` picks the place of each term out of an array of all places."""
    places = constant(targets(np.arange(x.numel()).reshape(x.shape)).ravel())
    return x.flatten().index_put((places,), terms.flatten(), accumulate=True).reshape(x.shape)


@_copies(
    input="m n", dim=1, index=index("m k", "n"),
    calls=[
        {"dim": 0, "index": index("k n", "m")}, {"dim": -1, "index": index("3 k", "n")},
        {"input": "b m n", "index": index("b k n", "m")},
    ],
    invalid={_PAST_THE_END: {"index": index("m k", "n", 37)}},
)  # fmt: skip
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entry at an index along an axis, for each place on the other axes."""
    return rearranged(lambda places: _named(places, dim, index), input)


@_adds(
    input="m n", dim=1, index=index("m k", "n"), src="m k",
    calls=[
        {"dim": 0, "index": index("k n", "m"), "src": "k n"}, {"dim": -1},
        {"input": "b m n", "index": index("b k n", "m"), "src": "b k n"},
    ],
    invalid={_PAST_THE_END: {"index": index("m k", "n", 37)}, "src is too small": {"src": "m g"}},
)  # fmt: skip
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Adds each entry of src at its index along an axis."""
    return _added(input, lambda places: _named(places, dim, index), src)


@_copies(
    input="m n", dim=0, index=index("k", "m"),
    calls=[{"dim": -1, "index": index("k", "n")}, {"input": "b m n", "dim": 1}, {"input": "m"}],
    invalid={_PAST_THE_END: {"index": index("k", "m", 7)}},
)  # fmt: skip
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices at some indices along an axis."""
    return rearranged(lambda places: places.take(numbers(index), dim), input)


@_adds(
    input="m n", dim=0, index=index("k", "m"), source="k n",
    calls=[
        {"alpha": -2}, {"dim": -1, "index": index("k", "n"), "source": "m k"},
        {"input": "b m n", "dim": 1, "source": "b k n"},
    ],
    invalid={_PAST_THE_END: {"index": index("k", "m", 7)}, "source is short": {"source": "g n"}},
)  # fmt: skip
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    """Adds slices at some indices along an axis."""
    return _added(input, lambda places: places.take(numbers(index), dim), source * alpha)


@_copies(
    condition=mask("m n"), input="m n", other="m n", promotes=True,
    calls=[{"condition": mask("n")}, {"condition": mask("m 1"), "other": ""}, {"input": "b 1 n"}],
    invalid={"the shapes do not broadcast": {"other": "m k"}},
)  # fmt: skip
def where(condition: Tensor, input: Tensor, other: Tensor) -> Tensor:
    """input where the condition holds, and other elsewhere."""
    return rearranged(partial(_chosen, condition), input, other)


@_copies(
    input="m n", mask=mask("m n"), value=2,
    calls=[{"value": -np.inf}, {"mask": mask("n")}, {"input": "b m n", "mask": mask("b 1 n")}],
    invalid={"the shapes do not broadcast": {"mask": mask("m k")}},
)  # fmt: skip
def masked_fill(input: Tensor, mask: Tensor, value: float) -> Tensor:
    """A value in place of the entries under a mask."""
    fill = input.new_full((), value)
    return rearranged(partial(_chosen, mask), fill, input)


_TRIANGLES: dict[str, Any] = {
    "input": "m n",
    "calls": [{"diagonal": 2}, {"diagonal": -1}, {"diagonal": 99}, {"input": "b n m"}],
    "invalid": {"the input has one axis": {"input": "n"}},
}


@_copies(**_TRIANGLES)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above a diagonal."""
    return rearranged(lambda _, places: np.tril(places, diagonal), input.new_zeros(()), input)


@_copies(**_TRIANGLES)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below a diagonal."""
    return rearranged(lambda _, places: np.triu(places, diagonal), input.new_zeros(()), input)


@_copies(
    input="m n", shifts=3, dims=-1, invalid={"there is no such axis": {"dims": 9}},
    calls=[{"dims": None}, {"shifts": -40}, {"dims": 0}, {"shifts": (2, -5), "dims": (0, 1)}],
)  # fmt: skip
def roll(input: Tensor, shifts: int | Sequence[int], dims: Axes = None) -> Tensor:
    """Moves the entries along some axes, round the end."""
    return rearranged(lambda places: np.roll(places, shifts, dims), input)


@_copies(
    input="m n", dims=(-1,), calls=[{"dims": (0,)}, {"input": "b m n", "dims": (0, 2)}],
    invalid={"there is no such axis": {"dims": (9,)}},
)  # fmt: skip
def flip(input: Tensor, dims: Sequence[int]) -> Tensor:
    """Reverses some axes."""
    return rearranged(lambda places: np.flip(places, tuple(dims)), input)


@_copies(
    tensors=["m n", "k n", "1 n"],
    invalid={"the widths differ": {"tensors": ["m n", "m k", "1 n"]}},
    calls=[
        {"tensors": ["m n", "m k", "m 1"], "dim": -1}, {"tensors": ["n", "0", "k"]},
        {"tensors": ["b m n", "b k n", "b m n"], "dim": 1},
    ],
)  # fmt: skip
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins arrays along an axis."""
    ends = np.cumsum([0, *(x.shape[dim] for x in tensors)]).tolist()
    pads = [(start, ends[-1] - end) for start, end in pairwise(ends)]
    parts = (
        torch.nn.functional.pad(x.movedim(dim, -1), p) for x, p in zip(tensors, pads, strict=True)
    )
    return sum(parts, tensors[0].new_zeros(())).movedim(-1, dim)
