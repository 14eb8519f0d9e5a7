"""From plans to a `Spec`, for a user's formula and for a framework's function alike."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import (
    COMPLEXES,
    INTEGERS,
    OWN_PARAMETERS,
    SHARE_OF_ALLOWED,
    Argument,
    Case,
    Gradient,
    Level,
    Output,
    Spec,
    is_inexact,
)
from opcheck.conformance.specs.opaque.calling.example import Example
from opcheck.conformance.specs.opaque.factory import CaseFactory
from opcheck.conformance.specs.opaque.finding.plans import Plan
from opcheck.conformance.specs.opaque.finding.settings import Parameter
from opcheck.conformance.specs.opaque.reference import exact_gradients, exact_results

COARSER = "Its bound comes from disturbing the inputs, and is coarser than that of a torch formula."
# A fault of one shape is seldom one dtype's alone, so the rarer dtypes run few families.
_LEVELS_IN_RARER_DTYPES: dict[str, Level] = {
    "example": "quick",
    "both-signs": "quick",
    "calls": "quick",
    "named-shapes": "quick",
    "in-place": "standard",
    "parameters": "standard",
    OWN_PARAMETERS: "standard",
}


def role_of(example: Example, name: str) -> str:
    dtype = example.arrays[name].dtype.name
    if name in example.tested:
        return "tested"
    return "index" if dtype in INTEGERS else "mask" if dtype == "bool" else dtype


def with_distinct_names(examples: Iterable[Example]) -> list[Example]:
    """An array that has another role than in an earlier example gets another name."""
    roles: dict[str, str] = {}
    found = []
    for example in examples:
        for name in list(example.arrays):
            if roles.setdefault(name, role := role_of(example, name)) != role:
                example = example.renamed(name, f"{name}_{role}")
        found.append(example)
    return found


def roles_of(
    families: Mapping[str, Sequence[Plan]],
    differentiated: Collection[str],
    written: Collection[str],
) -> tuple[Argument, ...]:
    examples = [plan.example for plans in families.values() for plan in plans]
    kinds = {name: role_of(example, name) for example in examples for name in example.arrays}
    return tuple(
        Argument(
            name,
            kind,
            optional=not all(name in example.arrays for example in examples),
            differentiable=name in differentiated,
            written=name in written,
            is_layout=kind != "tested",
        )
        for name, kind in kinds.items()
    )


@dataclass(frozen=True, eq=False)
class _Family:
    name: str
    factory: CaseFactory
    plans: Sequence[Plan]
    usual: Sequence[str]
    """The dtypes that run every family. The first alone does so in static mode too."""
    eager_dtype: str = ""

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, draw: Draw) -> Iterator[Case]:
        name, dtype = self.name, draw.dtype
        is_short = dtype not in ("float32", "float64")
        plans = [plan for plan in self.plans if dtype in plan.example.dtypes]
        if name == "example" and not plans:  # The report then says why it is not supported.
            plans = [replace(self.plans[0], may_refuse=True)]
        if name == "special-values":  # In 16 bits their squares overflow.
            kept = ("zeros", "whole") if is_short else ("zeros", "whole", "large", "small")
            plans = [plan for plan in plans if plan.values in kept and is_inexact(dtype)]
        least = "quick" if dtype in self.usual else _LEVELS_IN_RARER_DTYPES.get(name, "deep")
        has_graphs = dtype == self.usual[0] or name in ("example", "calls")
        has_graphs = has_graphs and dtype != self.eager_dtype
        for number, plan in enumerate(plans):
            is_rare = dtype != self.usual[0] and number > 0 and name != "calls"
            plan = replace(
                plan,
                level=plan.level if least == "quick" else least,
                is_eager_only=plan.is_eager_only or is_rare or not has_graphs,
            )
            if case := self.factory.case(plan, draw):
                yield case


def without_graphs(spec: Spec, dtype: str) -> Spec:
    """The same cases, of which those in this dtype run only eagerly."""
    own = (replace(x, eager_dtype=dtype) if isinstance(x, _Family) else x for x in spec.families)
    return replace(spec, families=tuple(own))


def _cotangents(case: Case, draw: Draw) -> tuple[Any, ...]:
    def away_from_zero(output: Output) -> Any:
        parts = draw.uniform((2, *output.shape), 0.5, 1) * (
            2 * draw.integers(output.shape, 0, 2) - 1
        )
        entries = parts[0] + 1j * parts[1] if output.dtype in COMPLEXES else parts[0]
        return entries[...].astype(output.dtype)

    seeded = [*case.made_from.seeded, *[False] * len(case.outputs)]
    pairs = zip(case.outputs, seeded, strict=False)
    return tuple(away_from_zero(y) if used and is_inexact(y.dtype) else None for y, used in pairs)


def _outputs(case: Case) -> Sequence[Output]:
    return case.outputs


def _no_second_derivative(case: Case, seeds: tuple[Any, ...]) -> None:
    """Differences of differences are too coarse."""


def spec_of(
    factory: CaseFactory,
    families: Mapping[str, Sequence[Plan]],
    parameters: Sequence[Parameter],
    usual: Sequence[str],
    **more: Any,
) -> Spec:
    function, roles = factory.explorer.function, tuple(factory.roles)
    gradient = Gradient(
        reference=partial(exact_gradients, function, roles),
        weights=_cotangents,
        second=_no_second_derivative,
    )
    varied = {name for plans in families.values() for plan in plans for name in plan.example.params}
    return Spec(
        arguments=roles,
        params={
            p.name: p.default for p in parameters if p.name in varied and p.default is not None
        },
        families=tuple(_Family(name, factory, x, usual) for name, x in families.items() if x),
        outputs=_outputs,
        reference=partial(exact_results, function, roles),
        gradient=gradient if any(role.has_gradient for role in roles) else None,
        unit=SHARE_OF_ALLOWED,
        admit=factory.admit,
        promotes=False,
        **more,
    )
