"""The lengths in which a formula's cases differ, and the shapes that follow from them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Limit, Scene, Shape, Style
from opcheck.conformance.cases.structures.sequences import Segments
from opcheck.conformance.model import UsageError
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.host import apart
from opcheck.conformance.specs.formula.shapes import costs
from opcheck.conformance.specs.formula.shapes.trials import Trials

Lengths = tuple[int, ...]
_SMALL_INPUT = 2**12
_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Dimension:
    """Axes that vary together. Each grows by a multiple of what the dimension's length does."""

    axes: tuple[tuple[int, int, int], ...]
    """(array, axis, multiple)."""
    example: int
    step: int = 1
    """Its valid lengths lie this far apart."""
    least: int = 1
    name: str = ""
    """Given where it is a parameter of the function that makes the example."""
    blocks: tuple[tuple[int, int, int], ...] = ()
    """(array, axis, size): axes with an entry for each block of its length, a ragged one too."""
    floor: int = 0
    """The formula takes so many entries from one of its axes, however long that is."""

    @property
    def places(self) -> list[tuple[int, int]]:
        return [place[:2] for place in self.axes]

    @property
    def every_place(self) -> list[tuple[int, int]]:
        return [place[:2] for place in (*self.axes, *self.blocks)]

    def snapped(self, length: int) -> int:
        """The nearest length upward that the formula may take."""
        length = max(length, self.floor)
        if self.blocks and length != self.example:  # The example itself may be ragged.
            return length + -length % self.step
        return length + (self.example - length) % self.step if length else 0

    def with_step(self, is_valid: Callable[[int], bool]) -> "Dimension | None":
        """With the least step that is valid, if any is."""
        steps = sorted({*(step for step in _STEPS if step < self.example), self.example})
        return next((replace(self, step=step) for step in steps if is_valid(step)), None)


def shapes_at(
    example: Sequence[Shape], dimensions: Sequence[Dimension], lengths: Sequence[int]
) -> list[Shape]:
    shapes = [list(shape) for shape in example]
    for dimension, length in zip(dimensions, lengths, strict=True):
        for array, axis, multiple in dimension.axes:
            shapes[array][axis] += multiple * (length - dimension.example)
        for array, axis, size in dimension.blocks:
            shapes[array][axis] = -(-length // size)
    return [tuple(shape) for shape in shapes]


def _floor(trials: Trials, dimension: Dimension) -> int:
    """torch lets `k[..., :512]` run past a shorter axis, where a kernel counts on all 512."""
    lengths = {trials.shapes[array][axis]: multiple for array, axis, multiple in dimension.axes}
    parts = {site: cut for site, cut in trials.parts_taken.items() if cut[2] in lengths}
    of_no_entries = max(dimension.example - n // multiple for n, multiple in lengths.items())
    if not parts:
        return of_no_entries
    longer = shapes_at(trials.shapes, [dimension], [dimension.example + 2 * dimension.step])
    there = trials.parts_at(longer)
    spare = (
        (length - stop) // lengths[length]
        for site, (start, stop, length) in parts.items()
        if there.get(site) == (start, stop, length + 2 * dimension.step * lengths[length])
    )
    return max(dimension.example - min(spare, default=dimension.example), of_no_entries)


class Frame(Protocol):
    """All of a case but the arrays that take any values."""

    @property
    def shapes(self) -> Sequence[Shape]: ...

    @property
    def params(self) -> dict[str, Any]: ...

    def array(self, number: int) -> Array | None: ...


class Dimensions:
    overhead = 0.0
    """What a loop over sequences or experts costs at the least, which no budget counts."""
    is_of_function = False
    """Whether the lengths are the parameters of a function, and shapes do not tell them."""
    _ceilings: Sequence[tuple[int, int, float]] = ()
    """(i, j, ratio): the formula takes no length i of more than that many times length j."""

    def __init__(self, trials: Trials, found: Sequence[Dimension]) -> None:
        self.example_shapes, self.integers, self.all = trials.shapes, trials.integers, list(found)
        self._inputs = len(trials.formula.convention.inputs)
        if not trials.has_meta and any(x.is_meta for x in trials.tensors):
            raise UsageError(
                "the example is too large to run, and the formula does not run on the meta device"
            )
        if trials.formula.is_users and not self.is_of_function:
            self.all = [replace(one, floor=_floor(trials, one)) for one in self.all]
        # `trials` is not kept: a spec is sent to workers, and its tensors may be large or on a GPU.
        takes = partial(self._takes, trials)
        self.small = self._scaled_down(takes)
        least = list(self.small)
        for i, dimension in enumerate(self.all):
            # Beside the others' least: a norm may take one row, or one column, and not both.
            least[i] = self._least(takes, least, i)
            self.all[i] = replace(dimension, least=max(least[i], self._telling(i)))
        if trials.formula.is_users and not self.is_of_function:
            self._ceilings = list(self._ceilings_of(takes))
        structures = self.integers.structures.values()
        counts = [n for x in structures if isinstance(x, Segments) for n in self.of(x.count)]
        counted = partial(self._counted, trials)
        self._costs = apart(partial(costs.measured, self.small, counted, counts))
        if self.is_of_function or any(x.is_layout for x in structures):
            self.overhead = self.cost(self.fitted({}, 0))

    def _telling(self, number: int) -> int:
        """Attention over one token, or a choice of two experts in two, shows nothing."""
        layouts = (x for x in self.integers.structures.values() if x.is_layout)
        wanted = [
            7 if isinstance(x, Segments) else 4 for x in layouts if number in self.of(x.limit)
        ]
        return min(max(wanted, default=1), self.all[number].example)

    def _ceilings_of(
        self, takes: Callable[[Sequence[int]], bool]
    ) -> Iterator[tuple[int, int, float]]:
        """As where a table of angles turns a part of each head, and so may not outgrow it."""
        limits = self.integers.limit_axes
        free = [i for i, one in enumerate(self.all) if limits.isdisjoint(one.places)]

        def is_taken(changes: Mapping[int, int]) -> bool:
            lengths = (changes.get(i, max(one.least, 2)) for i, one in enumerate(self.all))
            return takes([one.snapped(n) for one, n in zip(self.all, lengths, strict=True)])

        for i in free if len(free) > 1 and is_taken({}) else ():
            long = 4 * self.all[i].snapped(max(self.all[i].least, 4))
            others = () if is_taken({i: long}) else (j for j in free if j != i)
            if (j := next((j for j in others if is_taken({i: long, j: 8 * long})), None)) is None:
                continue
            ratios = (2.0**power for power in range(2, -3, -1))
            fitting = (r for r in ratios if is_taken({i: long, j: int(long / r)}))
            yield i, j, next(fitting, 1 / 8)

    def _takes(self, trials: Trials, lengths: Sequence[int]) -> bool:
        return trials.takes(self.shapes(lengths))

    def _counted(self, trials: Trials, lengths: Sequence[int]) -> Array:
        return costs.of_steps(trials.formula, trials.stand_ins(self.shapes(lengths)))

    def frame(self, draw: Draw, lengths: Lengths, style: Style) -> Frame:
        """It, or its arrays, may raise `NoRoom`."""
        return Scene(self.integers, draw, self.shapes(lengths), style)

    @property
    def example(self) -> Lengths:
        return tuple(dimension.example for dimension in self.all)

    @property
    def has_blocks_of_rows(self) -> bool:
        return any(one.blocks and any(axis == 0 for _, axis in one.places) for one in self.all)

    def shapes(self, lengths: Sequence[int]) -> list[Shape]:
        return shapes_at(self.example_shapes, self.all, lengths)

    def lengths(self, shapes: Sequence[Shape | None]) -> Lengths:
        def length(dimension: Dimension) -> int:
            found = (
                (shape[axis] - self.example_shapes[i][axis]) // multiple
                for i, axis, multiple in dimension.axes
                if (shape := shapes[i]) is not None
            )
            return dimension.example + next(found, 0)

        return tuple(map(length, self.all))

    def can_make(self, shapes: Sequence[Shape | None]) -> bool:
        """Whether some lengths give these shapes. None stands for an absent array."""
        if self.is_of_function:
            return True
        pairs = zip(shapes, self.shapes(self.lengths(shapes)), strict=True)
        return all(x is None or x == y for x, y in pairs)

    def of(self, limit: Limit) -> list[int]:
        """The dimensions that it is made of, in the order of its axes."""
        return [n for place in limit.axes for n, d in enumerate(self.all) if place in d.places]

    def depth(self, number: int) -> int:
        """0 if it is the last axis of an array, 1 if it is the one before, and so on."""
        axes = [(len(self.example_shapes[array]), axis) for array, axis in self.all[number].places]
        most = max((rank for rank, _ in axes), default=0)
        return min((rank - 1 - axis for rank, axis in axes if rank == most), default=2)

    def cost(self, lengths: Sequence[int]) -> float:
        """A length that could not be doubled is taken to count once, though it may be cubed."""
        shapes = () if self.is_of_function else self.shapes(lengths)
        return max(self._costs.at(lengths), sum(map(math.prod, shapes)))

    def fitted(self, wanted: Mapping[int, int], budget: float) -> Lengths:
        """The example with these lengths, and the others halved as far as the budget needs."""
        lengths = [d.snapped(wanted.get(i, d.example)) for i, d in enumerate(self.all)]
        while self.cost(self.with_room(lengths, wanted)) > budget + self.overhead:
            free = [
                i
                for i, d in enumerate(self.all)
                if i not in wanted and lengths[i] > d.snapped(max(d.least, 2))
            ]
            if not free:
                break
            # Kernels are more particular about their inner axes, so the outer ones give way first.
            i = max(free, key=lambda i: lengths[i] * (8 if self.depth(i) else 1))
            halved = self.all[i].snapped(max(lengths[i] // 2, self.all[i].least, 2))
            lengths[i] = min(halved, lengths[i] - self.all[i].step)
        return self.with_room(lengths, wanted)

    def with_room(self, given: Sequence[int], wanted: Mapping[int, int]) -> Lengths:
        """Changed so that they fit together: a cache gains pages, or else a batch loses rows."""
        lengths = list(given)
        for i, j, ratio in self._ceilings:
            ratio = max(ratio, self.all[i].example / self.all[j].example)
            if lengths[i] > ratio * lengths[j] > 0 and i not in wanted:
                step = self.all[i].step
                lengths[i] = self.all[i].snapped(max(int(ratio * lengths[j]) - step + 1, 1))
            elif lengths[i] > ratio * lengths[j] > 0 and j not in wanted:
                lengths[j] = self.all[j].snapped(math.ceil(lengths[i] / ratio))
        for _ in range(3):  # Room that is made for one array may be taken from another.
            for need, room in self.integers.needs(self.example_shapes):
                users = [n for n in self.of(need) if n not in self.of(room)]
                givers = [n for n in self.of(room) if n not in (*self.of(need), *wanted)]
                for n in givers[:1] or [n for n in users if n not in wanted]:
                    much, enough = (x.at(self.shapes(lengths)) for x in (need, room))
                    if givers and much > enough > 0:
                        lengths[n] = self.all[n].snapped(-(-lengths[n] * much // enough))
                    elif much > enough:
                        lengths[n] = self.all[n].snapped(max(lengths[n] * enough // much, 1))
        return tuple(lengths)

    def _scaled_down(self, takes: Callable[[Sequence[int]], bool]) -> Lengths:
        lengths, stuck = list(self.example), set[int]()
        while free := [i for i, n in enumerate(lengths) if i not in stuck and n > 4]:
            entries = sum(map(math.prod, self.shapes(lengths)[: self._inputs]))
            if entries <= _SMALL_INPUT and max(lengths) <= 32:
                break
            i = max(free, key=lengths.__getitem__)
            shorter = map(self.all[i].snapped, (max(lengths[i] // 4, 4), lengths[i] // 2))
            tried = ([*lengths[:i], n, *lengths[i + 1 :]] for n in shorter if n < lengths[i])
            if smaller := next(filter(takes, tried), None):
                lengths = smaller
            else:
                stuck.add(i)
        return tuple(lengths)

    def _least(self, takes: Callable[[Sequence[int]], bool], small: Sequence[int], i: int) -> int:
        tried = (self.all[i].snapped(n) for n in (2, 3, 4, 6, 8, 12, 16, 24) if n < small[i])
        return next((n for n in tried if takes([*small[:i], n, *small[i + 1 :]])), small[i])
