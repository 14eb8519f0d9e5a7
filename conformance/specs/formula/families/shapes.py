"""The families of a formula that try shapes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import ORDINARY, Shape, Style
from opcheck.conformance.cases.structures.sequences import ONE_TOKEN, Segments
from opcheck.conformance.model import Case, Family, UsageError, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.factory import (
    HUGE,
    LARGE,
    MEDIUM,
    SMALL,
    TINY,
    CaseFactory,
)
from opcheck.conformance.specs.formula.shapes.dimensions import Dimensions, Lengths

_SHORT = (1, 2, 3, 7, 17, 33, 129, 257)
_LONG_ROWS = (2**17 + 3, 2**14 + 3, 4099, 1027)
_MANY_ROWS = (4099, 1027)
_WHOLE_TILES = 256
_PAST_16_BITS = 2**16 + 3
SPIKES = "spikes"


@dataclass(frozen=True)
class ShapeFamilies:
    factory: CaseFactory

    def all(self) -> tuple[Family, ...]:
        return (
            self.empty,
            self.lengths,
            self.remainders,
            self.tiles,
            self.aligned,
            self.long_axes,
            *[self.whole_tiles] * self.factory.formula.is_users,
            self.large,
        )

    @property
    def _numbers(self) -> range:
        return range(len(self.factory.dimensions.all))

    def _fits(self, wanted: Mapping[int, int], budget: float, most: float) -> Lengths | None:
        dimensions = self.factory.dimensions
        lengths = dimensions.fitted(wanted, budget)
        least = dimensions.cost(dimensions.fitted({}, 0))
        return (
            lengths
            if dimensions.cost(lengths) <= max(most, 2 * least) + 2 * dimensions.overhead
            else None
        )

    def _at(
        self, draw: Draw, wanted: Mapping[int, int], budget: float, most: float, **options: Any
    ) -> list[Case]:
        """The other dimensions give way to `budget`. A case still over `most` is left out."""
        if (lengths := self._fits(wanted, budget, most)) is None:
            return []
        first = next(
            (i for i, sampler in enumerate(self.factory.samplers) if sampler.is_free), None
        )
        if first is not None and max(lengths, default=0) > 1024:

            def spiked(entries: list[Array]) -> None:
                entries[first] = values.with_spikes(
                    entries[first], math.sqrt(draw.limits.max) / 4 if is_inexact(draw.dtype) else 0
                )

            if cases := list(self.factory.case(draw, lengths, spiked, traits=(SPIKES,), **options)):
                return cases
        return list(self.factory.case(draw, lengths, **options))

    def empty(self, draw: Draw) -> Iterator[Case]:
        for number in self._numbers:
            yield from self._at(draw, {number: 0}, TINY, MEDIUM)

    def lengths(self, draw: Draw) -> Iterator[Case]:
        yield from self._at(draw, dict.fromkeys(self._numbers, 1), TINY, MEDIUM)
        for number in self._numbers:
            for length in sorted({self.factory.dimensions.all[number].snapped(n) for n in _SHORT}):
                yield from self._at(draw, {number: length}, TINY, MEDIUM)

    def remainders(self, draw: Draw) -> Iterator[Case]:
        """Each length of a vector loop's tail, after one whole block."""
        dimensions = self.factory.dimensions
        inner = [number for number in self._numbers if dimensions.depth(number) == 0]
        step = max((dimensions.all[number].step for number in inner), default=64)
        for turn in range(0, 64, step):
            # Odd strides, so that each dimension meets every remainder, and no two are in step.
            wanted = {
                number: 64 + (turn * (1 + 10 * place) + 5 * place) % 64
                for place, number in enumerate(inner)
            }
            yield from self._at(draw, wanted, TINY, MEDIUM / 2) if inner else ()

    def tiles(self, draw: Draw) -> Iterator[Case]:
        """Several blocks of 128 on two axes at once, with a part of one left over."""
        inner = [number for number in self._numbers if self.factory.dimensions.depth(number) <= 1]
        together = self._at(draw, {n: 259 + 14 * i for i, n in enumerate(inner)}, MEDIUM, LARGE / 2)
        yield from together
        for first, second in () if together else itertools.combinations(inner[:3], 2):
            yield from self._at(draw, {first: 259, second: 273}, MEDIUM, LARGE / 2)

    def aligned(self, draw: Draw) -> Iterator[Case]:
        """Fast paths run only on these."""
        depths = {number: self.factory.dimensions.depth(number) for number in self._numbers}
        for length in (16, 64, 128, 256):
            yield from self._at(
                draw, {n: length for n in depths if depths[n] <= 1}, SMALL, LARGE / 4
            )
        for number in (number for number in depths if depths[number] == 0):
            for length in (1024, 8192):
                yield from self._at(draw, {number: length}, SMALL, LARGE / 4, level="standard")

    def whole_tiles(self, draw: Draw) -> Iterator[Case]:
        """Several along a sequence, for a kernel that takes only the example's size of a head."""
        dimensions, example = self.factory.dimensions, self.factory.example
        inner = {n: example[n] for n in self._numbers if not dimensions.depth(n)}
        outer = [n for n in self._numbers if n not in inner and example[n] < _WHOLE_TILES]

        def at_unit_scale(entries: list[Array]) -> None:
            """An example of small numbers has a flat softmax."""
            for i, sampler in enumerate(self.factory.samplers):
                entries[i] = entries[i] / min(sampler.scale, 1) if sampler.is_free else entries[i]

        for number in sorted(outer, key=example.__getitem__)[-1:] if inner else ():
            # Under a causal mask, only many queries see many keys.
            peers = [n for n in outer if dimensions.depth(n) == dimensions.depth(number)]
            ways = (inner | dict.fromkeys(long, _WHOLE_TILES) for long in (peers, [number]))
            if lengths := next(filter(None, (self._fits(x, SMALL, LARGE / 2) for x in ways)), None):
                yield from self.factory.case(draw, lengths, at_unit_scale)

    def long_axes(self, draw: Draw) -> Iterator[Case]:
        """Long rows, long sums and many rows: each dimension as long as can be afforded."""
        for number in self._numbers:
            for length in self._long(number):
                if cases := self._at(draw, {number: length}, MEDIUM, LARGE, level="standard"):
                    yield from cases
                    break

    def _long(self, number: int) -> tuple[int, ...]:
        """An index must outgrow 16 bits, as a token's does."""
        dimensions = self.factory.dimensions
        is_indexed = not dimensions.integers.limit_axes.isdisjoint(dimensions.all[number].places)
        return _MANY_ROWS if dimensions.depth(number) and not is_indexed else _LONG_ROWS

    def _new(self, coarse: Dimensions) -> list[int]:
        """The dimensions that the other families do not have."""
        known = [dimension.axes for dimension in coarse.all]
        return [n for n, d in enumerate(self.factory.dimensions.all) if d.axes not in known]

    def beyond(self, coarse: Dimensions, has_softmax: Callable[[], bool]) -> tuple[Family, ...]:
        """The families in which each axis varies by itself, as far as the formula lets it."""
        new = self._new(coarse)

        def at(draw: Draw, wanted: Mapping[int, int], *budgets: float, **more: Any) -> list[Case]:
            cases = self._at(draw, wanted, *budgets, **more)
            return [
                case
                if coarse.can_make([x.shape for x in case.arrays])
                else replace(case, ruled_out_by=(*case.ruled_out_by, "equal-axes"))
                for case in cases
            ]

        def parted_axes(draw: Draw) -> Iterator[Case]:
            examples = [self.factory.example[number] for number in new]
            for turn in (1, -1) if len(new) > 1 else ():
                lengths = [min(n, 24) + 1 + i for i, n in enumerate(examples[::turn])][::turn]
                yield from at(draw, dict(zip(new, lengths, strict=True)), SMALL, MEDIUM)
            for number, example in zip(new, examples, strict=True):
                wanted = {1, 2, 3, 17, 131, min(example + 1, 257)} - {example}
                for length in sorted(set(map(self.factory.dimensions.all[number].snapped, wanted))):
                    yield from at(draw, {number: length}, SMALL, MEDIUM)

        def empty_axes(draw: Draw) -> Iterator[Case]:
            for number in self._numbers:
                if number in new and has_softmax():  # Queries with no key have no right answer.
                    continue
                ones = {**dict.fromkeys(self._numbers, 1), number: 0}
                yield from at(draw, {number: 0}, TINY, MEDIUM) if number in new else ()
                yield from at(draw, ones, TINY, MEDIUM) if len(ones) > 1 else ()

        def longest_axes(draw: Draw) -> Iterator[Case]:
            structures = coarse.integers.structures.values()
            is_packed = any(isinstance(one, Segments) for one in structures)
            style = Style(ONE_TOKEN, 2) if is_packed else ORDINARY  # One sequence takes it all.
            for number in self._numbers:
                longest = {number: self._long(number)[0]}
                was_tried = longest[number] > _PAST_16_BITS and self._fits(longest, MEDIUM, LARGE)
                if number in new or not was_tried:
                    wanted = {number: _PAST_16_BITS}
                    yield from at(draw, wanted, MEDIUM, LARGE, level="standard", style=style)

        return parted_axes, empty_axes, longest_axes

    def large(self, draw: Draw) -> Iterator[Case]:
        """More than 2²¹ entries in the largest argument."""
        dimensions = self.factory.dimensions
        shapes = dimensions.example_shapes[: len(self.factory.formula.convention.inputs)]
        largest = max(range(len(shapes)), key=lambda i: math.prod(shapes[i]))
        own = [
            n
            for n in self._numbers
            if any(array == largest for array, _, _ in dimensions.all[n].axes)
        ]
        own.sort(key=dimensions.depth)
        # A wide innermost axis, if the others can stay short; else the outermost takes the growth.
        for wanted in (
            ({own[0]: 1027} if len(own) > 1 else {}, {}) if own and all(shapes[largest]) else ()
        ):
            lengths = list(dimensions.fitted(wanted, MEDIUM))
            while math.prod(dimensions.shapes(lengths)[largest]) <= 2**21:
                lengths[own[-1]] += 1 + lengths[own[-1]] // 16
            chosen = {number: lengths[number] for number in own}
            if cases := self._at(draw, chosen, LARGE, HUGE, level="standard"):
                yield from cases
                return

    def asked(self, shapes: Mapping[str, Shape], draw: Draw) -> Iterator[Case]:
        """The case in which some arguments have these shapes, and the others follow."""
        dimensions, names = self.factory.dimensions, self.factory.formula.convention.arrays
        given = [
            shape if len(shape := shapes.get(name, ())) == len(example) and name in shapes else None
            for name, example in zip(names, dimensions.example_shapes, strict=True)
        ]
        wanted = {
            number: length
            for number, length in enumerate(dimensions.lengths(given))
            if any(given[array] is not None for array, _ in dimensions.all[number].places)
        }
        lengths = dimensions.with_room(
            [wanted.get(number, length) for number, length in enumerate(self.factory.example)],
            wanted,
        )
        made = dict(zip(names, dimensions.shapes(lengths), strict=True))
        if dimensions.cost(lengths) > 16 * HUGE:
            raise UsageError(
                f"the reference for {shapes} would take minutes and gigabytes; name a smaller shape"
            )
        if all(made[name] == shape for name, shape in shapes.items()):
            yield from (
                replace(case, may_refuse=False)
                for case in self.factory.case(draw, lengths, any_size=True)
                if all(case.arrays[names.index(name)].shape == shapes[name] for name in shapes)
            )
