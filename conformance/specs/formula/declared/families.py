"""The cases of a declared operator: those of a formula on its first call, and a few on the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice, takewhile
from typing import Any

import numpy as np

from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.empty import each_at_zero
from opcheck.conformance.cases.structures.indices import BlockTable, Indices, Slots
from opcheck.conformance.cases.structures.scene import Integers, Limit, Place, Scene, Structure
from opcheck.conformance.cases.structures.sequences import Lengths, Segments
from opcheck.conformance.model import INTEGERS, Argument, Case, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import to_tensor
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.declared.declaration import (
    LENGTHS,
    Declaration,
    Entries,
    Variant,
)
from opcheck.conformance.specs.formula.families.factory import MEDIUM, NON_FINITE, CaseFactory
from opcheck.conformance.specs.formula.families.ragged import RaggedFamilies
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler
from opcheck.conformance.specs.formula.families.shapes import ShapeFamilies
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.operator import FormulaOperator
from opcheck.conformance.specs.formula.shapes.dimensions import Dimension, Dimensions
from opcheck.conformance.specs.formula.shapes.trials import Trials

_OF_FLOATS = ("scales", "offsets", "outliers", "masks", "non_finite")


@dataclass(frozen=True, eq=False)
class _ArgumentSampler(ArgumentSampler):
    then: Callable[[Array], Array] | None = None

    def cast(self, entries: Array, tested: str) -> Array:
        is_flags = tested == "bool" and self.role.dtype == "tested"
        array = super().cast(np.asarray(entries) > 0 if is_flags else entries, tested)
        return array if self.then is None else np.array(self.then(array), array.dtype)


def _place(length: str, arrays: Sequence[Entries]) -> Place:
    """The first axis that a shape spells so."""
    return next(
        (i, x.shape.split().index(length))
        for i, x in enumerate(arrays)
        if length in x.shape.split()
    )


def _integers_of(variant: Variant) -> Integers:
    arrays, numbers = (
        list(variant.arrays.values()),
        {name: i for i, name in enumerate(variant.arrays)},
    )

    def limit(lengths: str) -> Limit:
        return Limit(tuple(_place(length, arrays) for length in lengths.split()))

    structures: dict[int, Structure] = {}
    for own, x in enumerate(arrays):
        fields: dict[str, Any] = {"own": own, "limit": limit(x.into)}
        if x.kind in ("index", "slots"):
            kind = Indices if x.kind == "index" else Slots
            structures[own] = kind(**fields, sentinels=x.sentinels)
        elif x.kind == "offsets":
            structures[own] = Segments(**fields, longer_than=numbers.get(x.beside))
        elif x.kind == "lengths":
            structures[own] = Lengths(**fields, page=limit(x.into.split()[-1]), least=1)
        elif x.kind == "pages":
            page = limit(variant.arrays[x.beside].into.split()[-1])
            structures[own] = BlockTable(**fields, lengths=numbers[x.beside], page=page, padding=0)
    return Integers(structures)


def _sampler(variant: Variant, number: int) -> ArgumentSampler:
    name, declared = list(variant.arrays.items())[number]
    integers, shapes = _integers_of(variant), [x.usual_shape for x in variant.arrays.values()]
    structure = integers.structures.get(number)
    kinds: dict[str, Any] = {"integers": "range", "bias": "example"}
    dtype = {"index": "int64", "mask": "bool", "tested": "float32"}[declared.role]
    shape, draw = declared.usual_shape, Draw("float32", declared.beside or name)
    sampler = _ArgumentSampler(
        Argument(name, declared.role, is_layout=declared.is_layout),
        np.ones(shape, dtype),
        "structure" if structure else kinds.get(declared.kind, declared.kind),
        ends=declared.ends,
        then=declared.then,
    )
    if structure:
        example = Scene(integers, draw, shapes).array(number)
    elif declared.kind == "bias":
        example = np.where(draw.uniform(shape) < -0.6, -np.inf, values.bell(draw, shape))
    else:
        example = sampler.drawn(draw, shape)
    return replace(sampler, example=np.asarray(example).astype(dtype))


def _samplers(variant: Variant) -> list[ArgumentSampler]:
    return [_sampler(variant, number) for number in range(len(variant.arrays))]


def _dimensions(variant: Variant) -> list[Dimension]:
    places: dict[str, list[tuple[int, int, int]]] = {}
    for array, declared in enumerate(variant.arrays.values()):
        for axis, (multiple, letter) in enumerate(declared.axes):
            places.setdefault(letter, []).append((array, axis, multiple))
    return [Dimension(tuple(axes), LENGTHS[letter]) for letter, axes in places.items() if letter]


@cache
def operator_of(declaration: Declaration) -> FormulaOperator:
    differentiated = tuple(i for i, role in enumerate(declaration.roles) if role.has_gradient)
    whole = Formula(
        declaration.total,
        declaration.convention,
        {},
        differentiated=differentiated,
        is_ragged=declaration.is_ragged,
    )
    factories = [_factory(declaration, variant) for variant in declaration.variants]
    return FormulaOperator(whole, factories, declaration.exact, declaration.selects)


def _formula(declaration: Declaration, variant: Variant, function: Callable[..., Any]) -> Formula:
    """As a function of the arrays that are present in this call."""
    names, whole = tuple(variant.arrays), declaration.convention.adapt(function)
    wanted = [role.name for role in declaration.roles if role.has_gradient]
    return Formula(
        lambda *present, **params: whole(*declaration.spread(variant, present), **params),
        Convention(names, names, result_keys=()),
        variant.params,
        differentiated=tuple(i for i, name in enumerate(names) if name in wanted),
    )


def _factory(declaration: Declaration, variant: Variant) -> CaseFactory:
    """Without `on_empty`: a case more in the middle of a family would change stored ids."""
    formula, samplers = _formula(declaration, variant, declaration.function), _samplers(variant)
    tensors = [to_tensor(sampler.cast(sampler.example, "float32")) for sampler in samplers]
    dimensions = Dimensions(Trials(formula, tensors, _integers_of(variant)), _dimensions(variant))
    every = declaration.convention.arrays
    return CaseFactory(formula, dimensions, samplers, dimensions.example, every, variant.grad)


def drawn(declaration: Declaration, family: str, draw: Draw) -> Iterator[Case]:
    if family == "invalid_calls":
        for reason, changes in declaration.invalid.items():
            variant = declaration.variant(changes)
            arrays = [sampler.cast(sampler.example, draw.dtype) for sampler in _samplers(variant)]
            yield Case(declaration.spread(variant, arrays), variant.params, traits=(reason,))
    elif family == "empty_axes":
        yield from _empty_axes(operator_of(declaration).factories, draw)
    elif family == "empty_operands":
        yield from _empty_operands(declaration, draw) if draw.dtype == "float32" else ()
    elif family in ("ragged", "unread"):
        for number, factory in enumerate(operator_of(declaration).factories):
            cases = getattr(RaggedFamilies(factory, factory.dimensions.integers), family)(draw)
            if number or draw.dtype != "float32":
                cases = takewhile(lambda case: case.level == "quick", cases)
            yield from map(factory.finished, islice(cases, 0, None, 4 if number else 1))
    elif is_inexact(draw.dtype) or family not in _OF_FLOATS:
        own = {"parameters": _few_values, "larger_parameters": _larger, "integers": _integers}
        own |= {"non_finite": _specials} if declaration.exact or declaration.selects else {}
        first, *others = operator_of(declaration).factories
        factories = [first] * (not family.endswith("parameters")) + others * (family in own)
        for factory in (factory for factory in factories if factory.takes(draw.dtype)):
            yield from map(
                factory.finished, own.get(family, partial(_usual, family))(factory, draw)
            )


def _usual(family: str, factory: CaseFactory, draw: Draw) -> Iterator[Case]:
    # A framework may compile for each shape, so float32 alone takes all that there are.
    if family != "large" or draw.dtype == "float32":
        by_value = ValueFamilies(factory, {})
        cases = getattr(by_value if hasattr(by_value, family) else ShapeFamilies(factory), family)
        step = 9 if family == "remainders" and draw.dtype != "float32" else 1
        yield from islice(cases(draw), 0, None, step)


def _empty_axes(factories: Sequence[CaseFactory], draw: Draw) -> Iterator[Case]:
    """Each length at 0, in each call that has a new argument or gives one a new rank."""
    met: set[tuple[str, int]] = set()
    for factory in (factory for factory in factories if factory.takes(draw.dtype)):
        dimensions, names = factory.dimensions, factory.formula.convention.arrays
        ranks = set(zip(names, map(len, dimensions.example_shapes), strict=True))
        for lengths in () if ranks <= met else each_at_zero(factory.example):
            # The first call's usual lengths are the family `empty`.
            if factory is not factories[0] or (len(lengths) > 1 and max(lengths) == 1):
                yield from map(factory.finished, factory.case(draw, lengths, level="standard"))
        met |= ranks


def _empty_operands(declaration: Declaration, draw: Draw) -> Iterator[Case]:
    """What `empty` and `empty_axes` leave out: the other calls, and what needs `on_empty`.

    A call with new shapes, such as one that broadcasts, has each length at 0. One that changes only
    parameters has one length at 0, and the next such call another.
    """
    ranks_met: set[tuple[str, int]] = set()
    shapes_met: set[tuple[str, str]] = set()
    pairs = zip(declaration.variants, operator_of(declaration).factories, strict=True)
    for number, (variant, usual) in enumerate(pairs):
        factory = replace(usual, formula=_formula(declaration, variant, declaration.total))
        ranks = {(name, len(x.axes)) for name, x in variant.arrays.items()}
        shapes = {(name, x.shape) for name, x in variant.arrays.items()}
        wanted = each_at_zero(factory.example)[: len(factory.example)]
        if not ranks <= ranks_met:
            wanted = [x for x in wanted if not any(usual.case(Draw(draw.dtype, ""), x))]
        turn = number % max(len(wanted), 1)
        found = (
            case
            for lengths in (*wanted[turn:], *wanted[:turn])
            # An input on which the formula has no value is no dropped case: none is known to exist.
            if any(factory.case(Draw(draw.dtype, ""), lengths))
            for case in factory.case(draw, lengths, level="standard")
        )
        yield from map(factory.finished, islice(found, 1 if shapes <= shapes_met else None))
        ranks_met, shapes_met = ranks_met | ranks, shapes_met | shapes


def _few_values(factory: CaseFactory, draw: Draw) -> Iterator[Case]:
    """All in one shape: plain values, ties, a tiny scale for an epsilon, and an offset."""
    families = ValueFamilies(factory, {})
    yield from factory.case(draw, factory.example)
    yield from islice(families.small_integers(draw), 1, 2)
    yield from families.indices(draw)
    if is_inexact(draw.dtype):
        yield from islice(families.scales(draw), 1)
        yield from islice(families.offsets(draw), 1)


def _larger(factory: CaseFactory, draw: Draw) -> Iterator[Case]:
    """Past a block on the inner axes, with a mean that is not zero, so that sums grow."""
    dimensions = factory.dimensions
    inner = [n for n in range(len(dimensions.all)) if dimensions.depth(n) <= 1]

    def shift(entries: list[Array]) -> None:
        for i in [i for i, sampler in enumerate(factory.samplers) if sampler.is_free][:1]:
            entries[i] += 1

    for least in (259, 131, 35) if inner else ():
        lengths = dimensions.fitted({n: least + 6 * i for i, n in enumerate(inner)}, MEDIUM / 2)
        if dimensions.cost(lengths) <= MEDIUM:
            yield from factory.case(draw, lengths, shift, level="standard")
            break
    if is_inexact(draw.dtype) and any(s.kind in ("mask", "example") for s in factory.samplers):
        yield from (replace(c, level="standard") for c in ValueFamilies(factory, {}).masks(draw))


def _integers(factory: CaseFactory, draw: Draw) -> Iterator[Case]:
    """Up to sizes at which a kernel that goes through floating point loses the last digits."""
    huge = 2**55 if draw.dtype == "int64" else 2**27
    spans = ((-1000, 1000), (-huge, huge), (huge - 20, huge)) if draw.dtype in INTEGERS else ()
    free = [i for i, sampler in enumerate(factory.samplers) if sampler.is_free]
    for low, high in spans:

        def fill(entries: list[Array], low: int = low, high: int = high) -> None:
            for i in free:
                ends = (low, high) if i == free[0] or low > 0 else (-50, 50)
                entries[i] = draw.integers(entries[i].shape, *ends)

        yield from factory.case(draw, factory.example, fill)


def _specials(factory: CaseFactory, draw: Draw) -> Iterator[Case]:
    """A copy keeps them, and in an order NaN is the greatest."""
    for choices in ([np.nan], [np.inf, -np.inf]):

        def scatter(entries: list[Array], choices: list[float] = choices) -> None:
            for x, sampler in zip(entries, factory.samplers, strict=True):
                if sampler.is_free:
                    places = draw.permutation(x.size)[: 1 + x.size // 48]
                    x.flat[places] = np.resize(choices, len(places))

        yield from factory.case(draw, factory.example, scatter, traits=(NON_FINITE,), grad=False)
