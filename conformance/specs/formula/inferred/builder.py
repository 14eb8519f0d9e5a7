"""`from_formula`: a spec from a plain torch function and one input."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import (
    COMPLEXES,
    FLOATS,
    Argument,
    Case,
    Output,
    Spec,
    UsageError,
    is_inexact,
    summarize,
    unknown,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.specs.formula.builder import cotangent_scale, spec_of_formula
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.families.dimensions import Dimensions, Shape
from opcheck.conformance.specs.formula.families.factory import HUGE, LARGE, TINY, CaseFactory
from opcheck.conformance.specs.formula.families.samplers import Range, samplers_of
from opcheck.conformance.specs.formula.families.shapes import SPIKES, ShapeFamilies
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.host import cpu_by_default
from opcheck.conformance.specs.formula.inferred import example as examples
from opcheck.conformance.specs.formula.inferred.arguments import Example
from opcheck.conformance.specs.formula.inferred.as_written import AsWritten
from opcheck.conformance.specs.formula.inferred.effects import Effects, effects_of
from opcheck.conformance.specs.formula.inferred.gradients import with_known_gradients
from opcheck.conformance.specs.formula.inferred.probes import Probe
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
    scratch: Iterable[str] = (),
) -> Spec:
    """The spec of a formula: a function, a closure, an `nn.Module` or its class.

    args, kwargs: one input. `args` may also be a function that returns it.
    init: what a module's class is built from.
    shapes: further cases, each as {argument: shape}. The other arguments follow.
    fixed: the arguments whose shapes must stay as in the example.
    ranges: for an argument, (low, high); or "example", to keep to the example's values.
    params: for a parameter, the values to try beside the example's.
    differentiate: the arguments whose gradients are checked. Default: those that require one in
        the example, or else all the floating ones.
    scratch: the arguments that formula and kernel may write to, without that being a result.
    """
    name = name or re.sub(r"[^\w.-]", "", getattr(formula, "__name__", type(formula).__name__))
    try:
        example = examples.read(formula, args, kwargs, init)
        convention = example.formula.convention
        places = partial(_places, name, convention)
        wanted = None if differentiate is None else places(differentiate)
        kept, spare = places(fixed), places(scratch)
        limits = {convention.arrays[i]: x for key, x in (ranges or {}).items() for i in places(key)}
        with cpu_by_default():
            effects = effects_of(example, wanted, spare)
            factory, notes = _factory(example, effects.formula, kept, limits)
            return _spec(name, example, effects, factory, notes, params or {}, list(shapes))
    except NoBound as error:
        raise UsageError(f"no bound can be derived for {name}: {error}") from None
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{name} fails on its example: {summarize(error)}") from error


def _places(title: str, convention: Convention, given: Iterable[str]) -> list[int]:
    """The name of a list or a dict stands for all the arrays in it."""
    known: dict[str, tuple[str, ...]] = {x: (x,) for x in convention.arrays}
    known |= {x: nest.members for x, nest in convention.nests.items()}
    found: list[str] = []
    for name in [given] if isinstance(given, str) else given:
        # We add an underscore to the names that a reproduction script needs for itself.
        if not (members := known.get(name) or known.get(f"{name}_")):
            raise unknown(f"argument of {title}:", name, known)
        found += members
    return sorted(set(map(convention.arrays.index, found)))


def _factory(
    example: Example, formula: Formula, fixed: Sequence[int], ranges: Mapping[str, Range]
) -> tuple[CaseFactory, list[str]]:
    names = formula.convention.arrays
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
            scratch=i in formula.scratch,
        )
        for i, (x, array) in enumerate(zip(names, arrays, strict=True))
    ]
    factory = CaseFactory(formula, dimensions, samplers_of(formula, arrays, roles, ranges), lengths)
    free = (
        shape for i, shape in enumerate(shapes[: len(formula.convention.inputs)]) if i not in fixed
    )
    has_axes = any(length > 1 for shape in free for length in shape)
    if has_axes and not _takes_other_shapes(factory, tested):
        notes.append("Kept the example's shapes: opcheck found no others that the formula takes.")
    return factory, notes


def _takes_other_shapes(factory: CaseFactory, dtype: str) -> bool:
    """Its shapes may fit together, and yet no values that we can make be valid for them."""
    example, others = factory.example, [factory.dimensions.fitted({}, TINY)]
    for i, dimension in enumerate(factory.dimensions.all):
        near = (example[i] - dimension.step, example[i] + dimension.step)
        others += [(*example[:i], length, *example[i + 1 :]) for length in near if length > 0]
    draw = Draw(dtype, "")
    return any(any(factory.case(draw, lengths)) for lengths in others if lengths != example)


def _spec(
    name: str,
    example: Example,
    effects: Effects,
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
    probe = Probe(factory, tested)
    probe.require_outputs({})
    choices = {
        key: [v for v in _other_values(key, value) if probe.takes({key: v})]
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
        partial(_cotangents, effects.seeded),
        name=name,
        summary=(inspect.getdoc(formula.function) or "").partition("\n")[0]
        if inspect.isfunction(formula.function)
        else "",
        arguments=tuple(sampler.role for sampler in factory.samplers),
        params=defaults,
        dtypes=next(kind for kind in (FLOATS, COMPLEXES, (tested,)) if tested in kind),
        families=(
            *ValueFamilies(factory, choices | dict(params)).all(),
            *by_shape.all(),
            *[named_shapes] * bool(shapes),
        ),
        admit=factory.admit,
        for_gradients=partial(with_known_gradients, probe, effects, choices, params),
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


def _cotangents(seeded: Sequence[bool], case: Case, draw: Draw) -> tuple[Any, ...]:
    def part(output: Output) -> Array:
        entries = draw.uniform(output.shape, -0.5, 0.5)
        # Away from zero, so that no entry goes unseen.
        entries = entries + np.copysign(0.5, entries)
        entries = np.asarray(entries * cotangent_scale(case, output.dtype))
        return values.with_spikes(entries, 64) if SPIKES in case.traits else entries

    cotangents = []
    for output, is_used in zip(case.outputs, chain(seeded, repeat(False)), strict=False):
        entries = part(output) + 1j * part(output) if output.dtype in COMPLEXES else part(output)
        cotangents.append(np.asarray(entries).astype(output.dtype) if is_used else None)
    return tuple(cotangents)
