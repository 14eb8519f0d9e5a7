"""An example that is a function of its lengths, which knows best what is valid."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import NoRoom, Shape, Style
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.specs.formula.shapes import costs
from opcheck.conformance.specs.formula.shapes.dimensions import Dimension, Dimensions, Lengths
from opcheck.conformance.specs.formula.shapes.trials import StandIn, Trials

_SEEDS = range(4)  # A function that draws its sizes is measured on so many.


@dataclass(frozen=True)
class Recipe:
    lengths: Mapping[str, int]
    """The function's integer parameters, as the example has them."""
    make: Callable[[Mapping[str, int], int], StandIn]
    """From values of those, and a seed."""

    def made(self, changes: Mapping[str, int], seed: int = 0) -> StandIn | None:
        with suppress(Exception):
            return self.make({**self.lengths, **changes}, seed)
        return None

    def derived_params(self) -> set[str]:
        """The formula's parameters that change with the lengths, or with the seed."""
        changes = [{}, {}, *({name: 2 * length} for name, length in self.lengths.items())]
        first, *others = (
            given[1] for given in map(self.made, changes, range(len(changes))) if given
        )
        return {
            name
            for other in others
            for name, x in other.items()
            if repr(x) != repr(first.get(name))
        }


@dataclass(frozen=True)
class _Made:
    given: StandIn
    kept: Collection[int]

    @property
    def shapes(self) -> list[Shape]:
        return _shapes(self.given)

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.given[1])

    def array(self, number: int) -> Array | None:
        return to_array(self.given[0][number]) if number in self.kept else None


def _shapes(given: StandIn) -> list[Shape]:
    return [tuple(x.shape) for x in given[0]]


Changes: TypeAlias = Mapping[str, int]


class RecipeDimensions(Dimensions):
    is_of_function = True

    def __init__(
        self, trials: Trials, recipe: Recipe, kept: Collection[int], fixed: Collection[int]
    ) -> None:
        """The arrays in `kept` have the function's own values, and those in `fixed` one shape."""
        self._recipe, self._kept = recipe, set(kept)
        found = (self._varying(trials, *item) for item in recipe.lengths.items())
        free = [d for d in found if d and not any(array in fixed for array, _ in d.places)]
        super().__init__(trials, free)

    def keep(self, arrays: Iterable[int]) -> None:
        self._kept.update(arrays)

    def _varying(self, trials: Trials, name: str, length: int) -> Dimension | None:
        def shapes(value: int) -> list[list[Shape]]:
            made = (self._recipe.made({name: value}, seed) for seed in _SEEDS)
            return [_shapes(given) if given else trials.shapes for given in made]

        def is_valid(step: int) -> bool:
            others = (n for n in (length + step, length - step) if n > 0)
            return any(self._accepts(trials, {name: n}) for n in others)

        axes = {
            (array, axis, 1)
            for before, after in zip(shapes(length), shapes(2 * length), strict=True)
            for array, pair in enumerate(zip(before, after, strict=True))
            for axis, (old, new) in enumerate(zip(*pair, strict=True))
            if old != new
        }
        return Dimension(tuple(sorted(axes)), length, name=name).with_step(is_valid)

    def _accepts(self, trials: Trials, changes: Changes) -> bool:
        made = (self._recipe.made(changes, seed) for seed in _SEEDS)
        return any(given and trials.accepts(given) for given in made)

    def _named(self, lengths: Sequence[int]) -> Changes:
        return {d.name: int(length) for d, length in zip(self.all, lengths, strict=True)}

    def _takes(self, trials: Trials, lengths: Sequence[int]) -> bool:
        return self._accepts(trials, self._named(lengths))

    def _counted(self, trials: Trials, lengths: Sequence[int]) -> Array:
        found = []
        for given in filter(None, (self._recipe.made(self._named(lengths), s) for s in _SEEDS)):
            with suppress(Exception):
                found.append(costs.of_steps(trials.formula, [given]))
        is_regular = len(set(map(len, found))) == 1
        return np.asarray(np.mean(found, 0) if is_regular else np.concatenate(found) / len(found))

    def frame(self, draw: Draw, lengths: Lengths, style: Style) -> _Made:
        made = (self._recipe.made(self._named(lengths), int(s)) for s in draw.integers(2, 0, 2**31))
        for given in filter(None, made):
            return _Made(given, self._kept)
        raise NoRoom

    def shapes(self, lengths: Sequence[int]) -> list[Shape]:
        """About those that the function gives, without calling it."""
        shapes = [list(map(float, shape)) for shape in self.example_shapes]
        for dimension, length in zip(self.all, lengths, strict=True):
            for array, axis in dimension.places:
                shapes[array][axis] *= length / dimension.example
        return [tuple(map(math.ceil, shape)) for shape in shapes]

    def with_room(self, given: Sequence[int], wanted: Mapping[int, int]) -> Lengths:
        return tuple(given)
