"""The family in which a formula's module, and so the kernel's, has other widths."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import Case
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.specs.formula.convention import Shapes, state_of
from opcheck.conformance.specs.formula.families.factory import LARGE, CaseFactory
from opcheck.conformance.specs.formula.host import OnHost
from opcheck.conformance.specs.formula.shapes.dimensions import Dimension, Lengths
from opcheck.conformance.specs.formula.widths.blueprint import Blueprint, Widths, shapes_of

_ALL_AT_ONCE = (1, 3, 33, 100, 256)
_ONE_AT_A_TIME, _BESIDE_IT = (1027, 4096, 2**14 + 3), 17
_MOST_AT_QUICK = 2048
_MOST_WIDTHS, _MOST_WEIGHTS, _MOST_ENTRIES = 3, 2**21, 2**19
_OTHER_AXES = 5


@dataclass(frozen=True)
class Rebuilt:
    widths: Widths
    factory: CaseFactory
    lengths: Lengths


@dataclass(frozen=True)
class WidthFamily:
    rebuilt: Mapping[Shapes, Rebuilt] = field(default_factory=dict)
    """By the shapes of the module's state."""

    def widths(self, draw: Draw) -> Iterator[Case]:
        """A mean of 0 would hide the lanes past a row's end in a variance."""
        for one in self.rebuilt.values():
            level = "quick" if max(one.widths.values()) <= _MOST_AT_QUICK else "standard"
            at = partial(
                one.factory.case, draw, one.lengths, ruled_out_by=("fixed-widths",), level=level
            )
            yield from list(at(partial(_shift, one.factory))) or at()


def _shift(factory: CaseFactory, entries: list[Array]) -> None:
    if (first := factory.samplers[0]).is_free:
        entries[0] += first.scale / 2


def other_widths(factory: CaseFactory, fixed: Collection[int]) -> WidthFamily:
    formula = factory.formula
    if not formula.convention.state or formula.draws or factory.dimensions.is_of_function:
        return WidthFamily()
    with OnHost("cpu"):
        blueprint = Blueprint.of(formula.function, formula.convention.init or None)
    if blueprint is None:
        return WidthFamily()
    at = partial(_at, factory, blueprint, fixed)

    def varying(width: int) -> Dimension | None:
        def is_valid(step: int) -> bool:
            other = Dimension((), width, step).snapped(_BESIDE_IT)
            return at({width: other + step * (other == width)}) is not None

        return Dimension((), width).with_step(is_valid)

    widths = sorted(set(blueprint.slots.values()), reverse=True)[:_MOST_WIDTHS]
    free = [one for one in map(varying, widths) if one]
    # They stay unequal, so that a kernel which takes one for another shows.
    wanted = [{one: n + 2 * i * (n > 1) for i, one in enumerate(free)} for n in _ALL_AT_ONCE]
    short = {one: _BESIDE_IT + 2 * i for i, one in enumerate(free)}
    wanted += [short | {one: n} for n in _ONE_AT_A_TIME for one in free]
    found = {}
    cost = factory.dimensions.cost(_short(factory)) / _weights_at(blueprint, {})  # Of one weight.
    for lengths in wanted:
        changes = {one.example: one.snapped(n) for one, n in lengths.items()}
        weights = _weights_at(blueprint, changes)
        if weights <= _MOST_WEIGHTS and weights * cost <= LARGE and (made := at(changes)):
            found[tuple(made.factory.formula.convention.state.values())] = made
    return WidthFamily(found)


def _short(factory: CaseFactory) -> Lengths:
    """The lengths of the other axes."""
    pairs = zip(factory.dimensions.all, factory.example, strict=True)
    lengths = [min(n, one.snapped(max(one.least, _OTHER_AXES))) for one, n in pairs]
    return factory.dimensions.with_room(lengths, {})


def _weights_at(blueprint: Blueprint, widths: Widths) -> int:
    """About, since to build it may take too much."""
    shapes = shapes_of(blueprint.module).values()
    return sum(math.prod(_renumbered(n, widths, True) for n in shape) for shape in shapes)


def _renumbered(length: int, widths: Widths, with_multiples: bool) -> int:
    divisors = (old for old in widths if length == old or (with_multiples and length % old == 0))
    old = max(divisors, default=0)
    return length // old * widths[old] if old else length


def _at(
    factory: CaseFactory, blueprint: Blueprint, fixed: Collection[int], widths: Widths
) -> Rebuilt | None:
    formula, dimensions = factory.formula, factory.dimensions
    with suppress(Exception):  # The class does not take them.
        with OnHost("cpu"):
            module = blueprint.at(widths)
        convention = replace(formula.convention, state=shapes_of(module))
        if convention.state.keys() != formula.convention.state.keys():
            return None
        if convention.state == formula.convention.state:
            return None
        samplers, state = list(factory.samplers), list(state_of(module).values())
        for i in convention.buffer_places:
            example = to_array(state[i - len(convention.inputs)]).astype(samplers[i].example.dtype)
            samplers[i] = replace(samplers[i], example=example)
        own = replace(formula, function=module, convention=convention)
        lengths = _short(factory)
        for shapes in _inputs_at(factory, widths):
            wider = copy.copy(dimensions)
            wider.example_shapes = [*shapes, *convention.state.values()]
            if any(wider.example_shapes[i] != dimensions.example_shapes[i] for i in fixed):
                continue
            if sum(map(math.prod, wider.shapes(lengths)[: len(shapes)])) > _MOST_ENTRIES:
                continue
            made = replace(factory, formula=own, dimensions=wider, samplers=samplers)
            if any(made.case(Draw(factory.dtype, ""), lengths)):
                return Rebuilt(widths, made, lengths)
    return None


def _inputs_at(factory: CaseFactory, widths: Widths) -> Iterator[Sequence[Shape]]:
    """An axis that is held by the weights is a width, or several of one, or has no part in it."""
    dimensions, count = factory.dimensions, len(factory.formula.convention.inputs)
    free = {place for one in dimensions.all for place in one.every_place}
    ways: Sequence[tuple[Mapping[int, int], bool]] = ((widths, False), (widths, True), ({}, False))
    yield from dict.fromkeys(
        tuple(
            tuple(n if (i, axis) in free else _renumbered(n, *way) for axis, n in enumerate(shape))
            for i, shape in enumerate(dimensions.example_shapes[:count])
        )
        for way in ways
    )
