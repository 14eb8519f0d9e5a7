"""The families of a random formula: cases to call many times, and cases with nothing drawn."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Dtype, Family, Level
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.randomness import NO_DRAWS, REPEATED
from opcheck.conformance.specs.formula.families.factory import (
    LARGE,
    MEDIUM,
    SMALL,
    CaseFactory,
    Change,
)
from opcheck.conformance.specs.formula.random.recovery import Traced
from opcheck.conformance.specs.formula.shapes.dimensions import Lengths

_MOST_ENTRIES = 2**15  # Of a case's results, which are kept for each call.
_MANY_ROWS, _SHORT = 128, 19
# Each leaves a tail of 55 after blocks of 64.
_SEVERAL_TILES = (8375, 4151, 1079, 311, 183, 119, 55)
_MANY_DRAWS = (16439, 40055)


@dataclass(frozen=True)
class RandomFamilies:
    factory: CaseFactory
    is_recovered: bool
    """Whether single calls show all that is drawn."""
    chooses: bool

    def repeated_calls(self, draw: Draw) -> Iterator[Case]:
        dimensions = self.factory.dimensions
        numbers = range(len(dimensions.all))
        inner = [n for n in numbers if not dimensions.depth(n)]
        outer = sorted((n for n in numbers if n not in inner), key=dimensions.depth)[-1:]

        # A kernel that takes few shapes takes the example's inner lengths.
        own = {n: self.factory.example[n] for n in inner}
        whole = dict(enumerate(self.factory.example))
        is_small = dimensions.cost(self.factory.example) <= MEDIUM / 2
        yield from self._at(draw, [*[whole] * is_small, own, {}], None, is_typical=True)
        few = dict.fromkeys(inner, _SHORT)
        many = [few | dict.fromkeys(outer, _MANY_ROWS >> halved) for halved in range(6)]
        yield from self._at(draw, many if self.chooses else [few], self._alike, most=2 * MEDIUM)
        # Where flags are recovered, single calls have shown all that large cases can.
        lengths = _SEVERAL_TILES[2 * (self.is_recovered and not self.chooses) :]
        longest = [n for n in numbers if dimensions.depth(n) <= (not self.is_recovered)]
        ladders = [[{n: x} for x in lengths] for n in sorted(longest, key=dimensions.depth)[:3]]
        for ladder in ladders or [[{}]] * self.chooses:
            change = self._peaked if self.chooses else self._alike
            yield from self._at(draw, ladder, change, level="standard")

    def many_draws(self, draw: Draw) -> Iterator[Case]:
        """Enough flags to show a rate in one call, and few enough for an interpreter."""
        dimensions = self.factory.dimensions
        for number, length in product(range(len(dimensions.all)), _MANY_DRAWS):
            lengths = dimensions.fitted(
                dict.fromkeys(range(len(dimensions.all)), 1) | {number: length}, 0
            )
            if dimensions.cost(lengths) <= LARGE:
                yield from self.factory.case(draw, lengths, grad=False)

    def _at(
        self,
        draw: Draw,
        choices: Sequence[Mapping[int, int]],
        change: Change | None,
        *,
        most: float = MEDIUM,
        level: Level = "quick",
        is_typical: bool = False,
    ) -> Iterator[Case]:
        """At the first of these lengths that can be afforded."""
        dimensions = self.factory.dimensions
        for wanted in choices:
            lengths = self._within(wanted)
            if dimensions.cost(lengths) > most + 2 * dimensions.overhead:
                continue
            options: dict[str, Any] = {
                "level": level,
                "is_typical": is_typical,
                "traits": (REPEATED,),
            }
            for case in self.factory.case(draw, lengths, change, **options):
                if sum(math.prod(y.shape) for y in case.outputs) <= _MOST_ENTRIES:
                    yield (self._with_backward(case) if is_typical else replace(case, grad=False))
                    return

    def _within(self, wanted: Mapping[int, int]) -> Lengths:
        dimensions = self.factory.dimensions
        least = dimensions.cost(dimensions.fitted({}, 0))
        return dimensions.fitted(wanted, least + (SMALL if self.chooses else SMALL / 4))

    def _with_backward(self, case: Case) -> Case:
        """It may be nudged if the draws do not depend on the inputs."""
        formula = self.factory.formula
        traced = Traced(formula, case)
        if traced.is_whole or not formula.differentiated:
            return replace(case, grad=False)
        if traced.lineage.choices or any(x.cuts and x.rate is None for x in traced.lineage.sites):
            return case
        samplers = [self.factory.samplers[i] for i in formula.differentiated]
        if any(x.is_complex or x.kind not in ("real", "positive") for x in samplers):
            return case
        # A step of this size loses about as much to rounding as to curvature.
        eps = max(Dtype.of(case.arrays[i].dtype.name).eps for i in formula.differentiated)
        return replace(case, nudge=max(eps ** (1 / 3) / 2, 2.0**-10))

    def _varied(self) -> list[int]:
        kinds = ("real", "positive", "range", "probabilities")
        return [i for i, sampler in enumerate(self.factory.samplers) if sampler.kind in kinds]

    def _alike(self, entries: list[Array]) -> None:
        """Equal rows have one distribution, and a draw that they share makes them equal too.

        Where draws are summed, positive terms let a shared one show in the variance.
        """
        for i in self._varied():
            x = entries[i]
            if x.ndim and x.size and (x.ndim > 1 or self.factory.samplers[i].kind == "range"):
                first = x[(slice(1),) * max(x.ndim - 2, 1)]
                x = np.array(np.broadcast_to(first, x.shape))
            is_plain = self.chooses or self.factory.samplers[i].is_complex
            entries[i] = x if is_plain else np.abs(x)

    def _peaked(self, entries: list[Array]) -> None:
        """Most of the weight on the first token, the last, and one at the start of a tile."""
        self._alike(entries)
        for i in [i for i in self._varied() if entries[i].ndim and entries[i].size]:
            x, length = entries[i], entries[i].shape[-1]
            if x.size == max(y.size for y in entries) and length > 3 and x.dtype.kind == "f":
                places = [0, 2 ** ((length - 2).bit_length() - 1), length - 1]
                if self.factory.samplers[i].kind == "real":
                    x[..., places] = x.max() + length.bit_length() * 0.75 + np.array([0, 0.25, 0.5])
                else:
                    x[..., places] = x.sum(-1, keepdims=True) * np.array([1.5, 2, 2.5])


def without_draws(factory: CaseFactory, off: Mapping[str, Any], others: Sequence[Family]) -> Family:
    """Those families' cases again, with the parameters that leave nothing to chance."""

    def no_draws(draw: Draw) -> Iterator[Case]:
        for case in (case for family in others for case in family(draw)):
            changed = replace(case, params={**case.params, **off}, traits=(*case.traits, NO_DRAWS))
            yield from factory.altered(changed, case.arrays, is_typical=case.is_typical)

    return no_draws
