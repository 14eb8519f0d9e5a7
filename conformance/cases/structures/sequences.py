"""Sequences of several lengths: packed one after another, or each padded to the same limit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.conformance.cases.structures.scene import (
    AT_THE_LIMIT,
    Limit,
    NoRoom,
    Scene,
    Shape,
    Structure,
)
from opcheck.conformance.model.arrays.entries import Array

EMPTY, ONE_TOKEN = "empty sequence", "one-token sequence"
WHOLE_BLOCKS, PAST_A_BLOCK = "sequence of whole blocks", "sequence one past a block"

FORMS: dict[str, Callable[[Array, Array], Array]] = {
    "offsets": lambda starts, sizes: np.append(0, starts + sizes),
    "sizes": lambda starts, sizes: sizes,
    "ends": lambda starts, sizes: starts + sizes,
    "starts": lambda starts, sizes: starts,
    "sequence numbers": lambda starts, sizes: np.repeat(np.arange(len(sizes)), sizes),
    "positions": lambda starts, sizes: np.arange(sizes.sum()) - np.repeat(starts, sizes),
}
"""The ways in which an array describes packed sequences."""


@dataclass(frozen=True, kw_only=True)
class Sequences(Structure):
    least: int = 0
    longer_than: int | None = None
    """An array whose sequences are never longer than these, as queries are beside keys."""

    @property
    def styles(self) -> tuple[str, ...]:
        return (*[EMPTY] * (not self.least), ONE_TOKEN, WHOLE_BLOCKS, PAST_A_BLOCK)

    def _floor(self, scene: Scene, count: int) -> Array:
        if self.longer_than is None:
            return np.full(count, self.least)
        if len(shorter := scene.sizes_of(self.longer_than)) != count:
            raise NoRoom
        return np.asarray(np.maximum(shorter, self.least))

    def _on_purpose(self, scene: Scene, blocks: Array) -> Array | None:
        """The lengths that the style asks for."""
        none = 0 * blocks
        sizes = {EMPTY: none, ONE_TOKEN: none + 1, WHOLE_BLOCKS: blocks, PAST_A_BLOCK: blocks + 1}
        return sizes.get(scene.style.name)


def _power_of_two(most: int) -> int:
    """A multiple of it is one of every smaller block that a kernel may have."""
    return 1 << max(most, 1).bit_length() - 1


@dataclass(frozen=True, kw_only=True)
class Segments(Sequences):
    """Sequences that lie in order along one axis, as `cu_seqlens` describes them."""

    form: str = "offsets"
    fills: bool = True
    """Whether the last one ends where the axis does."""
    has_gaps: bool = False
    room: Limit | None = None
    """The limit of the sequences that are longer than these."""

    @property
    def count(self) -> Limit:
        return Limit(((self.own, 0),), -(self.form == "offsets"))

    def needs(self, shapes: Sequence[Shape]) -> Iterator[tuple[Limit, Limit]]:
        yield self.count, self.limit
        if self.room:
            yield self.limit, self.room

    def drawn(self, scene: Scene) -> Array:
        count, room = self.count.at(scene.shapes), self.limit.at(scene.shapes)
        floor = self._floor(scene, count)
        if floor.sum() > room or (room and self.fills and not count):
            raise NoRoom
        spare = max(room - int(np.maximum(floor, 1).sum()), 0)
        is_full = self.fills or scene.style == AT_THE_LIMIT
        unused = 0 if is_full else int(scene.draw.integers((), 0, spare // 3 + 1))
        gaps = _shares(scene, unused, count + 1)[:count] * self.has_gaps
        scene.sizes[self.own] = sizes = self._sizes(scene, floor, room - unused)
        scene.places[self.own] = starts = np.cumsum(sizes + gaps) - sizes
        return FORMS[self.form](starts, sizes)

    def _sizes(self, scene: Scene, floor: Array, total: int) -> Array:
        if not (count := len(floor)):
            return floor
        sizes, is_free = np.maximum(floor, 1), np.ones(count, bool)
        wanted = self._on_purpose(scene, np.full(count, _power_of_two(total // count)))
        if wanted is not None:
            is_free = ~scene.chosen(count)
            is_free[-1] |= not is_free.any()
            sizes = np.where(is_free, sizes, np.maximum(wanted, floor))
        if sizes.sum() > total:
            sizes, is_free = floor.copy(), np.ones(count, bool)
        sizes[is_free] += _shares(scene, total - int(sizes.sum()), int(is_free.sum()))
        return np.asarray(sizes)


def _shares(scene: Scene, total: int, count: int) -> Array:
    if scene.style == AT_THE_LIMIT:
        return np.diff(np.arange(count + 1) * total // count)
    return np.diff([0, *np.sort(scene.draw.integers(count - 1, 0, total + 1)), total])


@dataclass(frozen=True, kw_only=True)
class SameSegments(Structure):
    """Another array's segments in another form, as the lengths beside their starts."""

    of: int
    form: str

    def drawn(self, scene: Scene) -> Array:
        scene.sizes[self.own] = sizes = scene.sizes_of(self.of)
        return FORMS[self.form](scene.places[self.of], sizes)


@dataclass(frozen=True, kw_only=True)
class Lengths(Sequences):
    """Each from 0 to the limit. For the place of a sequence's last token, `limit.more` is -1."""

    page: Limit | None = None

    def drawn(self, scene: Scene) -> Array:
        count, draw = int(np.prod(scene.shapes[self.own])), scene.draw
        most = min(self.limit.at(scene.shapes), int(np.iinfo(self.dtype).max))
        floor = self._floor(scene, count)
        if floor.max(initial=0) > most:
            raise NoRoom
        sizes = draw.integers(count, min(most, 1), most + 1)
        if count > 1:
            sizes[int(draw.integers((), 0, count))] = most
        block = max(self.page.at(scene.shapes), 1) if self.page else _power_of_two(most // 2)
        blocks = block * draw.integers(count, 1, max((most - 1) // block, 1) + 1) + self.limit.more
        if scene.style == AT_THE_LIMIT:
            sizes[:] = most
        elif (wanted := self._on_purpose(scene, blocks)) is not None:
            sizes = np.where(scene.chosen(count), wanted, sizes)
        scene.sizes[self.own] = sizes = np.clip(sizes, floor, most)
        return np.asarray(sizes)
