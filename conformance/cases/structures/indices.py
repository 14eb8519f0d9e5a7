"""Integers that pick: indices and ids, slots that are written to, and the pages of sequences."""

import math
from collections.abc import Iterator, Sequence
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

IDLE, CROWDED, PADDED, IN_ORDER = "unused index", "equal indices", "padding", "indices in order"


@dataclass(frozen=True, kw_only=True)
class Indices(Structure):
    """Each lies below the limit, or is a sentinel that stands for no entry."""

    sentinels: tuple[int, ...] = ()
    """Those that every case may have."""
    singled_out: tuple[int, ...] = ()
    """Those that the formula handles, and its example lacks."""
    pads_with_limit: bool = False
    """Whether the limit itself is a sentinel."""
    pads_at_end: bool = False
    """Whether a row's sentinels come after its indices."""
    distinct_along: int | None = None
    """As the experts of one token are."""
    is_sorted: bool = False

    @property
    def styles(self) -> tuple[str, ...]:
        is_padded = self.sentinels or self.singled_out or self.pads_with_limit
        return (IDLE, CROWDED, *[PADDED] * bool(is_padded))

    @property
    def is_layout(self) -> bool:
        return self.distinct_along is not None or self.is_sorted or self.pads_at_end

    def needs(self, shapes: Sequence[Shape]) -> Iterator[tuple[Limit, Limit]]:
        if self.distinct_along is not None:
            yield Limit(((self.own, self.distinct_along),)), self.limit

    def below(self, shapes: Sequence[Shape]) -> int:
        return min(self.limit.at(shapes), int(np.iinfo(self.dtype).max) + 1)

    def within(self, entries: Array, shapes: Sequence[Shape]) -> Array:
        """Brought back into range, once the axis that they count along has shrunk."""
        wrapped = entries.astype(np.int64) % max(self.below(shapes), 1)
        return np.where(np.isin(entries, self.sentinels + self.singled_out), entries, wrapped)

    def drawn(self, scene: Scene) -> Array:
        shape, below = scene.shapes[self.own], self.below(scene.shapes)
        if math.prod(shape) and not below:
            raise NoRoom
        is_idle = scene.style.name == IDLE and below > self._fewest(shape)
        indices = self._picked(scene, shape, below - is_idle)
        if is_idle:
            indices = indices + (indices >= (0, below - 1, below // 2)[scene.style.turn % 3])
        if self.is_sorted:
            indices = np.sort(indices, -1)
        return self._padded(scene, np.asarray(indices))

    def _fewest(self, shape: Shape) -> int:
        """How many different values it takes."""
        return 1 if self.distinct_along is None else shape[self.distinct_along]

    def _picked(self, scene: Scene, shape: Shape, below: int) -> Array:
        draw, last, fewest = scene.draw, max(below - 1, 0), self._fewest(shape)
        if scene.style == AT_THE_LIMIT:
            return np.asarray((last - np.arange(math.prod(shape))) % max(below, 1)).reshape(shape)
        if self.distinct_along is None:
            indices = draw.integers(shape, 0, max(below, 1))
            wanted = [last, 0, *self.sentinels * (not self.is_layout), last]
            places = draw.permutation(indices.size)[: len(wanted)]
            indices.flat[places] = wanted[: len(places)]
            is_crowded = scene.style.name == CROWDED
            return np.full(shape, last * (scene.style.turn % 2)) if is_crowded else indices
        if fewest > below:
            raise NoRoom
        rest = [n for axis, n in enumerate(shape) if axis != self.distinct_along]
        rows = (*([1] * len(rest) if scene.style.name == CROWDED else rest), fewest)
        # Sorted draws that may repeat, each moved up by its place, are distinct.
        picks = np.sort(draw.integers(rows, 0, below - fewest + 1)) + np.arange(fewest)
        picks.flat[:1], picks.flat[-1:] = 0, last
        picks = np.take_along_axis(picks, np.argsort(draw.uniform(rows), kind="stable"), -1)
        return np.moveaxis(np.broadcast_to(picks, (*rest, fewest)), -1, self.distinct_along).copy()

    def _padded(self, scene: Scene, indices: Array) -> Array:
        is_asked = scene.style.name == PADDED
        pads = [*self.sentinels, *[self.limit.at(scene.shapes)] * self.pads_with_limit]
        has_them = not (self.is_layout or self.pads_with_limit)
        pads += self.singled_out * is_asked
        if not (pads and indices.size) or scene.style == AT_THE_LIMIT or has_them > is_asked:
            return indices
        count = indices.size
        is_pad = scene.chosen(count) if is_asked else scene.draw.uniform(count, 0, 1) < 0.2
        is_pad = is_pad.reshape(indices.shape)
        is_pad = np.sort(is_pad, -1) if self.pads_at_end else is_pad
        return np.where(is_pad, scene.draw.choice(pads), indices)


@dataclass(frozen=True, kw_only=True)
class Slots(Indices):
    """No two are equal: of two writes to one place, either may come last."""

    columns: Limit | None = None
    """Given where the array holds the slots' rows, and a `SlotColumns` their columns."""
    spares_zero: bool = False
    """Its example has no 0, which engines keep for padding. Few cases then have one."""

    @property
    def styles(self) -> tuple[str, ...]:
        return (IN_ORDER, *(name for name in super().styles if name != CROWDED))

    @property
    def is_layout(self) -> bool:
        return True

    def needs(self, shapes: Sequence[Shape]) -> Iterator[tuple[Limit, Limit]]:
        axes = tuple((self.own, axis) for axis in range(len(shapes[self.own])))
        size = Limit(axes, self.spares_zero and self.limit.at(shapes) > math.prod(shapes[self.own]))
        yield size, Limit(self.limit.axes + self.columns.axes) if self.columns else self.limit

    def _fewest(self, shape: Shape) -> int:
        return math.prod(shape)

    def _picked(self, scene: Scene, shape: Shape, below: int) -> Array:
        count, width = math.prod(shape), self.columns.at(scene.shapes) if self.columns else 1
        room = below * width
        if scene.style == AT_THE_LIMIT:
            slots = (room - 1 - np.arange(count)) % max(room, 1)
        elif count > room:
            raise NoRoom
        elif scene.style.name == IN_ORDER:
            slots = np.arange(count) + (0, room - count, (room - count) // 2)[scene.style.turn % 3]
        else:
            low = int(self.spares_zero and scene.style.name not in (IDLE, PADDED) and count < room)
            slots = low + _distinct(scene, count, room - low, with_ends=scene.style.name != PADDED)
        scene.places[self.own] = slots
        return np.asarray(slots // max(width, 1)).reshape(shape)


@dataclass(frozen=True, kw_only=True)
class SlotColumns(Structure):
    of: int

    def drawn(self, scene: Scene) -> Array:
        scene.array(self.of)
        return scene.places[self.of] % max(self.limit.at(scene.shapes), 1)


def _distinct(scene: Scene, count: int, below: int, *, with_ends: bool) -> Array:
    picks = np.sort(scene.draw.integers(count, 0, below - count + 1)) + np.arange(count)
    if with_ends:
        picks[:1], picks[-1:] = 0, below - 1
    return np.asarray(picks[scene.draw.permutation(count)])


@dataclass(frozen=True, kw_only=True)
class BlockTable(Structure):
    """A row lists the pages of one sequence, in no order."""

    lengths: int
    page: Limit
    more_tokens: int = 0
    """How many a sequence has beyond its entry in `lengths`."""
    padding: int | None = None
    """What follows a sequence's last page. With None, pages that no sequence uses."""
    may_share: bool = True
    """Whether sequences may have a page in common, where there are too few."""

    def needs(self, shapes: Sequence[Shape]) -> Iterator[tuple[Limit, Limit]]:
        yield Limit(((self.own, 0), (self.own, 1))), self.limit

    def drawn(self, scene: Scene) -> Array:
        (rows, width), pages = scene.shapes[self.own], self.limit.at(scene.shapes)
        tokens = scene.sizes_of(self.lengths) + self.more_tokens
        count, page = rows * width, max(self.page.at(scene.shapes), 1)
        is_short = count > pages and not (self.may_share or scene.style == AT_THE_LIMIT)
        if len(tokens) != rows or is_short or (count and not pages):
            raise NoRoom
        table = np.resize(_distinct(scene, min(count, pages), pages, with_ends=True), (rows, width))
        is_used = np.arange(width) * page < tokens[:, None]
        return table if self.padding is None else np.where(is_used, table, self.padding)
