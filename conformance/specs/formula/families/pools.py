"""A formula's cases for the check of batch invariance. They need no reference, so may be large."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opcheck.conformance.cases.batches.calling import FEWEST_ROWS, MOST_ENTRIES, MOST_ROWS, Wish
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.indices import BlockTable, Slots
from opcheck.conformance.cases.structures.scene import Limit, Place
from opcheck.conformance.cases.structures.sequences import Lengths, Segments, Sequences
from opcheck.conformance.model import Case
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.specs.formula.families.factory import HUGE, CaseFactory
from opcheck.conformance.specs.formula.shapes import costs

_SMALL_LENGTHS = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
_MOST_DISTINCT_ROWS = 1056  # Where a batch may not repeat a row, a pool is the largest batch.
_MOST_SHARED_ENTRIES = 2**22
_MOST_COST = HUGE
_LAYOUTS = (Sequences, BlockTable, Slots)
_FEWEST_TOKENS = 9  # Of a mean sequence.


@dataclass(frozen=True)
class FormulaCalling:
    factory: CaseFactory

    @property
    def weights(self) -> Collection[str]:
        convention = self.factory.formula.convention
        return convention.arrays[len(convention.inputs) :]

    @property
    def params(self) -> Mapping[str, Any]:
        return self.factory.formula.params

    def varies(self, place: Place) -> bool:
        return bool(self._of({place}))

    def is_free(self, array: int) -> bool:
        return self.factory.samplers[array].is_free

    def results(self, arrays: Sequence[Array], params: Mapping[str, Any]) -> list[Array]:
        formula = self.factory.formula
        with torch.no_grad():
            return [to_array(y) for y in formula(formula.tensors(arrays), params)]

    def _of(self, places: Collection[Place]) -> list[int]:
        every = enumerate(self.factory.dimensions.all)
        return [n for n, dimension in every if not set(places).isdisjoint(dimension.places)]

    def _case(self, draw: Draw, lengths: tuple[int, ...]) -> Case | None:
        factory = self.factory
        cases = factory.case(draw, lengths) if factory.takes(draw.dtype) else iter(())
        return next(map(factory.finished, cases), None)

    def small(self, draw: Draw) -> Iterator[Case]:
        """Lengths that differ in the example differ here, so that axes can be told apart."""
        dimensions, example = self.factory.dimensions, self.factory.example
        short = dict(zip(sorted(set(example)), _SMALL_LENGTHS, strict=False))
        structures = dimensions.integers.structures.values()
        tokens = {n for x in structures if isinstance(x, Segments) for n in dimensions.of(x.limit)}
        tokens = set() if dimensions.is_of_function else tokens
        tried = (
            [short.get(n, n) * (4 if i in tokens else 1) for i, n in enumerate(example)],
            [n if n > 1 else 3 for n in dimensions.small],
            [n if n > 1 else 3 for n in example],
        )
        for wanted in tried:
            pairs = zip(dimensions.all, wanted, strict=True)
            lengths = dimensions.with_room([d.snapped(max(n, d.least)) for d, n in pairs], {})
            if dimensions.cost(lengths) <= HUGE and (case := self._case(draw, lengths)):
                yield case
                return
        yield from filter(None, [self._case(draw, example)])

    def pool(self, small: Case, wish: Wish, draw: Draw) -> tuple[Case, float] | None:
        """A few rows grow as long as they can, and then there come as many as can."""
        best, reached = None, 0
        for length in sorted(wish.lengths) or [0]:
            if best and best[1] * (length / reached) ** 2 > _MOST_COST:  # As attention grows.
                break
            if few := self._drawn(wish, draw, FEWEST_ROWS, length, is_needed=not length):
                best, reached = few, length
        if best is None:
            return None if wish.lengths else (small, self._cost(small))
        count = MOST_ROWS if wish.batching.may_repeat else _MOST_DISTINCT_ROWS
        while count > FEWEST_ROWS:
            is_cheap = best[1] * count / FEWEST_ROWS <= _MOST_COST
            if is_cheap and (many := self._drawn(wish, draw, count, reached)):
                return many
            count //= 2
        return best

    def _drawn(
        self, wish: Wish, draw: Draw, count: int, length: int, *, is_needed: bool = False
    ) -> tuple[Case, float] | None:
        for is_thin in (False, True)[: 1 + bool(length)]:
            if (lengths := self._lengths(wish, count, length, is_thin=is_thin)) is None:
                break
            sizes = list(map(math.prod, self.factory.dimensions.shapes(lengths)))
            own = sum(sizes[i] for i in wish.batching.sliced)
            if is_needed or (own <= MOST_ENTRIES and sum(sizes) - own <= self._most_shared):
                case = self._case(draw, lengths)
                return (case, self._cost(case)) if case else None
        return None

    @property
    def _most_shared(self) -> int:
        return max(_MOST_SHARED_ENTRIES, sum(x.example.size for x in self.factory.samplers))

    def _cost(self, case: Case) -> float:
        """Of its forward pass. `Dimensions.cost` is a reference's, and far more for a loop."""
        formula = replace(self.factory.formula, differentiated=())
        tensors = formula.tensors(case.present().arrays)
        return float(costs.of_steps(formula, [(tensors, case.params)]).sum()) + case.size

    def _batch_dimensions(self, wish: Wish) -> tuple[list[int], list[int]]:
        """Those that count the rows, and those that count the tokens of all rows."""
        places = wish.batching.places(packed=False)
        rows = self._of(places)
        if self.factory.dimensions.is_of_function:  # Several parameters may bear on one axis.
            every = self.factory.dimensions.all
            rows = sorted(rows, key=lambda n: -len(places.intersection(every[n].places)))[:1]
        return rows, [n for n in self._of(wish.batching.places(packed=True)) if n not in rows]

    def _outer(self, wish: Wish) -> list[int]:
        """The dimensions that are neither the batch's, nor the limit of a layout's integers."""
        dimensions = self.factory.dimensions
        layouts = (x for x in dimensions.integers.structures.values() if isinstance(x, _LAYOUTS))
        taken = {n for one in layouts for n in dimensions.of(one.limit)}
        taken.update(*self._batch_dimensions(wish))
        return [n for n in range(len(dimensions.all)) if n not in taken]

    def _is_of_heads(self, number: int) -> bool:
        """Whether it is an axis before the last, in arrays of three axes or more."""
        dimensions = self.factory.dimensions
        ranks = (len(dimensions.example_shapes[i]) for i, _ in dimensions.all[number].places)
        return dimensions.depth(number) > 0 and max(ranks, default=0) > 2

    def _within_a_row(self, wish: Wish) -> list[dict[int, int]]:
        """Dimensions that grow together, each with the entries that one step of it stands for."""
        dimensions, example = self.factory.dimensions, self.factory.example
        rows, tokens = self._batch_dimensions(wish)
        found = [dict.fromkeys(tokens, 1)] * bool(tokens)
        for one in dimensions.integers.structures.values():
            own = [n for n in dimensions.of(Limit(one.limit.axes[:1])) if n not in rows + tokens]
            if isinstance(one, Lengths) and own:
                is_paged = one.page is not None and len(one.limit.axes) > 1
                page = one.page.at(dimensions.example_shapes) if one.page and is_paged else 1
                found.append({own[0]: page})
        others, independent = self._outer(wish), self._of(wish.independent)
        summed = [n for n in others if n not in independent]
        if not (found or summed):  # A pointwise kernel may treat the end of a row apart.
            return [{n: 1} for n in others if not dimensions.depth(n)][:1]
        for length in sorted({example[n] for n in summed}, reverse=True):
            apart = {n: 1 for n in summed if example[n] == length}
            # A kernel may need as many queries as keys, if its example has.
            alike = {n: 1 for n in others if example[n] == length and self._is_of_heads(n)}
            found += [apart | alike, apart] if alike.keys() - apart.keys() else [apart]
        return found

    def _lengths(
        self, wish: Wish, count: int, length: int, *, is_thin: bool
    ) -> tuple[int, ...] | None:
        """With `is_thin` it has fewer heads, to make room for long rows."""
        dimensions, example = self.factory.dimensions, self.factory.example
        rows, tokens = self._batch_dimensions(wish)
        within = self._within_a_row(wish)[wish.axis :][:1] if length else [{}]
        if not (rows and within):
            return None
        wanted = {}
        for n in filter(self._is_of_heads, self._outer(wish) if is_thin else ()):
            wanted[n] = _halved(example[n])
        wanted |= dict.fromkeys(self._of(wish.single), 1) | dict.fromkeys(rows, count)
        if not dimensions.is_of_function:
            each = {n: max(example[n] // max(example[rows[0]], 1), _FEWEST_TOKENS) for n in tokens}
            wanted |= {n: count * each[n] for n in tokens}
        for n, step in within[0].items():
            is_total = n in tokens and not dimensions.is_of_function
            # The longest of sequences that share an axis at random has about thrice their mean.
            wanted[n] = count * length // 3 if is_total else max(length // step, 2)
        given = [d.snapped(wanted.get(n, example[n])) for n, d in enumerate(dimensions.all)]
        return dimensions.with_room(given, wanted)


def _halved(length: int) -> int:
    """As often as leaves it even, so that heads still share keys in whole groups."""
    return _halved(length // 2) if length and length % 4 == 0 else length
