"""Which calls an opaque function is put to. They get their values later, for each dtype."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np

from opcheck.conformance.model import Level
from opcheck.conformance.specs.opaque.calling.example import Example, Spelling
from opcheck.conformance.specs.opaque.finding import settings, shapes, values
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.specs.opaque.finding.settings import Parameter
from opcheck.conformance.specs.opaque.finding.shapes import FreeAxis

Values = Literal["given", "signed", "range", "zeros", "whole", "large", "small"]
_MOST_BASES, _MOST_PAIRS, _MOST_EMPTY = 3, 8, 16
_MOST_RESULTS = 2**21
_POSITIONS = frozenset(["index", "k", "start", "starts", "offsets"])
_LENGTHS: tuple[tuple[int, Level], ...] = ((1, "quick"), (35, "quick"), (1031, "standard"))


@dataclass(frozen=True, eq=False)
class Plan:
    example: Example
    traits: tuple[str, ...] = ()
    values: Values = "signed"
    level: Level = "quick"
    spelling: Spelling = Spelling()  # noqa: RUF009
    may_refuse: bool = False
    is_eager_only: bool = False
    is_claimed: bool = False
    """Whether the user says that the call is valid, so that it is made whatever comes of it."""
    emptied: FreeAxis | None = None
    """The axis to set to 0."""


@dataclass(frozen=True, eq=False)
class Planner:
    explorer: Explorer
    examples: Sequence[Example]
    parameters: Sequence[Parameter]
    may_broadcast: bool
    given: Mapping[str, Sequence[Any]]
    """The user's own values for some parameters."""
    fixed: frozenset[str] = frozenset()
    """The arrays whose shapes must stay."""

    def _keeps_fixed(self, example: Example) -> bool:
        arrays = self.examples[0].arrays
        return all(example.arrays[name].shape == arrays[name].shape for name in self.fixed)

    @cached_property
    def bases(self) -> list[Example]:
        """A few examples that differ in more than their lengths, the highest ranks first."""
        unlike: dict[object, Example] = {}
        for x in sorted(self.examples, key=lambda x: (-min(x.lead.ndim, 2), -len(x.dtypes))):
            unlike.setdefault(tuple((name, a.ndim) for name, a in x.arrays.items()), x)
        found: list[Example] = []
        for example in islice(unlike.values(), 2 * _MOST_BASES):
            if example.lead.ndim == 1 and not found and not self.fixed:
                example = shapes.with_batch(self.explorer, example, 2) or example
            found.append(shapes.regular(self.explorer, example, self.fixed))
        return found

    @cached_property
    def _ranks(self) -> list[Example]:
        return list(filter(self._keeps_fixed, shapes.ranks(self.explorer, self.bases[0])))

    @cached_property
    def _broadcasts(self) -> list[tuple[Example, str]]:
        found = shapes.broadcasts(self.explorer, self.bases[0]) if self.may_broadcast else ()
        return [pair for pair in found if self._keeps_fixed(pair[0])]

    def _axes(self, example: Example) -> list[FreeAxis]:
        found = shapes.free_axes(self.explorer, example)
        return [axis for axis in found if self.fixed.isdisjoint(dict(axis.places))]

    def families(self) -> dict[str, list[Plan]]:
        bases = self.bases[:_MOST_BASES]
        special: list[Values] = ["zeros", "whole", "large", "small"]
        return {
            "example": [Plan(example, values="given") for example in self.examples],
            "both-signs": [*map(Plan, bases), Plan(bases[0], values="range")],
            "special-values": [Plan(bases[0], (f"{x} values",), x) for x in special],
            "lengths": list(self._lengths()),
            "ranks": [
                *map(Plan, self._ranks),
                *(Plan(example, (f"broadcast {name}",)) for example, name in self._broadcasts),
            ],
            "empty-axes": list(islice(_unlike(self._empty()), _MOST_EMPTY)),
            "parameters": self.parameter_plans,
        }

    def _lengths(self) -> Iterator[Plan]:
        base, axes = self.bases[0], self._axes(self.bases[0])[:4]
        results: dict[FreeAxis, dict[int, int]] = {axis: {} for axis in axes}
        for length, level in _LENGTHS:
            for axis in (axis for axis in axes if shapes.may_be(base, axis, length)):
                # Paddle takes a window that is larger than its image, which is no valid input.
                if length < axis.length and "kernel_size" in base.params and not axis.carried:
                    continue
                if self._results_at(axis, length, results[axis]) > _MOST_RESULTS:
                    continue
                if found := self.explorer.tried(other := shapes.resized(base, axis.places, length)):
                    results[axis][length] = found[1].size
                    yield Plan(other, level=level, is_eager_only=length > 1)

    def _results_at(self, axis: FreeAxis, length: int, known: Mapping[int, int]) -> float:
        """Their entries may grow as any power of a length, which the shorter cases show."""
        longest = max(known, default=0)
        if longest <= axis.length or not (own := self.explorer.tried(self.bases[0])):
            return 0
        power = math.log(max(known[longest] / max(own[1].size, 1), 1), longest / axis.length)
        return float(known[longest] * (length / longest) ** power)

    def _empty(self) -> Iterator[Plan]:
        batched = [x for x in self._ranks if x.lead.ndim == self.bases[0].lead.ndim + 1]
        spread = [example for example, _ in self._broadcasts]
        is_image = any(parameter.name in ("data_format", "stride") for parameter in self.parameters)
        for example in [self.bases[0], *batched, *spread, *self.bases[1:_MOST_BASES]]:
            for axis in self._axes(example):
                is_first = any(place == 0 for _, place in axis.places)
                # Frameworks take an empty batch of images, but no empty image or filter.
                is_batch = [a for name, a in axis.places if name == example.tested[0]] in ([0], [1])
                has_zero = 0 in np.ravel(example.params.get("shape") or ())  # It means "as it was".
                axis = (
                    replace(axis, carried=None) if (is_image and not is_batch) or has_zero else axis
                )
                is_pointed_into = not axis.carried and not _POSITIONS.isdisjoint(example.params)
                is_wanted = (example in self.bases or is_first) and not is_pointed_into
                if is_wanted and shapes.may_be(example, axis, 0):
                    yield Plan(example, emptied=axis)

    @cached_property
    def parameter_plans(self) -> list[Plan]:
        plans: list[Plan] = []
        taken: dict[str, list[Any]] = {}
        weighted = self.bases[0]
        for parameter in self.parameters:
            if other := settings.with_weight(self.explorer, weighted, parameter):
                plans.append(Plan(weighted := other))
            for base in self.bases:
                for value in self._values(parameter, base):
                    is_new = value not in taken.setdefault(parameter.name, [])
                    # A flag often chooses other code for each rank.
                    if (is_new or isinstance(value, bool)) and (
                        other := self._set(base, {parameter.name: value})
                    ):
                        taken[parameter.name] += [value] * is_new
                        plans.append(Plan(other, is_eager_only=not is_new))
        pairs = (self._set(weighted, pair) for pair in settings.pairs_of(taken))
        chosen = islice(filter(None, islice(pairs, 4 * _MOST_PAIRS)), _MOST_PAIRS)
        return plans + [Plan(x, level="standard", is_eager_only=True) for x in chosen]

    def _values(self, parameter: Parameter, base: Example) -> Sequence[Any]:
        if parameter.name in self.given:
            return self.given[parameter.name]
        # A user's formula says nothing of the numbers that its kernel must take.
        is_varied = self.explorer.is_own_reference
        return settings.other_values(parameter, base, are_numbers_varied=is_varied)

    def _set(self, base: Example, params: Mapping[str, Any]) -> Example | None:
        if not base.arrays.keys().isdisjoint(params) or settings.spoils_soft_labels(base, params):
            return None
        if params.get("upper", was := base.params.get("upper")) != was:
            base = values.with_triangles(base, "upper" if params["upper"] else "lower")
        others = (x.with_params(params) for x in (base, shapes.squared(base)))
        return next((x for x in others if self._keeps_fixed(x) and self.explorer.tried(x)), None)


def _unlike(plans: Iterable[Plan]) -> Iterator[Plan]:
    seen = set()
    for plan in plans:
        assert plan.emptied is not None
        if (outline := shapes.resized(plan.example, plan.emptied.places, 0).outline) not in seen:
            seen.add(outline)
            yield plan
