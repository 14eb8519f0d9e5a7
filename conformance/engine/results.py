"""From a verdict on a case to the result that a report holds."""

from typing import Any

import numpy as np

from opcheck.conformance.engine.judge import Verdict
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.model import CaseId, Problem, Result, Spec, Witness
from opcheck.conformance.model.arrays import layouts, literals

_INLINE_WITNESS = 64  # Every failing result has a witness, so only small ones hold their values.
_MOST_INTEGERS = 64


def make_witness(
    spec: Spec, planned: PlannedCase, id_: str, problem: Problem, most: int
) -> Witness:
    case = planned.case.present()
    roles = [r for r, x in zip(spec.roles, planned.case.arrays, strict=True) if x is not None]
    given = zip(roles, case.arrays, case.layouts(), planned.shapes, strict=True)
    named = [(role.name, x, role.laid_out(layout), shape) for role, x, layout, shape in given]
    is_listed = case.size == planned.size <= most
    forms = [f"{name}: {layouts.describe(x, layout, shape)}" for name, x, layout, shape in named]
    integers = (
        f"{name}={x.tolist()}"
        for name, x, _, shape in named
        if isinstance(x, np.ndarray) and x.dtype.kind in "iub" and x.shape == shape
        if 0 < x.size <= _MOST_INTEGERS
    )
    return Witness(
        id=id_,
        inputs={n: literals.to_json(x, layout) for n, x, layout, _ in named} if is_listed else None,
        params=dict(planned.variation.params(spec.filled(case))),
        message=problem.message,
        got=problem.got,
        exact=problem.exact,
        forms=", ".join([*forms, *planned.variation.traits]),
        integers=", ".join(integers),
        line=problem.line,
    )


def make_result(
    spec: Spec, planned: PlannedCase, id_: CaseId, verdict: Verdict, **more: Any
) -> Result:
    problems = verdict.problems
    shown = next((p for p in problems if p.got is not None), next(iter(problems), None))
    is_empty = any(x is not None and x.size == 0 for x in planned.case.arrays)
    return Result(
        **id_._asdict(),
        variation=planned.variation.name,
        shapes=planned.shapes,
        params={**spec.params, **planned.case.params},
        traits=planned.traits,
        status=verdict.status,
        error=verdict.error,
        bound=verdict.bound,
        message=verdict.message,
        declined=verdict.declined,
        dropped=verdict.dropped,
        strictness=verdict.strictness,
        notices=verdict.notices,
        vacuous=planned.valid and (verdict.vacuous or is_empty),
        problems=problems,
        witness=make_witness(spec, planned, str(id_), shown, _INLINE_WITNESS) if shown else None,
        profile=verdict.profile if id_.mode == "eager" and planned.origin is None else (),
        **more,
    )
