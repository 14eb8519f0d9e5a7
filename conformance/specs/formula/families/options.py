"""The families that vary what a kernel is set up with: its options, and a module's buffers."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Family
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.families.factory import SMALL
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler
from opcheck.conformance.specs.formula.families.values import ValueFamilies

_LEFT_OUT = object()


@dataclass(frozen=True)
class OptionFamilies:
    values: ValueFamilies
    more: Mapping[str, Sequence[Any]]
    """Values of the parameters beyond `values.choices`."""
    states: Mapping[int, ArgumentSampler]
    """For the buffers that may hold other values than the example's."""

    def all(self) -> tuple[Family, ...]:
        return self.more_parameters, self.option_pairs, self.buffers

    def more_parameters(self, draw: Draw) -> Iterator[Case]:
        factory = self.values.factory
        roomy = factory.dimensions.fitted({}, 8 * SMALL)
        for name, choices in self.more.items():
            for choice, lengths in itertools.product(choices, {self.values.small: 0, roomy: 0}):
                yield from factory.case(draw, lengths, params={name: choice})

    def option_pairs(self, draw: Draw) -> Iterator[Case]:
        """An option is a parameter's name, or the number of an array that may be left out."""
        factory, options = self.values.factory, dict[str | int, Sequence[Any]]()
        for name in {**self.values.choices, **self.more}:
            options[name] = [*self.values.choices.get(name, ()), *self.more.get(name, ())[:2]]
        options |= {i: [_LEFT_OUT] for i, s in enumerate(factory.samplers) if s.role.optional}
        for pair in itertools.combinations(options, 2):
            for values in itertools.product(*map(options.__getitem__, pair)):
                params = {k: v for k, v in zip(pair, values, strict=True) if isinstance(k, str)}
                for case in factory.case(draw, self.values.small, params=params):
                    arrays = [None if i in pair else x for i, x in enumerate(case.arrays)]
                    yield from factory.altered(case, arrays)

    def buffers(self, draw: Draw) -> Iterator[Case]:
        """Running statistics of 0 and 1 hide a kernel that ignores them."""
        for factor in (1.0, 1.0, 2.0**-6, 8.0) if self.states else ():

            def fill(entries: list[Array], factor: float = factor) -> None:
                for i, sampler in self.states.items():
                    entries[i] = np.asarray(sampler.drawn(draw, entries[i].shape) * factor)

            yield from self.values.factory.case(draw, self.values.small, fill)
