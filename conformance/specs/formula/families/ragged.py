"""The families that vary a batch's integers on purpose: its lengths, pages, slots and ids."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.indices import PADDED, BlockTable, Indices, Slots
from opcheck.conformance.cases.structures.scene import Integers, Limit, Style
from opcheck.conformance.cases.structures.sequences import (
    PAST_A_BLOCK,
    WHOLE_BLOCKS,
    Lengths,
    Segments,
    Sequences,
)
from opcheck.conformance.model import Case, Family, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.factory import (
    LARGE,
    MEDIUM,
    NON_FINITE,
    POISONED,
    SMALL,
    TINY,
    CaseFactory,
)
from opcheck.conformance.specs.formula.watching import agree

_SEQUENCES, _TOKENS, _MANY_TOKENS = 5, 43, 301
_DRAWS = 6  # Of a function's example, at each of its lengths.
_MOST_PROBES = 160  # Runs of the formula, to find what it does not read of one array.


@dataclass(frozen=True)
class RaggedFamilies:
    factory: CaseFactory
    integers: Integers
    """Those of the example, even where a function makes the other cases'."""

    def all(self) -> tuple[Family, ...]:
        return self.ragged, self.unread

    def ragged(self, draw: Draw) -> Iterator[Case]:
        if self.factory.dimensions.is_of_function:
            yield from self._of_function(draw)
            return
        names = dict.fromkeys(name for x in self.integers.structures.values() for name in x.styles)
        if not names:
            return
        short = self._lengths(_SEQUENCES, _TOKENS, LARGE / 4) or self._lengths(3, 13, LARGE)
        is_padded = any(isinstance(x, Lengths | Indices) for x in self.integers.structures.values())
        for style in itertools.product(names, range(3 + is_padded)) if short else ():
            yield from self.factory.case(draw, short or (), style=Style(*style))
        if WHOLE_BLOCKS in names and (long := self._lengths(3, _MANY_TOKENS, LARGE)):
            for name in ("", WHOLE_BLOCKS, PAST_A_BLOCK):
                yield from self.factory.case(draw, long, style=Style(name), level="standard")

    def _lengths(self, count: int, tokens: int, most: float) -> tuple[int, ...] | None:
        """With about so many sequences, and room for so many tokens."""
        dimensions, wanted = self.factory.dimensions, dict[int, int]()
        for one in self.integers.structures.values():
            if isinstance(one, Sequences | Slots):
                own = dimensions.of(Limit(((one.own, 0),)))
                wanted |= dict.fromkeys(own, count if isinstance(one, Sequences) else 2 * count + 1)
        for one in self.integers.structures.values():
            if isinstance(one, Lengths) and one.page and len(one.limit.axes) > 1:
                page = one.page.at(dimensions.example_shapes)
                wanted |= {n: page for n in dimensions.of(one.page) if page <= 64}
                pages = dimensions.of(Limit(one.limit.axes[:1]))
                wanted |= dict.fromkeys(pages, max(tokens // page, 3))
            elif isinstance(one, Sequences):
                wanted |= dict.fromkeys(dimensions.of(one.limit)[:1], tokens)
        # Where one length bounds another, the shorter stays out of the way.
        for one in self.integers.structures.values():
            if isinstance(one, Segments) and one.room and one.room != one.limit:
                for n in set(dimensions.of(one.limit)) - set(dimensions.of(one.room)):
                    wanted[n] = max(tokens // 2, count)
        lengths = dimensions.fitted(
            wanted, most / 8 + dimensions.cost(dimensions.fitted(wanted, 0))
        )
        return lengths if dimensions.cost(lengths) <= most else None

    def _of_function(self, draw: Draw) -> Iterator[Case]:
        """It draws its own lengths. Where those are short, they are often 0 or 1."""
        dimensions = self.factory.dimensions
        if all(is_inexact(sampler.example.dtype.name) for sampler in self.factory.samplers):
            return
        short = ({number: n} for number in range(len(dimensions.all)) for n in (1, 2, 4))
        for wanted in ({}, {}, *short):
            if dimensions.cost(lengths := dimensions.fitted(wanted, MEDIUM / 2)) <= MEDIUM:
                for _ in range(_DRAWS // (1 + bool(wanted))):
                    yield from self.factory.case(draw, lengths)

    def unread(self, draw: Draw) -> Iterator[Case]:
        """Unused pages and padding hold anything, so weighing them by zero is not enough."""
        if not is_inexact(draw.dtype) or not (axes := self._padded_axes()):
            return
        factory, dimensions = self.factory, self.factory.dimensions
        wanted = (dimensions.fitted({}, budget) for budget in (TINY, SMALL, MEDIUM))
        for lengths in dict.fromkeys(wanted):
            has_slots = any(isinstance(x, Slots) for x in self.integers.structures.values())
            for style in (Style(), Style(PADDED) if has_slots else Style()):
                for case in factory.case(draw, lengths, style=style):
                    if arrays := _poisoned(factory, case, axes):
                        traits = (*case.traits, POISONED, NON_FINITE)
                        yield from factory.altered(case, arrays, traits=traits, grad=False)

    def _padded_axes(self) -> dict[int, list[int]]:
        """For each array that may have unused parts, the axes that tell those apart.

        The weights of an idle expert are unread too, but they are no less real for that.
        """
        samplers, found = self.factory.samplers, dict[int, list[int]]()
        shapes = [sampler.example.shape for sampler in samplers]
        for one in self.integers.structures.values():
            places = list(one.page.axes if isinstance(one, BlockTable) else ())
            if isinstance(one, Slots):
                rows = [i for i, shape in enumerate(shapes) if shape[:1] == shapes[one.own]]
                found |= {i: [0] for i in rows if i not in self.factory.formula.written}
            elif isinstance(one, BlockTable | Sequences):
                places = [*one.limit.axes, *places]
            elif isinstance(one, Indices) and self._lists_pages(one.own):
                lengths = (x for x in self.integers.structures.values() if isinstance(x, Lengths))
                places = [*one.limit.axes, *(place for x in lengths for place in x.limit.axes)]
            for array in {array for array, _ in places[:1]}:
                axes = {axis for i, axis in places if shapes[i] == shapes[array]}
                if isinstance(one, Lengths):
                    axes |= {a for a, n in enumerate(shapes[array][:-1]) if (n,) == shapes[one.own]}
                for i, shape in enumerate(shapes):
                    is_alike = len(shape) == len(shapes[array]) and i not in found
                    if is_alike and all(shape[axis] == shapes[array][axis] for axis in axes):
                        found[i] = sorted(axes)
        return {i: axes for i, axes in found.items() if is_inexact(samplers[i].example.dtype.name)}

    def _lists_pages(self, array: int) -> bool:
        structures = self.integers.structures.values()
        return any(isinstance(x, Segments) and x.limit.axes[0][0] == array for x in structures)


def _poisoned(factory: CaseFactory, case: Case, axes: dict[int, list[int]]) -> list[Array] | None:
    """With NaN wherever that changes no result. None if there is no such place."""
    formula, arrays = factory.formula, [x.copy() for x in case.arrays]
    clean = formula(formula.tensors(arrays), case.params)
    returned = len(clean) - len(formula.written)

    def is_unread() -> bool:
        try:
            tensors = formula.tensors(arrays)
            kept = [None] * returned + [tensors[i].isnan() for i in formula.written]  # type: ignore[union-attr]
            results = zip(formula(tensors, case.params), clean, kept, strict=True)
            return all(bool((agree(x, y) | (k is not None and k)).all()) for x, y, k in results)
        except Exception:
            return False

    for i, along in axes.items():
        boxes, x = [[range(arrays[i].shape[axis]) for axis in along]], arrays[i]
        for _ in range(_MOST_PROBES):
            if not boxes:
                break
            where = _index(x.ndim, along, box := boxes.pop(0))
            x[where] = np.nan
            if not is_unread():
                x[where] = case.arrays[i][where]
                boxes += _halves(box)
    return arrays if any(np.isnan(arrays[i]).any() for i in axes) else None


def _index(rank: int, along: Sequence[int], box: Sequence[range]) -> Any:
    spans = dict(zip(along, box, strict=True))
    return tuple(
        slice(spans[a].start, spans[a].stop) if a in spans else slice(None) for a in range(rank)
    )


def _halves(box: list[range]) -> list[list[range]]:
    if math.prod(map(len, box)) < 2:
        return []
    axis, span = next((axis, span) for axis, span in enumerate(box) if len(span) > 1)
    middle = len(span) // 2
    return [[*box[:axis], half, *box[axis + 1 :]] for half in (span[:middle], span[middle:])]
