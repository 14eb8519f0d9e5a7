"""Finds the axes that have one entry for each block of another: scales, and packed codes."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from opcheck.conformance.cases.structures.scene import Place, Shape
from opcheck.conformance.specs.formula.shapes.dimensions import Dimension, shapes_at
from opcheck.conformance.specs.formula.shapes.trials import Trials

_SIZES = tuple(2**n for n in range(10))
_USUAL_SIZES = (128, 32, 16, 64, 256)
_LEAST_BLOCK = 16  # A smaller size is the number of codes in a word.
_MOST_TRIES = 256
_NO_DIVISOR = 4  # With so many blocks more, their number no longer divides the length.

Member = tuple[int, int, int]
"""(array, axis, size of its blocks). A size of 1 stands for an axis of the same length."""


def with_blocks(trials: Trials, free: Collection[Place]) -> list[Dimension]:
    """The longest axes come first, and each axis goes with one of them at most."""
    left = [place for place in sorted(free) if place[0] not in trials.integers.structures]
    found = []
    for length in sorted({trials.shapes[i][axis] for i, axis in left} - {0, 1}, reverse=True):
        seeds = [(i, axis) for i, axis in left if trials.shapes[i][axis] == length]
        tied = {seed: _tied_to(trials, seed, left) for seed in seeds}
        # Another axis may have that length by chance, and would only add to those that are tied.
        for one in sorted(filter(None, tied.values()), key=_remoteness):
            if set(one.every_place) <= set(left):
                found.append(_with_step(trials, one))
                left = [place for place in left if place not in one.every_place]
    return found


def _remoteness(one: Dimension) -> tuple[int, bool]:
    """A formula that flattens would also take a scale for each block of rows, in each column."""
    return len(one.axes), len({axis for _, axis in one.every_place}) > 1


def _tied_to(trials: Trials, seed: Place, left: Sequence[Place]) -> Dimension | None:
    tried = itertools.islice(_candidates(trials, seed, left), _MOST_TRIES)
    dimensions = (_dimension(members, trials.shapes[seed[0]][seed[1]]) for members in tried)
    return next((one for one in dimensions if _holds(trials, one)), None)


def _candidates(trials: Trials, seed: Place, left: Sequence[Place]) -> Iterator[list[Member]]:
    """With one axis of each array at most. Those that have the most blocks come first."""
    shapes, roles = trials.shapes, trials.formula.roles
    length = shapes[seed[0]][seed[1]]
    named = [n for n in trials.formula.params.values() if type(n) is int and n >= _LEAST_BLOCK]
    options: dict[int, list[Member]] = {}
    for array, axis in (place for place in left if place[0] != seed[0]):
        own = shapes[array][axis]
        sizes = (*named, *_SIZES, length // max(own, 1)) if own > 1 else ()
        if size := next((n for n in sizes if n and math.ceil(length / n) == own), 0):
            options.setdefault(array, []).append((array, axis, size))
    singles = [
        place
        for place in left
        if shapes[place[0]][place[1]] == 1 and place[0] != seed[0]
        if place[0] in (*roles.scales, *roles.codes, *trials.formula.written)
    ]
    every: dict[tuple[Member, ...], None] = {}
    # The size of a lone block does not show in its length.
    for size in [0, *(n for n in (*named, *_USUAL_SIZES) if n >= length and singles)]:
        by_array = {array: list(members) for array, members in options.items()}
        for array, axis in singles if size else ():
            by_array.setdefault(array, []).append((array, axis, size))
        picks = itertools.product(*([*members, None] for members in by_array.values()))
        for picked in itertools.islice(picks, 16 * _MOST_TRIES):
            members = tuple(filter(None, picked))
            every |= {members: None} if any(size > 1 for *_, size in members) else {}

    def merit(members: Sequence[Member]) -> tuple[int, ...]:
        axes = {seed[1], *(axis for _, axis, size in members if size == 1)}
        blocks = [axis for _, axis, size in members if size > 1]
        return len(blocks), -len(members), sum(axis in axes for axis in blocks)

    return ([(*seed, 1), *members] for members in sorted(every, key=merit, reverse=True))


def _dimension(members: Sequence[Member], length: int) -> Dimension:
    blocks = tuple(member for member in members if member[2] > 1)
    whole = tuple(member for member in members if member[2] == 1)
    return Dimension(whole, length, step=math.lcm(*(size for *_, size in blocks)), blocks=blocks)


def _at(trials: Trials, dimension: Dimension, length: int) -> list[Shape]:
    return shapes_at(trials.shapes, [dimension], [length])


def _other_length(dimension: Dimension) -> int:
    """Whole blocks, and a number of them that no axis is likely to have by chance."""
    step, example = dimension.step, dimension.example
    counts = (3, 5) if step >= _LEAST_BLOCK else (3 * 128 // step, 5 * 128 // step)
    return step * next(n for n in counts if n != math.ceil(example / step))


def _holds(trials: Trials, dimension: Dimension) -> bool:
    """A formula that slices takes more scales than it needs, so each last one must count."""
    shapes = _at(trials, dimension, _other_length(dimension))
    is_output = set(trials.formula.written).__contains__
    read = (place for place in dimension.every_place if not is_output(place[0]))
    if not (trials.takes(shapes) and all(trials.reads_last(shapes, [place]) for place in read)):
        return False
    for size in {size for *_, size in dimension.blocks}:
        # A batch may be half as long as a width by chance. It then counts at any other length too.
        some = tuple((i, axis, 1) for i, axis, own in dimension.blocks if own == size)
        longer = shapes_at(shapes, [Dimension(some, 0)], [_NO_DIVISOR])
        inputs = [place[:2] for place in some if not is_output(place[0])]
        if trials.takes(longer) and trials.reads_last(longer, inputs):
            return False
    # One scale for each row stays so, although `_scaled_mm` would take one for each block.
    lone = tuple(x for x in dimension.blocks if trials.shapes[x[0]][x[1]] == 1)
    rest = replace(dimension, blocks=tuple(x for x in dimension.blocks if x not in lone))
    return not (lone and trials.takes(_at(trials, rest, _other_length(dimension))))


def _with_step(trials: Trials, dimension: Dimension) -> Dimension:
    """The least step, where the last block may be ragged."""
    length = _other_length(dimension)
    packed = replace(dimension, blocks=tuple(x for x in dimension.blocks if x[2] < _LEAST_BLOCK))
    # A formula that takes the block's size from the shapes would take another for a ragged end.
    longer = shapes_at(
        _at(trials, dimension, length), [replace(packed, example=length)], [2 * length]
    )
    if packed != dimension and trials.takes(longer):
        return dimension
    steps = (n for n in _SIZES if n < dimension.step)
    valid = (
        n
        for n in steps
        if all(trials.takes(_at(trials, dimension, length + k * n)) for k in (1, -3))
    )
    return replace(dimension, step=next(valid, dimension.step))
