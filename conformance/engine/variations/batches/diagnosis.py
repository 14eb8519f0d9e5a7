"""From a row that has other bits in two batches, to two batches that differ as little as can be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opcheck.conformance.cases.batches.cuts import SCATTERED
from opcheck.conformance.cases.shrinking import least_failing
from opcheck.conformance.engine.variations.batches.comparing import Batch, Batches, Compared, bits
from opcheck.conformance.model.arrays.entries import Array

_MOST_NEIGHBOURS = 160


@dataclass(frozen=True, kw_only=True)
class Difference:
    row: int
    batches: tuple[Array, Array]
    places: tuple[int, int]
    """Where the row stands in each."""
    result: Compared
    entry: tuple[int, ...]
    """The first that differs, within the row's part of the result."""
    values: tuple[complex, complex]
    wrong: int
    entries: int
    cause: str = "size"
    """Or "neighbours", "place", or "chance" if the same batch gives other bits each time."""
    is_steady: bool = False
    """Whether the next sizes show it too."""
    passes: int = 0
    """The largest smaller size that was seen to give the first batch's bits."""


def _difference(batches: Batches, row: int, one: Batch, other: Batch) -> Difference | None:
    """Between the row's first place in one batch, and any of its places in the other."""
    first = int(np.flatnonzero(one.rows == row)[0])
    for i, result in enumerate(batches.compared):
        own = batches.of_row(one, i, first)
        for place in _suspects(batches, row, own, other, i):
            theirs = batches.of_row(other, i, place)
            differs = _differs(own, theirs)
            if result.cut == SCATTERED:
                differs &= _differs(own, batches.before(result)) & _differs(
                    theirs, batches.before(result)
                )
            if differs.any():
                entry = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
                return Difference(
                    row=row,
                    batches=(one.rows, other.rows),
                    places=(first, place),
                    result=result,
                    entry=entry,
                    values=(own[entry].item(), theirs[entry].item()),
                    wrong=int(differs.sum()),
                    entries=differs.size,
                )
    return None


def _differs(one: Array, other: Array) -> Array:
    if one.dtype != other.dtype:
        return np.ones(one.shape, bool)
    return np.asarray((bits(one) != bits(other)).reshape(*one.shape, -1).any(-1))


def _suspects(batches: Batches, row: int, own: Array, batch: Batch, result: int) -> list[int]:
    """The first of the row's places at which it is not `own`. There may be thousands."""
    cut, places = batches.compared[result].cut, np.flatnonzero(batch.rows == row)
    if cut == SCATTERED or own.dtype != batch.values[result].dtype or not own.size:
        return [int(places[0])]
    is_its = batch.rows[batches.batching.owners(cut, batches.arrays, batch.rows)] == row
    copies = bits(np.moveaxis(batch.values[result], cut.axis, 0)[is_its]).reshape(len(places), -1)
    differs = (copies != bits(np.moveaxis(own, cut.axis, 0)).ravel()).any(1)
    return list(map(int, places[differs][:1]))


def diagnosed(
    batches: Batches, rows: Array, batch: Batch, earlier: Array, fewest: int
) -> Difference | None:
    """One of `rows` has other bits in `batch` than in `earlier`. `fewest` rows make a batch."""
    before = batches.run(earlier)
    for row in map(int, rows):
        again = batches.run(batch.rows) if row == rows[0] else None
        if again and (found := _between_repeats(batches, row, batch, again)):
            return found
        if (least := batches.run(_around(batches, row, batch.rows, fewest))) is None:
            continue
        for other in filter(None, (before, batch)):
            if found := _difference(batches, row, least, other):
                return _narrowed(batches, least, found)
    return _difference(batches, int(rows[0]), before, batch) if before else None


def _between_repeats(batches: Batches, row: int, one: Batch, other: Batch) -> Difference | None:
    if not any(_differs(*pair).any() for pair in zip(one.values, other.values, strict=True)):
        return None
    found = (_difference(batches, r, one, other) for r in dict.fromkeys([row, *map(int, one.rows)]))
    return next((replace(x, cause="chance") for x in found if x), None)


def _around(batches: Batches, row: int, others: Array, size: int) -> Sequence[int]:
    """A batch of this size with the row in it: of its copies, if a batch may have such."""
    if batches.batching.may_repeat:
        return [row] * size
    return [row, *others[others != row][: size - 1]]


def _narrowed(batches: Batches, least: Batch, found: Difference) -> Difference:
    row, others = found.row, found.batches[1]
    shown: dict[int, Difference | None] = {len(least.rows): None}

    def against(rows: Sequence[int] | Array) -> Difference | None:
        batch = batches.run(rows)
        return _difference(batches, row, least, batch) if batch else None

    def at(size: int) -> Difference | None:
        if size not in shown and (batch := batches.run(_around(batches, row, others, size))):
            shown[size] = _difference(batches, row, least, batch)
        return shown.get(size)

    def by_size() -> Difference | None:
        if not at(len(others)):
            return None
        size = least_failing(len(least.rows), len(others), at)
        is_steady = batches.batching.may_repeat or size + 2 <= len(others)
        is_steady = is_steady and all(at(size + more) for more in (1, 2))
        passes = max(n for n, difference in shown.items() if n < size and difference is None)
        return replace(at(size) or found, is_steady=is_steady, passes=passes)

    def by_neighbours() -> Iterator[Difference]:
        for neighbour in list(dict.fromkeys(map(int, others[others != row])))[:_MOST_NEIGHBOURS]:
            if len(least.rows) == 1 and (pair := against([row, neighbour])):
                yield replace(pair, cause="neighbours")

    # Without copies, a larger batch is also one with other neighbours.
    if not batches.batching.may_repeat and (pair := next(by_neighbours(), None)):
        return pair
    if sized := by_size():
        # The first of its copies has kept its bits.
        is_of_place = sized.places[1] and batches.batching.may_repeat
        return replace(sized, cause="place") if is_of_place else sized
    return next(by_neighbours(), None) or replace(found, cause="neighbours")
