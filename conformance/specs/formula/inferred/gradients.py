"""Leaves out of a formula's spec the gradients that torch turns out not to have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Family, Spec
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.specs.formula.families.factory import CaseFactory
from opcheck.conformance.specs.formula.host import apart, cpu_by_default
from opcheck.conformance.specs.formula.inferred.effects import Effects, notes_on
from opcheck.conformance.specs.formula.inferred.probes import Probe
from opcheck.conformance.specs.formula.operator import FormulaOperator

Choices: TypeAlias = Mapping[str, Sequence[Any]]
"""Further values of the parameters."""
_OF_PARAMETERS = ("parameters", "more_parameters", "option_pairs")


def with_known_gradients(
    probe: Probe,
    factories: Sequence[CaseFactory],
    effects: Effects,
    ours: Choices,
    named: Choices,
    spec: Spec,
) -> Spec:
    """Its cases stay as they are. It is the very same spec if nothing is left out."""
    formula, given = effects.formula, spec
    choices = [(key, value) for key, values in {**ours, **named}.items() for value in values]
    missing, failures = dict[int, str](), list[str]()
    if spec.gradient is not None:
        with own_work(), cpu_by_default():
            missing, failures = apart(partial(_tried, probe, effects.seeded, choices))
    notes = [*notes_on(formula, missing), *effects.left_out]
    if missing and spec.gradient is not None:
        rest = tuple(i for i in formula.differentiated if i not in missing)
        operator = FormulaOperator(replace(formula, differentiated=rest), factories)
        gradient = replace(spec.gradient, reference=operator.gradients, second=operator.second)
        spec = replace(
            spec,
            arguments=tuple(replace(x, differentiable=i in rest) for i, x in enumerate(spec.roles)),
            reference=operator.reference,
            gradient=gradient if rest else None,
        )
    if failed := [(*choice, why) for choice, why in zip(choices, failures, strict=False) if why]:
        notes += [
            f"Left out the gradients at {k}={v!r}: {why}." for k, v, why in failed if k in named
        ]
        spec = replace(spec, families=tuple(_forward_at(failed, one) for one in spec.families))
    if spec is given and not notes:
        return spec
    return replace(spec, notes=(*spec.notes, *notes), for_gradients=None)


def _tried(
    probe: Probe, seeded: Sequence[bool], choices: Sequence[tuple[str, Any]]
) -> tuple[dict[int, str], list[str]]:
    """Why some arrays have no gradient; and for each choice, why the others have none there."""
    arrays, missing = probe.factory.formula.differentiated, dict[int, str]()
    if reason := probe.gradient_failure(arrays, seeded, {}):
        alone = ((i, probe.gradient_failure([i], seeded, {})) for i in arrays if len(arrays) > 1)
        missing = {i: why for i, why in alone if why}
        rest = tuple(i for i in arrays if i not in missing)
        if not rest or not missing or probe.gradient_failure(rest, seeded, {}):
            return dict.fromkeys(arrays, reason), []
        arrays = rest
    return missing, [probe.gradient_failure(arrays, seeded, {k: v}) for k, v in choices]


def _forward_at(failed: Sequence[tuple[str, Any, str]], family: Family) -> Family:
    def parameters(draw: Draw) -> Iterator[Case]:
        for case in family(draw):
            lacks = any(case.params.get(key) == value for key, value, _ in failed)
            yield replace(case, grad=False) if lacks else case

    parameters.__name__ = family.__name__
    return parameters if family.__name__ in _OF_PARAMETERS else family
