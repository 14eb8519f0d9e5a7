"""A spec from a plain torch function and one input."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.cases import values
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Shape
from opcheck.conformance.model import (
    COMPLEXES,
    FLOATS,
    Case,
    Output,
    Spec,
    UsageError,
    summarize,
    unknown,
)
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.model.randomness import SeedKind
from opcheck.conformance.specs.formula.builder import cotangent_scale, spec_of_formula
from opcheck.conformance.specs.formula.convention import Convention
from opcheck.conformance.specs.formula.families.by_use import FamiliesByUse
from opcheck.conformance.specs.formula.families.options import OptionFamilies
from opcheck.conformance.specs.formula.families.ragged import RaggedFamilies
from opcheck.conformance.specs.formula.families.samplers import Range
from opcheck.conformance.specs.formula.families.shapes import SPIKES, ShapeFamilies
from opcheck.conformance.specs.formula.families.values import ValueFamilies
from opcheck.conformance.specs.formula.host import cpu_by_default
from opcheck.conformance.specs.formula.inferred import example as examples
from opcheck.conformance.specs.formula.inferred.arguments import Example
from opcheck.conformance.specs.formula.inferred.as_written import AsWritten
from opcheck.conformance.specs.formula.inferred.effects import effects_of
from opcheck.conformance.specs.formula.inferred.gradients import with_known_gradients
from opcheck.conformance.specs.formula.inferred.parameters import (
    more_values,
    numbers_for_none,
    usual_values,
)
from opcheck.conformance.specs.formula.inferred.probes import Probe
from opcheck.conformance.specs.formula.inferred.valid_inputs import ValidInputs, valid_inputs
from opcheck.conformance.specs.formula.operator import FormulaOperator
from opcheck.conformance.specs.formula.quantised.families import QuantisedFamilies
from opcheck.conformance.specs.formula.random.builder import draws_on, with_randomness
from opcheck.conformance.specs.formula.random.inference import ranges_of, with_explicit_draws


@own_work()
def traced_formula(
    formula: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str,
    init: Sequence[Any] = (),
    shapes: Iterable[Mapping[str, Shape]] = (),
    fixed: Iterable[str] = (),
    ranges: Mapping[str, Range] | None = None,
    params: Mapping[str, Sequence[Any]] | None = None,
    differentiate: Iterable[str] | None = None,
    scratch: Iterable[str] = (),
    instead: Callable[..., Spec | None] = lambda *_: None,
) -> Spec:
    """`from_formula`, for one in torch. `instead` may make another spec of the example."""
    try:
        example = examples.read(formula, args, kwargs, init)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{name} or its example cannot be set up: {summarize(error)}") from error
    convention = example.formula.convention
    places = partial(_places, name, convention)
    wanted = None if differentiate is None else places(differentiate)
    limits = {convention.arrays[i]: x for key, x in (ranges or {}).items() for i in places(key)}
    try:
        with cpu_by_default():
            if other := instead(name, example, wanted, places(scratch)):
                return other
            example, seeds = with_explicit_draws(example)
            limits = ranges_of(example, seeds) | limits
            find_effects = partial(effects_of, wanted=wanted, scratch=places(scratch))
            inputs = valid_inputs(example, find_effects, places(fixed), limits)
            return _spec(name, example, inputs, params or {}, list(shapes), seeds)
    except NoBound as error:
        raise UsageError(f"no bound can be derived for {name}: {error}") from None
    except UsageError:
        raise
    except Exception as error:
        if (own := _failure_on(example)) and example.remake:
            raise UsageError(
                f"the example of {name} is too large to run, so make it smaller. On the meta device"
                f" it gives {summarize(own)}"
            ) from own
        if own:
            raise UsageError(f"{name} fails on its example: {summarize(own)}") from own
        raise UsageError(
            f"{name} runs on its example, but opcheck cannot make cases or exact results from that:"
            f" {summarize(error)}"
        ) from error


def _failure_on(example: Example) -> Exception | None:
    """Of the formula, on the example just as it was given."""
    convention = replace(example.formula.convention, result_keys=())
    try:
        with cpu_by_default():
            replace(example.formula, convention=convention)([x.clone() for x in example.tensors])
    except Exception as error:
        return error
    return None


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


def _spec(
    name: str,
    example: Example,
    inputs: ValidInputs,
    params: Mapping[str, Sequence[Any]],
    shapes: Sequence[Mapping[str, Shape]],
    seeds: dict[str, SeedKind],
) -> Spec:
    factory, parted, effects = inputs.factory, inputs.parted, inputs.effects
    formula, arrays = factory.formula, factory.formula.convention.arrays
    numbers = numbers_for_none(formula.function)
    defaults = {
        k: v
        for k, v in example.defaults.items()
        if k not in (*arrays, "out")
        if isinstance(v, bool | int | float | str) or (v is None and k in numbers)
    }
    defaults |= formula.params
    for key in params.keys() - defaults.keys() - example.defaults.keys():
        raise unknown(f"parameter of {name}:", key, defaults)
    tested = factory.dtype
    probe = Probe(factory, tested)
    probe.require_outputs({})
    ours = {k: v for k, v in defaults.items() if k not in (*params, *inputs.made_params, *seeds)}
    is_random = draws_on(probe, {})

    left_out: list[str] = []

    def takes(change: Mapping[str, Any]) -> bool:
        if why := _other_writes(probe, change):
            left_out.append(f"Left out {why}")
        return not why and probe.takes(change) and (is_random or not draws_on(probe, change))

    for key, value in ((key, value) for key, given in params.items() for value in given):
        if why := _other_writes(probe, {key: value}):
            raise UsageError(f"params cannot have {why}")

    choices = {
        key: [v for v in usual_values(key, value) if takes({key: v})] for key, value in ours.items()
    }
    more = {
        key: [v for v in more_values(probe, key, value, example.defaults) if takes({key: v})]
        for key, value in ours.items()
    }
    by_value = ValueFamilies(factory, choices | dict(params))
    by_use = FamiliesByUse(by_value, inputs.numbers)

    def named_shapes(draw: Draw) -> Iterator[Case]:
        for one in shapes:
            yield from operator.asked(one, draw)

    rebuilt = inputs.widths.rebuilt
    operator = FormulaOperator(formula, [factory, *(x.factory for x in rebuilt.values()), parted])
    spec = spec_of_formula(
        lambda: operator,
        partial(drawn_cotangents, effects.seeded),
        name=name,
        summary=(inspect.getdoc(formula.function) or "").partition("\n")[0]
        if inspect.isfunction(formula.function)
        else "",
        arguments=tuple(sampler.role for sampler in factory.samplers),
        params=defaults,
        dtypes=next(kind for kind in (FLOATS, COMPLEXES, (tested,)) if tested in kind),
        families=(
            *by_value.all(),
            *by_use.all(),
            *OptionFamilies(by_value, more, inputs.states).all(),
            *RaggedFamilies(parted, inputs.integers).all(),
            *ShapeFamilies(factory).all(),
            *ShapeFamilies(parted).beyond(factory.dimensions, by_use.has_softmax),
            *QuantisedFamilies(by_value).all(),
            *[inputs.widths.widths] * bool(rebuilt),
            *[named_shapes] * bool(shapes),
        ),
        admit=factory.admit,
        following=operator.reference if formula.roles.makes_codes else None,
        for_gradients=partial(
            with_known_gradients,
            probe,
            operator.factories,
            effects,
            {k: choices[k] + more[k] for k in ours},
            params,
        ),
        adapter=replace(formula.convention, widths={k: x.widths for k, x in rebuilt.items()}),
        formula=AsWritten(formula, factory.samplers, factory.dimensions.has_blocks_of_rows),
        defaults=example.usual_run(tested),
        gpu=example.device.index,
        notes=(*inputs.notes, *left_out),
    )
    return with_randomness(spec, probe, seeds, params) if formula.draws else spec


def _other_writes(probe: Probe, change: Mapping[str, Any]) -> str:
    """Which arguments are results is settled by the example, for all the cases."""
    if not (names := probe.further_writes(change)):
        return ""
    values = ", ".join(f"{key}={value!r}" for key, value in change.items())
    return (
        f"{values}: the formula then writes to {' and '.join(names)}."
        " To check that, give it in the example."
    )


def drawn_cotangents(seeded: Sequence[bool], case: Case, draw: Draw) -> tuple[Any, ...]:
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
