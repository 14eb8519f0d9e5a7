"""`from_formula`: a spec from a plain torch function and one input."""

import inspect
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import (
    FLOATS,
    Argument,
    Case,
    Spec,
    UsageError,
    is_inexact,
    summarize,
    unknown,
)
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.specs.formula import reference
from opcheck.conformance.specs.formula.builder import cotangent_scale, spec_of_formula
from opcheck.conformance.specs.formula.convention import leaves_of
from opcheck.conformance.specs.formula.families.dimensions import Dimensions, Lengths, Shape
from opcheck.conformance.specs.formula.families.factory import HUGE, LARGE, TINY, CaseFactory
from opcheck.conformance.specs.formula.families.samplers import Range, samplers_of
from opcheck.conformance.specs.formula.families.shapes import SPIKES, ShapeFamilies
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.host import apart, cpu_by_default
from opcheck.conformance.specs.formula.inferred import example as examples
from opcheck.conformance.specs.formula.inferred.arguments import Example
from opcheck.conformance.specs.formula.inferred.as_written import AsWritten
from opcheck.conformance.specs.formula.inferred.scaling import cut_down
from opcheck.conformance.specs.formula.operator import FormulaOperator


@own_work()
def from_formula(
    formula: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    init: Sequence[Any] = (),
    shapes: Iterable[Mapping[str, Shape]] = (),
    fixed: Iterable[str] = (),
    ranges: Mapping[str, Range] | None = None,
    params: Mapping[str, Sequence[Any]] | None = None,
    differentiate: Iterable[str] | None = None,
) -> Spec:
    """The spec of a formula: a function, a closure, an `nn.Module` or its class.

    args, kwargs: one input. `args` may also be a function that returns it.
    init: what a module's class is built from.
    shapes: further cases, each as {argument: shape}. The other arguments follow.
    fixed: the arguments whose shapes must stay as in the example.
    ranges: for an argument, (low, high); or "example", to keep to the example's values.
    params: for a parameter, the values to try beside the example's.
    differentiate: the arguments whose gradients are checked. Default: all the floating ones.
    """
    name = name or re.sub(r"[^\w.-]", "", getattr(formula, "__name__", type(formula).__name__))
    try:
        example = examples.read(formula, args, kwargs, init)
        names = example.formula.convention.arrays
        wanted = None if differentiate is None else list(differentiate)
        for given in (*(fixed := list(fixed)), *(ranges or ()), *(wanted or ())):
            if given not in names:
                raise unknown(f"argument of {name}:", given, names)
        with cpu_by_default():
            factory, notes = _factory(
                example, [names.index(x) for x in fixed], ranges or {}, wanted
            )
            return _spec(name, example, factory, notes, params or {}, list(shapes))
    except NoBound as error:
        raise UsageError(f"no bound can be derived for {name}: {error}") from None
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{name} fails on its example: {summarize(error)}") from error


def _factory(
    example: Example,
    fixed: Sequence[int],
    ranges: Mapping[str, Range],
    wanted: Sequence[str] | None,
) -> tuple[CaseFactory, list[str]]:
    formula, names = _with_effects(example, wanted), example.formula.convention.arrays
    dimensions = Dimensions(formula, example.tensors, fixed)
    lengths, notes = dimensions.example, list(example.notes)
    if example.remake or dimensions.cost(lengths) > HUGE:
        lengths = dimensions.fitted({}, LARGE / 2)
        if dimensions.cost(lengths) > 4 * HUGE:
            raise UsageError("the example is too large, and the formula takes no smaller shapes")
    shapes = dimensions.shapes(lengths)
    if lengths != dimensions.example:
        pairs = zip(names, dimensions.example_shapes, shapes, strict=True)
        changes = ", ".join(f"{x} from {old} to {new}" for x, old, new in pairs if old != new)
        notes.append(f"Scaled the example down: {changes}.")
    remake = example.remake or partial(cut_down, example.tensors)
    arrays = [to_array(x) for x in remake(shapes)]
    floats = [x.dtype.name for x in arrays if is_inexact(x.dtype.name)]
    tested = floats[0] if floats else arrays[0].dtype.name
    roles = [
        Argument(
            x,
            "tested" if array.dtype.name == tested else array.dtype.name,
            optional=example.defaults.get(x, ...) is None,
            differentiable=i in formula.differentiated,
            written=i in formula.written,
        )
        for i, (x, array) in enumerate(zip(names, arrays, strict=True))
    ]
    return CaseFactory(
        formula, dimensions, samplers_of(formula, arrays, roles, ranges), lengths
    ), notes


def _with_effects(example: Example, wanted: Sequence[str] | None) -> Formula:
    """The formula, knowing which arguments it writes to and which have gradients."""
    formula, convention = example.formula, example.formula.convention
    is_large = sum(x.numel() for x in example.tensors) > 2**20 or example.remake is not None

    def tried(device: str) -> Formula:
        with torch.device(device):
            tensors = [x.to(device, copy=True) for x in example.tensors]
            versions = [x._version for x in tensors]
            keys: list[Hashable] = []
            leaves_of(formula.returned(tensors), (), keys)
            written = tuple(i for i, x in enumerate(tensors) if x._version != versions[i])
            buffers = {
                len(convention.inputs) + i
                for i, x in enumerate(convention.state)
                if x in convention.buffers
            }
            floating = [
                i
                for i, x in enumerate(tensors)
                if x.is_floating_point()
                and i not in (*written, *buffers)
                and (wanted is None or convention.arrays[i] in wanted)
            ]
            tensors = [
                x.to(device, copy=True).requires_grad_(i in floating)
                for i, x in enumerate(example.tensors)
            ]
            unpacking = replace(convention, result_keys=tuple(dict.fromkeys(keys)))
            found = replace(formula, convention=unpacking, written=written)
            has_gradient = not written and any(y.requires_grad for y in found(tensors))
            return replace(found, differentiated=tuple(floating) if has_gradient else ())

    if is_large:
        with suppress(*([] if example.remake else [Exception])):
            return tried("meta")
    return tried("cpu")


def _spec(
    name: str,
    example: Example,
    factory: CaseFactory,
    notes: Sequence[str],
    params: Mapping[str, Sequence[Any]],
    shapes: Sequence[Mapping[str, Shape]],
) -> Spec:
    formula, arrays = factory.formula, factory.formula.convention.arrays
    defaults = {
        k: v
        for k, v in example.defaults.items()
        if k not in (*arrays, "out") and isinstance(v, bool | int | float | str)
    }
    defaults |= formula.params
    for key in params.keys() - defaults.keys() - example.defaults.keys():
        raise unknown(f"parameter of {name}:", key, defaults)
    tested = next(s.example.dtype.name for s in factory.samplers if s.role.dtype == "tested")
    small = factory.dimensions.fitted({}, TINY)
    has_gradient = apart(partial(_require_bounds, factory, tested, small, {}))
    choices = {
        key: [
            v
            for v in _other_values(key, value)
            if apart(partial(_has_bounds, factory, tested, small, {key: v}))
        ]
        for key, value in defaults.items()
        if key not in params
    }
    by_shape = ShapeFamilies(factory)

    def named_shapes(draw: Draw) -> Iterator[Case]:
        for one in shapes:
            yield from by_shape.asked(one, draw)

    operator = FormulaOperator(formula, [factory])
    return spec_of_formula(
        lambda: operator,
        partial(_cotangents, has_gradient),
        name=name,
        summary=(inspect.getdoc(formula.function) or "").partition("\n")[0]
        if inspect.isfunction(formula.function)
        else "",
        arguments=tuple(sampler.role for sampler in factory.samplers),
        params=defaults,
        dtypes=FLOATS if tested in FLOATS else (tested,),
        families=(
            *ValueFamilies(factory, choices | dict(params)).all(),
            *by_shape.all(),
            *[named_shapes] * bool(shapes),
        ),
        admit=factory.admit,
        adapter=formula.convention,
        formula=AsWritten(formula, factory.samplers),
        defaults={
            "backends": ("torch",),
            "dtypes": (tested,),
            "devices": (example.device.type,),
            "modes": ("eager",),
        },
        gpu=example.device.index,
        notes=tuple(notes),
    )


def _require_bounds(
    factory: CaseFactory, dtype: str, lengths: Lengths, params: Mapping[str, Any]
) -> list[bool]:
    """Raises `NoBound` now, and not in mid-run. Returns which outputs have gradients."""
    shapes, draw = factory.dimensions.shapes(lengths), Draw(dtype, "")
    arrays = tuple(
        s.cast(s.like_example(draw, shape, shapes), dtype)
        for s, shape in zip(factory.samplers, shapes, strict=True)
    )
    case, formula = Case(arrays, {**factory.formula.params, **params}), factory.formula
    reference.outputs(formula, case)
    results = formula(formula.tensors(arrays, gradients=True), case.params)
    if not results:
        raise UsageError("the formula returns nothing, and changes none of its arguments")
    try:
        if formula.differentiated:
            reference.gradients(
                formula,
                case,
                tuple(to_array(torch.ones_like(y)) if y.requires_grad else None for y in results),
            )
    except (NoBound, RuntimeError) as error:
        raise NoBound(f"in its backward pass, {error}. differentiate=[] leaves that out") from None
    return [y.requires_grad for y in results]


def _has_bounds(
    factory: CaseFactory, dtype: str, lengths: Lengths, params: Mapping[str, Any]
) -> bool:
    try:
        _require_bounds(factory, dtype, lengths, params)
    except Exception:
        return False
    return True


def _other_values(name: str, value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, float):
        return [value * (100 if abs(value) < 1e-3 else 0.5) if value else 0.25]
    if isinstance(value, int) and name in ("dim", "axis"):
        return [0 if value else -1]
    return (
        [other for other in ("mean", "sum", "none") if other != value]
        if name == "reduction"
        else []
    )


def _cotangents(has_gradient: Sequence[bool], case: Case, draw: Draw) -> tuple[Any, ...]:
    cotangents = []
    for output, is_used in zip(case.outputs, has_gradient, strict=False):
        parts = draw.uniform(output.shape, -0.5, 0.5)
        # Away from zero, so that no entry goes unseen.
        parts = np.asarray((parts + np.copysign(0.5, parts)) * cotangent_scale(case, output.dtype))
        parts = values.with_spikes(parts, 64) if SPIKES in case.traits else parts
        cotangents.append(parts.astype(output.dtype) if is_used else None)
    return tuple(cotangents)
