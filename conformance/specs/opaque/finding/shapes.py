"""Other shapes that an opaque function takes: its free lengths, its ranks, and empty tensors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, product
from typing import TypeAlias

import numpy as np

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.calling.example import Example
from opcheck.conformance.specs.opaque.calling.function import Trial
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.specs.opaque.finding.values import LABELS

Places: TypeAlias = tuple[tuple[str, int], ...]
"""Axes of the arrays, which have one length."""

_DISTINCT = (5, 3, 6, 4, 7, 2)
_MOST_ARRAYS, _MOST_GUESSES, _MOST_ENTRIES = 6, 12, 2**16
_HIGHEST_RANK = 6


@dataclass(frozen=True)
class FreeAxis:
    places: Places
    length: int
    carried: tuple[tuple[int, ...], ...] | None
    """For each output, its axes of this length. None unless this is a batch axis: one along which
    shuffling the inputs shuffles every output alike."""


def resized(example: Example, places: Places, length: int) -> Example:
    return _taken(example, places, np.arange(length))


def _taken(example: Example, places: Places, indices: Array) -> Example:
    arrays = dict(example.arrays)
    for name, axis in places:
        arrays[name] = arrays[name].take(indices, axis, mode="wrap")
    return example.with_arrays(arrays)


def _indices(example: Example) -> list[str]:
    others = (name for name in example.arrays if name not in example.tested)
    return [name for name in others if example.arrays[name].dtype.kind in "iu"]


def may_be(example: Example, axis: FreeAxis, length: int) -> bool:
    """Indices must stay in range, and those that may have to be distinct are not repeated."""
    indices, held = _indices(example), {name for name, _ in axis.places}
    if length > axis.length:
        counts = Counter(name for name, _ in axis.places)
        sizes = (x.size * (length / axis.length) ** counts[k] for k, x in example.arrays.items())
        is_small = sum(sizes) <= _MOST_ENTRIES
        return is_small and all(LABELS.fullmatch(name) for name in held.intersection(indices))
    return not indices or axis.carried is not None or not held.isdisjoint(indices)


def _guesses(example: Example, name: str, axis: int) -> list[Places]:
    """What may have to change with this axis. Frameworks do not check every length, and read past
    the end of an array that is left behind, so guesses that leave none behind come first."""
    length, back = example.arrays[name].shape[axis], axis - example.arrays[name].ndim

    def options(other: str) -> list[Places]:
        shape = example.arrays[other].shape
        axes = [a for a, n in enumerate(shape) if n == length]
        axes.sort(key=lambda a: (a - len(shape) != back, a != axis))
        if other == name:
            chosen = [(axis,), *((axis, a) for a in axes if a != axis)]
        else:
            chosen = [*((a,) for a in axes), *[tuple(axes[:2])] * (len(axes) > 1), ()]
        return [tuple((other, a) for a in sorted(some)) for some in chosen]

    names = [name, *(other for other in example.arrays if other != name)]
    found = [tuple(chain(*parts)) for parts in islice(product(*map(options, names)), 256)]
    found.sort(key=lambda places: (-len(dict(places)), len(places)))
    return list(dict.fromkeys([*found[: _MOST_GUESSES - 1], ((name, axis),)]))


def free_axes(explorer: Explorer, example: Example) -> list[FreeAxis]:
    found: list[FreeAxis] = []
    if (own := explorer.tried(example)) is None:
        return found
    for name, x in islice(example.arrays.items(), _MOST_ARRAYS):
        for axis in (a for a, n in enumerate(x.shape) if n):
            if not any((name, axis) in old.places for old in found):
                batches = {place for old in found if old.carried for place in old.places}
                guesses = filter(batches.isdisjoint, _guesses(example, name, axis))
                axes = (_free_axis(explorer, example, own[1], places) for places in guesses)
                taken: list[FreeAxis] = []
                for one in filter(None, axes):
                    taken = [one] if one.carried or not taken else taken
                    if one.carried:  # No shape that is taken by mistake passes that test.
                        break
                found += taken
    return found


def _free_axis(explorer: Explorer, example: Example, own: Trial, places: Places) -> FreeAxis | None:
    name, axis = places[0]
    length = example.arrays[name].shape[axis]
    lengths = [length + 3, 2 * length]
    if length > 2 and not may_be(example, FreeAxis(places, length, None), length + 3):
        lengths = [length - 1, length // 2]
    for other in dict.fromkeys(lengths):
        if found := explorer.tried(resized(example, places, other), with_values=True):
            carried = _carried(own, found[1], length, other) if other > 1 else None
            is_batch = carried and _shuffles_alike(explorer, *found, places, other, carried)
            return FreeAxis(places, length, carried if is_batch else None)
    return None


def _carried(old: Trial, new: Trial, length: int, other: int) -> tuple[tuple[int, ...], ...] | None:
    if [len(y.shape) for y in old.outputs] != [len(y.shape) for y in new.outputs]:
        return None
    carried = []
    for before, after in zip(old.outputs, new.outputs, strict=True):
        pairs = enumerate(zip(before.shape, after.shape, strict=True))
        changed = {axis: pair for axis, pair in pairs if pair[0] != pair[1]}
        if set(changed.values()) != {(length, other)}:
            return None
        carried.append(tuple(changed))
    return tuple(carried)


def _shuffles_alike(
    explorer: Explorer,
    example: Example,
    trial: Trial,
    places: Places,
    length: int,
    carried: Sequence[Sequence[int]],
) -> bool:
    order = np.array([*range(1, length, 2), *range(0, length, 2)])
    shuffled = explorer.exact(_taken(example, places, order), with_values=True)
    if shuffled.outputs != trial.outputs or _sizes_by_value(explorer, example, trial):
        return False
    for y, got, axes in zip(trial.values, shuffled.values, carried, strict=False):
        for axis in axes:
            y = y.take(order, axis)
        share = 1e-9 if y.dtype.name in ("float64", "complex128") else 1e-4
        if not np.allclose(to_double(y), to_double(got), share, share / 100):
            return False
    return True


def _sizes_by_value(explorer: Explorer, example: Example, trial: Trial) -> bool:
    """Whether a result's shape follows its greatest entry, as a mask of lengths does."""
    doubled = np.array(example.lead * 2, example.lead.dtype)
    other = explorer.exact(example.with_arrays({example.tested[0]: doubled}))
    return not other.error and [y.shape for y in other.outputs] != [y.shape for y in trial.outputs]


def regular(explorer: Explorer, example: Example, fixed: frozenset[str]) -> Example:
    """With small lengths that differ from each other, as far as the function takes them."""
    wishes = iter(_DISTINCT)
    # The batch axes are sure. Once they differ, there is less to guess about the others.
    for are_batches in (True, False):
        axes = [x for x in free_axes(explorer, example) if bool(x.carried) == are_batches]
        axes = [axis for axis in axes if fixed.isdisjoint(dict(axis.places))]
        for axis, wished in zip(sorted(axes, key=lambda x: -x.length), wishes, strict=False):
            for length in (wished, *[axis.length + wished] * (axis.length <= max(_DISTINCT))):
                other = resized(example, axis.places, length)
                if may_be(example, axis, length) and explorer.tried(other):
                    example = other
                    break
    return example


def _is_uniform(example: Example) -> bool:
    """Whether no array can be left behind by a change of rank."""
    return len({x.shape for x in example.arrays.values() if x.ndim}) < 2 and not _indices(example)


def _orders_with_batch(example: Example) -> dict[str, list[int]]:
    """An order of all the axes must name the new one, though a framework may not check that."""
    given = {name: example.params.get(name) for name in ("perm", "dims")}
    return {
        name: [0, *(axis + 1 for axis in order)]
        for name, order in given.items()
        if isinstance(order, list | tuple) and len(order) == example.lead.ndim
        if all(axis in order for axis in range(len(order)))
    }


def with_batch(explorer: Explorer, example: Example, length: int) -> Example | None:
    """With a further axis in front."""
    arrays, rank = example.arrays, example.lead.ndim
    some = [name for name, x in arrays.items() if x.ndim or name in example.tested[:1]]
    tested = [name for name in some if name in example.tested]
    guesses = [some, tested, [name for name in some if arrays[name].ndim >= rank], tested[:1]]
    for names in dict.fromkeys(map(tuple, guesses)):
        single = example.with_arrays({name: arrays[name][None] for name in names})
        single = single.with_params(_orders_with_batch(example))
        places = tuple((name, 0) for name in names)
        if (own := explorer.tried(single)) is None:
            continue
        axis = _free_axis(explorer, single, own[1], places)
        if axis and (axis.carried or (_is_uniform(example) and len(names) == len(some))):
            return resized(single, places, length)
    return None


def ranks(explorer: Explorer, example: Example) -> Iterator[Example]:
    higher: Example | None = example
    while higher and higher.lead.ndim < _HIGHEST_RANK and 2 * higher.size <= _MOST_ENTRIES:
        if higher := with_batch(explorer, higher, 1 if higher.lead.ndim in (3, 4) else 2):
            yield higher
    while example.lead.ndim:
        firsts = (x for x in free_axes(explorer, example) if (example.tested[0], 0) in x.places)
        # Libraries disagree on what an axis means at rank 0.
        is_free = _is_uniform(example) and (explorer.is_own_reference or example.lead.ndim > 1)
        axis = next((x for x in firsts if x.carried or is_free), None)
        if axis is None or any(place for _, place in axis.places):
            return
        example = example.with_arrays({x: example.arrays[x][0, ...] for x, _ in axis.places})
        if explorer.tried(example) is None:
            return
        yield example


def broadcasts(explorer: Explorer, example: Example) -> Iterator[tuple[Example, str]]:
    """One of several arrays of a shape lacks its first axis, or has a last one of length 1."""
    shape = example.lead.shape
    alike = [name for name in example.tested if example.arrays[name].shape == shape]
    for name in alike[:3] if len(alike) > 1 and shape and all(shape) else ():
        for part in (example.arrays[name][0, ...], example.arrays[name][..., :1]):
            if explorer.tried(other := example.with_arrays({name: part})):
                yield other, name


def squared(example: Example) -> Example:
    """With one length for all, so that a flag which transposes finds a shape to fit."""
    if _indices(example) or example.size > _MOST_ENTRIES:
        return example
    places = tuple((name, a) for name, x in example.arrays.items() for a in range(x.ndim))
    return resized(example, places, 3) if all(x.size for x in example.arrays.values()) else example


def emptied(trial: Trial, axis: FreeAxis) -> Trial:
    """What a call must give at length 0 of a batch axis, from what it gives at another."""
    outputs = (
        replace(y, shape=tuple(0 if a in axes else n for a, n in enumerate(y.shape)))
        for y, axes in zip(trial.outputs, axis.carried or (), strict=True)
    )
    return replace(trial, outputs=tuple(outputs))
