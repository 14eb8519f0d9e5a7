"""Finds which axes of an example vary together: first by their lengths, and then by need."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from opcheck.conformance.bounds.rounding.plain import plain_steps
from opcheck.conformance.cases.structures.scene import Place, Shape
from opcheck.conformance.cases.structures.sequences import SameSegments, Segments
from opcheck.conformance.specs.formula.shapes.dimensions import Dimension, Dimensions, shapes_at
from opcheck.conformance.specs.formula.shapes.trials import StepByStep, Trials
from opcheck.conformance.specs.formula.watching import watch

_MOST_SUBSETS = 48  # That are tried of one group of axes.
_COST_OF_PARTING, _FEWEST_TRIES = 2**29, 16  # Plain runs of that cost take a few seconds.


def _by_length(trials: Trials, free: Collection[Place]) -> dict[int, list[Place]]:
    """Offsets are one more than their sequences, and go with the other axes of that number."""
    groups = defaultdict(list)
    for place in sorted(free):
        groups[_length(trials, place)].append(place)
    return groups


def _length(trials: Trials, place: Place) -> int:
    structure = trials.integers.structures.get(place[0])
    is_longer = isinstance(structure, Segments | SameSegments) and structure.form == "offsets"
    return trials.shapes[place[0]][place[1]] - is_longer + _is_past_of_a_window(trials, place)


def _is_past_of_a_window(trials: Trials, place: Place) -> bool:
    """A convolution's state keeps one step less than its weight has taps."""
    (array, axis), shapes = place, trials.shapes
    if array not in trials.formula.written or not 1 < axis == len(shapes[array]) - 1:
        return False
    *_, channels, steps = shapes[array]
    return (channels, steps + 1) in shapes


def _varying(trials: Trials, axes: Sequence[Place]) -> Dimension | None:
    lengths = [_length(trials, place) for place in axes]
    unit = math.gcd(*lengths)
    dimension = Dimension(
        tuple((*place, n // unit) for place, n in zip(axes, lengths, strict=True)), unit
    )
    # A constant in the formula, as in `slot % 16`, may show on one side alone.
    enough = all if trials.usual and trials.integers.limit_axes.intersection(axes) else any

    def is_valid(step: int) -> bool:
        others = (n for n in (unit + step, unit - step) if n > (enough is any))
        return enough(trials.takes(shapes_at(trials.shapes, [dimension], [n])) for n in others)

    return dimension.with_step(is_valid)


def by_lengths(trials: Trials, free: Collection[Place]) -> list[Dimension]:
    """Axes of one length vary together, and those of length 1 stay."""
    found, stuck = [], []
    for axes in (axes for length, axes in _by_length(trials, free).items() if length > 1):
        if dimension := _varying(trials, axes):
            found.append(dimension)
        else:
            stuck.append(axes)
    # One length may be tied to another, as a table of angles is to half of a head's width.
    for first, second in itertools.combinations(list(stuck), 2):
        if first in stuck and second in stuck and (dimension := _varying(trials, first + second)):
            found.append(dimension)
            stuck = [axes for axes in stuck if axes not in (first, second)]
    # Or it is tied to a weight's, and another axis has that length by chance.
    for axes in stuck:
        by_position: dict[int, list[Place]] = defaultdict(list)
        for place in axes:
            by_position[place[1]].append(place)
        parts = by_position.values() if len(by_position) > 1 else ()
        found += filter(None, (_varying(trials, part) for part in parts))
    # Or both, as where a residual is twice as high as an image whose channels are as many.
    varied = {place for dimension in found for place in dimension.places}
    left = sorted((x for axes in stuck for x in axes if x not in varied), key=lambda x: x[1])
    alike = (list(axes) for _, axes in itertools.groupby(left, key=lambda x: x[1]))
    return [*found, *filter(None, (_varying(trials, axes) for axes in alike if len(axes) > 1))]


class Parting:
    """Finds the axes that are equal, or 1, only because the example has them so."""

    def __init__(self, trials: Trials, coarse: Dimensions, joined: Collection[Place]) -> None:
        """The axes in `joined` are never parted from those of their length."""
        self._trials, self._coarse, self._joined = trials, coarse, joined
        self._lengths = [
            min(small, d.snapped(max(d.least, 2 + d.step)))
            for d, small in zip(coarse.all, coarse.small, strict=True)
        ]
        if not trials.takes(coarse.shapes(self._lengths)):
            self._lengths = list(coarse.small)
        self._small = coarse.shapes(self._lengths)
        self._tries_left = max(_COST_OF_PARTING / coarse.cost(self._lengths), _FEWEST_TRIES)

    def _surely_takes(self, shapes: Sequence[Shape]) -> bool:
        with plain_steps(), StepByStep():
            return self._trials.takes(shapes)

    @cached_property
    def _has_fft(self) -> bool:
        """It pads or cuts its input to any length, and a convolution by it then wraps round."""
        *_, given = self._trials.stand_ins(self._small)
        return any(name.startswith("fft") for name in watch(self._trials.formula, *given).operators)

    def _may_try(self) -> bool:
        self._tries_left -= 1
        return self._tries_left >= 0

    def dimensions(self, free: Collection[Place]) -> list[Dimension]:
        coarse = self._coarse
        found = [
            one
            for pair in zip(coarse.all, self._lengths, strict=True)
            for one in self._parts(*pair)
        ]
        taken = {place for dimension in found for place in dimension.every_place}
        groups = _by_length(self._trials, set(free) - taken)
        for length, axes in sorted(groups.items(), reverse=True):
            if length == 1:
                found += self._of_ones(axes)
            elif length and len(axes) > 1:
                stuck = Dimension(tuple((*place, 1) for place in axes), length)
                found += self._parts(stuck, length)[:-1]
        return found

    def _grown(self, shapes: Sequence[Shape], part: Dimension, by: int) -> list[Shape]:
        return shapes_at(shapes, [part], [part.example + by])

    def _subsets(self, places: Sequence[Place]) -> Iterator[tuple[Place, ...]]:
        """The likeliest first: single axes, and those in one position of their arrays."""
        alike: dict[int, list[Place]] = defaultdict(list)
        for array, axis in places:
            alike[axis].append((array, axis))
            alike[axis - len(self._small[array])].append((array, axis))
        sizes = range(2, len(places) + 1)
        every = (some for size in sizes for some in itertools.combinations(places, size))
        likely = [*((place,) for place in places), *sorted(map(tuple, alike.values()), key=len)]
        tried = dict.fromkeys([*likely, *itertools.islice(every, _MOST_SUBSETS)])
        yield from itertools.takewhile(lambda _: self._may_try(), tried)

    def _parts(self, whole: Dimension, length: int) -> list[Dimension]:
        """The last of them is what could not be parted from the rest."""
        if len(whole.axes) < 2 or whole.blocks or not set(whole.places).isdisjoint(self._joined):
            return [whole]
        step, base = whole.step, self._small
        if length - step < 2:  # An axis of 1 would be broadcast.
            base = self._grown(base, whole, 2 * step)
        for some in self._subsets(whole.places):
            part, rest = (
                replace(whole, axes=tuple(x for x in whole.axes if (x[:2] in some) == is_in))
                for is_in in (True, False)
            )
            longer, shorter = (self._grown(base, part, by) for by in (step, -step))
            if not (rest.axes and self._surely_takes(longer) and self._surely_takes(shorter)):
                continue
            # `reshape(-1, n)` takes some lengths by chance, and seldom one of 7 beside 3.
            far_rest, far_whole = (self._grown(base, one, 4 * step) for one in (rest, whole))
            if not self._surely_takes(far_rest) and self._surely_takes(far_whole):
                continue
            # A mask may hide the end of one side. A loop that stops early takes any two lengths.
            enough = all if self._trials.usual else any
            sides = ((longer, part.places), (shorter, rest.places))
            if enough(self._trials.reads_last(*side) for side in sides) and not self._has_fft:
                parts = (self._finest(one, base) for one in (part, rest))
                return [found for one in parts for found in self._parts(one, length)]
        return self._grouped_heads(whole) or [whole]

    def _finest(self, part: Dimension, base: Sequence[Shape]) -> Dimension:
        """Its step may have been due to the axes that it has left."""
        is_free = part.step > 1 and self._surely_takes(self._grown(base, part, 1))
        return replace(part, step=1) if is_free else part

    def _grouped_heads(self, whole: Dimension) -> list[Dimension]:
        """An inner axis of the first array that may be any multiple of the others."""
        (array, axis, _), *others = whole.axes
        shape = self._small[array]
        if array or not 0 < axis < len(shape) - 1 or {multiple for *_, multiple in others} != {1}:
            return []
        part = replace(whole, axes=whole.axes[:1], step=whole.example)
        for times in (2, 3):
            shapes = self._grown(self._small, part, (times - 1) * shape[axis])
            is_taken = self._surely_takes(shapes) and self._trials.reads_last(shapes, part.places)
            if not is_taken or self._entries(shapes) != times * self._entries(self._small):
                return []
        return [part, replace(whole, axes=tuple(others))]

    def _entries(self, shapes: Sequence[Shape]) -> int:
        """Of the results."""
        *_, given = self._trials.stand_ins(shapes)
        return sum(y.numel() for y in watch(self._trials.formula, *given).results or ())

    def _of_ones(self, places: Sequence[Place]) -> Iterator[Dimension]:
        left = [place for place in places if not self._is_dummy(place)]
        while left:
            seed, *others = left
            found = next(filter(self._grows, self._with(seed, others)), None)
            left = [place for place in others if not found or place not in found]
            if found:
                doubtful = filter(self._is_doubtful, left)
                if not any(self._takes((*found, place)) for place in doubtful):
                    yield Dimension(tuple((*place, 1) for place in found), 1)
                # So that an axis which is broadcast along these cannot grow by itself.
                self._small = self._at(found, 5)

    def _is_dummy(self, place: Place) -> bool:
        """As the batch of (1, tokens, width), where offsets stand in for a batch."""
        shapes = self._trials.shapes
        return any(
            isinstance(one, Segments)
            and place[1] < axis
            and shapes[place[0]][: axis + 1] == shapes[array][: axis + 1]
            for one in self._trials.integers.structures.values()
            for array, axis in one.limit.axes
        )

    def _with(self, seed: Place, others: Sequence[Place]) -> Iterator[tuple[Place, ...]]:
        """An array that begins as the seed's does is rather a partner than broadcast."""
        shapes, tensors = self._trials.shapes, self._trials.tensors

        def is_partner(array: int, axis: int) -> bool:
            own, shape = shapes[seed[0]], shapes[array]
            is_alike = math.prod(shape) > 1 and own[: len(shape)] == shape[: len(own)]
            is_alike |= len(shape) == len(own) > 2 and shape.count(1) == 1
            is_discrete = not (tensors[array].is_floating_point() or tensors[array].is_complex())
            return axis == seed[1] and (is_alike or is_discrete or shape == own)

        partners = [place for place in others if is_partner(*place)]
        for first in dict.fromkeys([tuple(partners), ()]):
            rest = [place for place in others if place not in first]
            yield from ((seed, *first, *some) for some in [(), *self._subsets(rest)])

    def _is_doubtful(self, place: Place) -> bool:
        """Whether a kernel may as well take it to grow as to be broadcast, as (1, C, 1, 1) is."""
        shape = self._trials.shapes[place[0]]
        return not (len(shape) > 2 and shape.count(1) == len(shape) - 1)

    def _at(self, places: Sequence[Place], length: int) -> list[Shape]:
        return shapes_at(self._small, [Dimension(tuple((*p, 1) for p in places), 1)], [length])

    def _takes(self, places: Sequence[Place]) -> bool:
        """At two lengths, since one may be that of an axis along which it is broadcast."""
        return all(self._surely_takes(self._at(places, length)) for length in (2, 3))

    def _grows(self, places: Sequence[Place]) -> bool:
        trials, shapes = self._trials, self._at(places, 3)
        if not self._takes(places):
            return False
        if structures := [one for i, _ in places if (one := trials.integers.structures.get(i))]:
            has_sequences = any(isinstance(one, Segments) for one in structures)
            return has_sequences or trials.reads_last(shapes, places)

        # A later argument's axis of 1 is often the very point of a kernel, as in a 1×1 convolution.
        array = places[0][0]
        has_entries = math.prod(trials.shapes[array]) > 1
        is_batch = array == 0 or (
            has_entries and self._entries(shapes) > self._entries(self._small)
        )
        return is_batch and trials.reads_last(shapes, places)
