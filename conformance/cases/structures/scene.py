"""The integer arrays of one case. They are drawn together, since one may depend on another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model.arrays.entries import Array

Shape: TypeAlias = tuple[int, ...]
Place: TypeAlias = tuple[int, int]
"""An array, and an axis of it."""


class NoRoom(Exception):
    """No valid integers exist at these shapes, as for more tokens than slots."""


@dataclass(frozen=True)
class Limit:
    """The product of some axes' lengths, if there are any, plus a constant."""

    axes: tuple[Place, ...] = ()
    more: int = 0

    def at(self, shapes: Sequence[Shape]) -> int:
        product = math.prod(shapes[array][axis] for array, axis in self.axes) if self.axes else 0
        return max(product + self.more, 0)


class Style(NamedTuple):
    """What a case has on purpose. Its name is a trait of the case."""

    name: str = ""
    turn: int = 0
    """Which of the entries it applies to: see `Scene.chosen`."""


ORDINARY = Style()
AT_THE_LIMIT = Style("at the limit")
"""For trying shapes: lengths are even, all reach their limits, and nothing has to be distinct."""


@dataclass(frozen=True, kw_only=True)
class Structure(ABC):
    own: int
    """The array that it describes."""
    limit: Limit
    dtype: str = "int64"

    @property
    def styles(self) -> tuple[str, ...]:
        return ()

    @property
    def is_layout(self) -> bool:
        """Whether its entries are valid only together, so that none may be changed by itself."""
        return True

    def needs(self, shapes: Sequence[Shape]) -> Iterator[tuple[Limit, Limit]]:
        """Pairs of which the first should not exceed the second."""
        return iter(())

    @abstractmethod
    def drawn(self, scene: "Scene") -> Array: ...


@dataclass(frozen=True)
class Longest:
    """A parameter such as `max_seqlen`, which follows the longest sequence of an array."""

    array: int
    least: int = 0


@dataclass(frozen=True)
class Integers:
    """All that is known of an operator's integer arguments."""

    structures: Mapping[int, Structure] = field(default_factory=dict)
    followers: Mapping[str, Longest] = field(default_factory=dict)

    @property
    def limit_axes(self) -> set[Place]:
        return {place for one in self.structures.values() for place in one.limit.axes}

    def needs(self, shapes: Sequence[Shape]) -> list[tuple[Limit, Limit]]:
        return [pair for one in self.structures.values() for pair in one.needs(shapes)]


class Scene:
    def __init__(
        self, integers: Integers, draw: Draw, shapes: Sequence[Shape], style: Style = ORDINARY
    ) -> None:
        self._integers, self.draw, self.shapes, self.style = integers, draw, shapes, style
        self._arrays: dict[int, Array] = {}
        self.sizes: dict[int, Array] = {}
        """The lengths of the sequences that each array describes."""
        self.places: dict[int, Array] = {}
        """Where those begin; or the slots that an array gives a part of."""

    def array(self, number: int) -> Array | None:
        """None for an array that has no structure. Raises `NoRoom`."""
        structure = self._integers.structures.get(number)
        if structure is not None and number not in self._arrays:
            entries = np.asarray(structure.drawn(self), np.int64)
            fits = entries.max(initial=0) <= np.iinfo(structure.dtype).max
            if not fits or entries.size != math.prod(self.shapes[number]):
                raise NoRoom
            self._arrays[number] = entries.reshape(self.shapes[number])
        return self._arrays.get(number)

    def sizes_of(self, number: int) -> Array:
        self.array(number)
        return self.sizes[number]

    @property
    def params(self) -> dict[str, Any]:
        return {
            name: int(self.sizes_of(one.array).max(initial=one.least))
            for name, one in self._integers.followers.items()
        }

    def chosen(self, count: int) -> Array:
        """By turn: the even places, the odd ones, all but one, or all."""
        places, turn = np.arange(count), self.style.turn
        return np.asarray(places % 2 == turn if turn < 2 else (places != count // 2) | (turn > 2))
