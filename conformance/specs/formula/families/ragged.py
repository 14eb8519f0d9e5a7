"""The families that vary a batch's integers on purpose: its lengths, pages, slots and ids."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.indices import CROWDED, PADDED, BlockTable, Indices, Slots
from opcheck.conformance.cases.structures.scene import Integers, Limit, NoRoom, Style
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

_SEQUENCES, _TOKENS = 5, 43
_MANY_SEQUENCES, _MANY_TOKENS = (131, 35, 17), (403, 203, 103, 53)
_AT_LENGTH = (WHOLE_BLOCKS, PAST_A_BLOCK, CROWDED, PADDED)
_BLOCK, _MOST_SEEDS = 16, 100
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
        tried = (self._lengths(_SEQUENCES, _TOKENS, LARGE / 2), self._lengths(3, 13, LARGE))
        # An axis that we lengthen may be tied to another, as the pages of a sequence to its heads.
        taken = (x for x in tried if x and any(self.factory.case(Draw(draw.dtype, ""), x)))
        short = next(taken, self.factory.example)
        has_fourth = any(
            isinstance(x, Lengths | Indices) for x in self.integers.structures.values()
        )
        for style in itertools.product(names, range(3 + has_fourth)):
            yield from self.factory.case(draw, short, style=Style(*style))
        longs = (self._lengths(3, n, _budget(n, _MANY_TOKENS)) for n in _MANY_TOKENS)
        if long := next(filter(None, longs), None):
            for name in ("", *(name for name in names if name in _AT_LENGTH)):
                yield from self.factory.case(draw, long, style=Style(name), level="standard")
        many = (
            self._lengths(n, 3 * n, _budget(n, _MANY_SEQUENCES), each=9) for n in _MANY_SEQUENCES
        )
        if WHOLE_BLOCKS in names and (lengths := next(filter(None, many), None)):
            yield from self.factory.case(draw, lengths, level="standard")

    def _lengths(
        self, count: int, tokens: int, most: float, each: int = 0
    ) -> tuple[int, ...] | None:
        """With about so many sequences, and so many tokens in all or else in `each`."""
        dimensions, wanted, each = self.factory.dimensions, dict[int, int](), each or tokens
        for one in self.integers.structures.values():
            rows = dimensions.of(Limit(((one.own, 0),)))
            if isinstance(one, Indices):
                wanted = dict.fromkeys(rows, tokens) | wanted
                fewest = min(2 * max(dimensions.example_shapes[one.own][1:], default=1) + 1, 17)
                ids = dimensions.of(one.limit) if one.distinct_along is not None else ()
                wanted = {n: max(fewest, min(dimensions.example[n], 16)) for n in ids} | wanted
            elif isinstance(one, Sequences):
                wanted |= dict.fromkeys(rows, count)
                room = tokens if isinstance(one, Segments) else each
                if isinstance(one, Lengths) and one.page and len(one.limit.axes) > 1:
                    page = one.page.at(dimensions.example_shapes)
                    wanted |= dict.fromkeys(dimensions.of(one.page), page)
                    room = max(room // page, 3)
                wanted |= dict.fromkeys(dimensions.of(Limit(one.limit.axes[:1])), room)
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
        # For a formula that loops, the other families stop short of these.
        for number in range(len(dimensions.all)):
            longs = {n: dimensions.fitted({number: n}, 0) for n in _MANY_TOKENS}
            fitting = [n for n in longs if dimensions.cost(longs[n]) <= _budget(n, _MANY_TOKENS)]
            for n in fitting[:1] * 2:
                if dimensions.cost(longs[n]) > MEDIUM:
                    yield from self.factory.case(draw, longs[n], level="standard")
        yield from self._with_whole_blocks(draw)

    def _with_whole_blocks(self, draw: Draw) -> Iterator[Case]:
        """A function seldom draws such a sequence, so seeds are tried until it does."""
        dimensions, structures = self.factory.dimensions, self.integers.structures.values()
        arrays = [one for one in structures if isinstance(one, Sequences)]
        if not (arrays and dimensions.all):
            return
        longest = dimensions.example.index(max(dimensions.example))
        lengths = dimensions.fitted({longest: max(dimensions.example[longest], _BLOCK + 1)}, MEDIUM)
        for seed in (
            draw.integers(_MOST_SEEDS, 0, 2**62) if dimensions.cost(lengths) <= LARGE else ()
        ):
            with suppress(NoRoom):
                x = dimensions.frame(Draw(draw.dtype, str(seed)), lengths, Style()).array(
                    arrays[0].own
                )
                sizes = (
                    np.diff(x)
                    if getattr(arrays[0], "form", "sizes") != "sizes" and x is not None
                    else x
                )
                if sizes is not None and ((sizes > 0) & (sizes % _BLOCK == 0)).any():
                    yield from self.factory.case(Draw(draw.dtype, str(seed)), lengths)
                    return

    def unread(self, draw: Draw) -> Iterator[Case]:
        """Unused pages and padding hold anything, so weighing them by zero is not enough."""
        if not is_inexact(draw.dtype) or not (axes := self._padded_axes()):
            return
        factory, dimensions = self.factory, self.factory.dimensions
        wanted = (dimensions.fitted({}, budget) for budget in (TINY, SMALL, MEDIUM))
        has_slots = any(isinstance(x, Slots) for x in self.integers.structures.values())
        # A last page with one token leaves the most unread. A function draws its own, by chance.
        styles = [Style(), *(Style(PADDED if has_slots else PAST_A_BLOCK, turn) for turn in (0, 1))]
        for lengths in dict.fromkeys(wanted):
            for style in [Style()] * _DRAWS if dimensions.is_of_function else styles:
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


def _budget(length: int, lengths: Sequence[int]) -> float:
    """The last resort may cost more, since a formula that loops would otherwise have none."""
    return 2 * LARGE if length == lengths[-1] else LARGE / 2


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
