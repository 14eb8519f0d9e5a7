"""The cases of a declared operator: those of a formula on its first call, and a few on the rest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch

from opcheck.conformance.bounds.rounding.shadow import dtype_name
from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import INTEGERS, Argument, Axis, Case, Output, is_inexact
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.declared.declaration import (
    LENGTHS,
    Declaration,
    Entries,
    Variant,
)
from opcheck.conformance.specs.formula.declared.drop_in import DropIn
from opcheck.conformance.specs.formula.declared.references import references_of
from opcheck.conformance.specs.formula.families.dimensions import Dimension, Dimensions, Shape
from opcheck.conformance.specs.formula.families.factory import MEDIUM, NON_FINITE, CaseFactory
from opcheck.conformance.specs.formula.families.samplers import ArgumentSampler
from opcheck.conformance.specs.formula.families.shapes import ShapeFamilies
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.formula import Formula, to_tensor

_OF_FLOATS = ("scales", "offsets", "outliers", "masks", "non_finite")


@dataclass(frozen=True, eq=False)
class _ArgumentSampler(ArgumentSampler):
    then: Callable[[Array], Array] | None = None

    def cast(self, entries: Array, tested: str) -> Array:
        is_flags = tested == "bool" and self.role.dtype == "tested"
        array = super().cast(np.asarray(entries) > 0 if is_flags else entries, tested)
        return array if self.then is None else np.array(self.then(array), array.dtype)


def _sampler(name: str, declared: Entries, arrays: Sequence[Entries]) -> ArgumentSampler:
    places = (
        (i, axis)
        for i, x in enumerate(arrays)
        for axis, length in enumerate(x.shape.split())
        if length == declared.into
    )
    kinds: dict[str, Any] = {"integers": "range", "bias": "example"}
    dtype = {"index": "int64", "mask": "bool", "tested": "float32"}[declared.role]
    shape, draw = declared.usual_shape, Draw("float32", name)
    sampler = _ArgumentSampler(
        Argument(name, declared.role),
        np.ones(shape, dtype),
        kinds.get(declared.kind, declared.kind),
        ends=declared.ends,
        into=next(places, None),
        sentinels=declared.sentinels,
        then=declared.then,
    )
    if declared.kind == "bias":
        example = np.where(draw.uniform(shape) < -0.6, -np.inf, values.bell(draw, shape))
    else:
        example = sampler.drawn(draw, shape, [x.usual_shape for x in arrays])
    return replace(sampler, example=np.asarray(example).astype(dtype))


def _samplers(variant: Variant) -> list[ArgumentSampler]:
    return [_sampler(name, x, list(variant.arrays.values())) for name, x in variant.arrays.items()]


def _dimensions(variant: Variant) -> list[Dimension]:
    places: dict[str, list[tuple[int, int, int]]] = {}
    for array, declared in enumerate(variant.arrays.values()):
        for axis, (multiple, letter) in enumerate(declared.axes):
            places.setdefault(letter, []).append((array, axis, multiple))
    return [Dimension(tuple(axes), LENGTHS[letter]) for letter, axes in places.items() if letter]


@dataclass(frozen=True, eq=False)
class _Way:
    """A variant, as a formula of the arrays that are present in it."""

    declaration: Declaration
    whole: Formula
    variant: Variant

    @cached_property
    def factory(self) -> CaseFactory:
        names, samplers = tuple(self.variant.arrays), _samplers(self.variant)
        wanted = [role.name for role in self.declaration.roles if role.has_gradient]
        formula = Formula(
            lambda *present, **params: self.whole.function(
                *self.declaration.spread(self.variant, present), **params
            ),
            Convention(names, names),
            self.variant.params,
            differentiated=tuple(i for i, name in enumerate(names) if name in wanted),
        )
        tensors = [to_tensor(sampler.cast(sampler.example, "float32")) for sampler in samplers]
        dimensions = Dimensions(formula, tensors, declared=_dimensions(self.variant))
        return CaseFactory(formula, dimensions, samplers, dimensions.example)

    def takes(self, dtype: str) -> bool:
        return is_inexact(dtype) or not any(
            isinstance(value, float) for value in self.variant.params.values()
        )

    def finished(self, case: Case) -> Case:
        """Frameworks differ on which empty arrays they take. Any other exception is a fault."""
        return replace(
            case,
            arrays=self.declaration.spread(self.variant, case.arrays),
            grad=case.grad and self.variant.grad,
            may_refuse=False,
            may_raise=any(x.size == 0 for x in case.arrays),
        )

    def made(self, case: Case) -> bool:
        present = tuple(
            r.name
            for r, x in zip(self.declaration.roles, case.arrays, strict=True)
            if x is not None
        )
        ranks = [len(x.axes) for x in self.variant.arrays.values()]
        shapes = [x.shape for x in case.present().arrays]
        if present != tuple(self.variant.arrays) or list(map(len, shapes)) != ranks:
            return False
        dimensions = self.factory.dimensions
        return dimensions.shapes(dimensions.lengths(shapes)) == shapes and all(
            case.params.get(name) == value for name, value in self.variant.params.items()
        )


@dataclass(frozen=True)
class Families:
    declaration: Declaration
    ways: Sequence[_Way]

    def drawn(self, name: str, draw: Draw) -> Iterator[Case]:
        if name == "invalid_calls":
            yield from self._invalid_calls(draw)
        elif is_inexact(draw.dtype) or name not in _OF_FLOATS:
            for way in self._ways_of(name):
                if way.takes(draw.dtype):
                    yield from map(way.finished, self._cases(name, way.factory, draw))

    def _ways_of(self, name: str) -> Sequence[_Way]:
        if name == "integers" or (name == "non_finite" and self._copies):
            return self.ways
        return self.ways[1:] if name.endswith("parameters") else self.ways[:1]

    @property
    def _copies(self) -> bool:
        return self.declaration.exact or self.declaration.selects is not None

    def _cases(self, name: str, factory: CaseFactory, draw: Draw) -> Iterable[Case]:
        own = {"parameters": _few_values, "larger_parameters": _larger, "integers": _integers}
        if name in own:
            return own[name](factory, draw)
        if name == "non_finite" and self._copies:
            return _specials(factory, draw)
        # A framework may compile for each shape, so float32 alone takes all that there are.
        if name == "large" and draw.dtype != "float32":
            return ()
        by_value = ValueFamilies(factory, {})
        family = getattr(by_value if hasattr(by_value, name) else ShapeFamilies(factory), name)
        stride = 9 if name == "remainders" and draw.dtype != "float32" else 1
        return islice(family(draw), 0, None, stride)

    def _invalid_calls(self, draw: Draw) -> Iterator[Case]:
        for reason, changes in self.declaration.invalid.items():
            variant = self.declaration.variant(changes)
            arrays = [sampler.cast(sampler.example, draw.dtype) for sampler in _samplers(variant)]
            yield Case(self.declaration.spread(variant, arrays), variant.params, traits=(reason,))

    def outputs(self, case: Case) -> Sequence[Output]:
        formula = self.ways[0].whole
        with torch.no_grad():
            results = formula(formula.tensors(case.arrays), case.params)
        return [Output(tuple(y.shape), dtype_name(y)) for y in results]

    def axes(self, case: Case) -> list[Axis]:
        way = next((way for way in self.ways if way.made(case)), None)
        if way is None:
            return []

        def cut(axis: Axis) -> Callable[[int], Case | None]:
            def shorter(length: int) -> Case | None:
                found = axis.cut(length)
                return found and replace(way.finished(found), layout=case.layout)

            return shorter

        return [replace(axis, cut=cut(axis)) for axis in way.factory.axes(case.present())]

    def asked(self, shapes: Mapping[str, Shape], draw: Draw) -> Iterable[Case]:
        """By the first call that has such shapes."""
        for way in self.ways:
            if shapes.keys() <= way.variant.arrays.keys() and way.takes(draw.dtype):
                cases = list(map(way.finished, ShapeFamilies(way.factory).asked(shapes, draw)))
                if cases:
                    return cases
        return []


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


@cache
def families_of(declaration: Declaration, adapter: DropIn) -> Families:
    whole = references_of(declaration, adapter).formula
    return Families(declaration, [_Way(declaration, whole, v) for v in declaration.variants])
