"""Adds to a formula's spec what judging its draws takes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Spec, family_name
from opcheck.conformance.model.randomness import ManyRuns, Recovery, SeedKind
from opcheck.conformance.specs.formula.families.factory import CaseFactory
from opcheck.conformance.specs.formula.formula import Formula
from opcheck.conformance.specs.formula.host import cpu_by_default
from opcheck.conformance.specs.formula.inferred.probes import Probe
from opcheck.conformance.specs.formula.random.draws import Draws
from opcheck.conformance.specs.formula.random.families import RandomFamilies, without_draws
from opcheck.conformance.specs.formula.random.recovery import Traced
from opcheck.conformance.specs.formula.random.sampling import formula_runs

_AGAIN_WITHOUT_DRAWS = ("both-signs", "scales", "offsets", "lengths", "tiles", "long-axes")
_SHAPES_TRIED = 8

_traced = lru_cache(maxsize=1)(Traced)


@dataclass(frozen=True, eq=False)
class RandomFormula:
    formula: Formula
    seeds: dict[str, SeedKind]

    @cpu_by_default()
    def recovered(self, case: Case, outputs: Sequence[Any]) -> Recovery | None:
        traced = _traced(self.formula, case)
        return traced.recovered(outputs) if traced.is_random else None

    @cpu_by_default()
    def many_runs(
        self, case: Case, differentiated: Sequence[int], cotangents: Sequence[Any]
    ) -> ManyRuns:
        formula = replace(self.formula, differentiated=tuple(differentiated))
        return formula_runs(formula, case, cotangents)


def draws_on(probe: Probe, params: Mapping[str, Any]) -> bool:
    """Whether the results depend on the draws, with these other values of the parameters."""
    formula, case = probe.factory.formula, probe.roomy_case
    if formula.draws is None:
        return False
    return Traced(formula, replace(case, params={**case.params, **params})).is_random


def with_randomness(
    spec: Spec, probe: Probe, seeds: dict[str, SeedKind], named: Mapping[str, Sequence[Any]]
) -> Spec:
    """As it is, if the draws have no effect. `named` holds the values that the user asks for."""
    factory, case = probe.factory, probe.roomy_case
    if not draws_on(probe, {}):
        for name, value in ((name, x) for name, values in named.items() for x in values):
            if draws_on(probe, {name: value}):
                raise NoBound(f"it is random at {name}={value!r}. Give that value in the example")
        return spec
    formula = factory.formula
    _require_fixed_shapes(formula, case)
    traced = Traced(formula, case)
    is_recovered = not any(x.any() for x in traced.free)
    chooses = bool(traced.lineage.choices) or not any(
        y.dtype.startswith(("float", "bfloat", "complex", "bool"))
        or y.shape == case.arrays[0].shape
        for y in spec.outputs(case)
    )
    own = RandomFamilies(factory, is_recovered, chooses)
    has_rates = any(site.rate is not None for site in traced.binary)
    families = [*spec.families, own.repeated_calls, *[own.many_draws] * has_rates]
    if off := _switched_off(probe, {k: x for k, x in spec.params.items() if k not in named}):
        again = _AGAIN_WITHOUT_DRAWS[: 1 if traced.is_whole else None]
        others = [family for family in spec.families if family_name(family) in again]
        families.append(without_draws(factory, off, others))
    return replace(
        spec,
        families=tuple(families),
        randomness=RandomFormula(formula, seeds),
        adapter=replace(formula.convention, is_random=True),
    )


def _require_fixed_shapes(formula: Formula, case: Case) -> None:
    tries = [*map(Draws, range(_SHAPES_TRIED)), Draws(all_low=True), Draws(all_low=False)]
    forms = set()
    for draws in tries:
        with suppress(Exception):
            results = replace(formula, draws=draws)(formula.tensors(case.arrays), case.params)
            forms.add(tuple(y.shape for y in results))
    if len(forms) > 1:
        raise NoBound("its draws decide the shape of its result. Return a mask, or pad the result")


def _switched_off(probe: Probe, params: Mapping[str, Any]) -> dict[str, Any]:
    """The rates at 0, if that leaves nothing to chance."""
    numbers = {name: 0.0 for name, x in params.items() if type(x) is float and 0 < x < 1}
    named = {name: 0.0 for name in numbers if "drop" in name or name[0] == "p"}
    for off in (*({name: 0.0} for name in numbers), named):
        with suppress(Exception):
            if off and not draws_on(probe, off) and _is_finite(probe.factory, off):
                return off
    return {}


def _is_finite(factory: CaseFactory, params: Mapping[str, Any]) -> bool:
    lengths = factory.dimensions.fitted({}, 0)
    return any(factory.case(Draw(factory.dtype, ""), lengths, params=params))
