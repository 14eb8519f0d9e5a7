"""Runs one case again, from its id."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from opcheck.conformance.cases.asked import with_shapes
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.pool import worker_pool
from opcheck.conformance.engine.refusals import one_shape
from opcheck.conformance.engine.refusals.coverage import coverage_of
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.run import cases_of
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.survey import OperatorPlan, machine, survey
from opcheck.conformance.engine.variations.choice import find
from opcheck.conformance.model import CaseId, Cause, Report, Result, Spec, UsageError, gravest_first
from opcheck.conformance.operators import find_spec
from opcheck.conformance.triage import causes, severity, shrink


@dataclass(frozen=True)
class Replayed:
    """A case that has just run again. Its workers are still there."""

    id: CaseId
    case_runner: CaseRunner
    part: OperatorPlan
    planned: PlannedCase
    result: Result
    causes: Sequence[Cause]


@contextmanager
def replayed(case_id: str, specs: Mapping[str, Spec], options: Request) -> Iterator[Replayed]:
    """`options` gives what the id does not: the function, seed, bounds and time limit."""
    wanted = CaseId.parse(case_id)
    backend, dtype, check = wanted.backend, wanted.dtype, wanted.check
    spec = find_spec(wanted.op, specs)
    if spec.for_gradients and check in ("grad", "grad2"):
        spec = spec.for_gradients(spec)
    request = replace(
        options,
        specs=[spec],
        impl=options.impl and options.impl.adapted_by(spec.adapter),
        backends=[backend],
        dtypes=[dtype],
        devices=[wanted.device],
        modes=[wanted.mode],
        # The output in a grad check is held to the forward check's.
        checks=["forward", check] if check == "grad" else [check],
        needs_backward=True,
    )
    with worker_pool(replace(request, jobs=1)) as pool:
        case_runner = pool.first
        part = survey(case_runner, request, spec)
        if part.lacking:
            raise UsageError(f"nothing was checked: {part.lacking[backend].reason}")
        known = one_shape.with_neighbours(spec) if one_shape.applies(request, spec) else spec
        planned = find(
            with_shapes(known, request.shapes), dtype, wanted.family, wanted.number, request.seed
        )
        if check not in planned.checks(spec):
            raise UsageError(
                f"that case has no {check} check, only {', '.join(planned.checks(spec))}"
            )
        if planned.origin is not None and wanted.mode != "eager":
            raise UsageError(f"the family '{wanted.family}' runs in eager mode alone")

        def judged(one: PlannedCase) -> list[tuple[PlannedCase, Result]]:
            return [(one, result) for result in case_runner.run_case(part.task, one)[-1:]]

        own = judged(planned)
        if planned.origin is None and one_shape.applies(request, spec):
            own = one_shape.reviewed(request, spec, own, judged, cases_of(request, spec, pool))
        result = own[0][1]
        found = [
            replace(
                cause,
                description=", ".join(result.traits),
                severity=severity.of_cause(spec, cause, {result.id: planned}, [result]),
            )
            for cause in causes.group([result], {result.id: planned.size})
        ]
        yield Replayed(wanted, case_runner, part, planned, result, found)


def replay_case(
    case_id: str, specs: Mapping[str, Spec], options: Request
) -> tuple[Report, str | None]:
    """The report on one case, and a script for it: for its shrunk form, if it fails."""
    with replayed(case_id, specs, options) as run:
        where = run.case_runner, run.part.task, run.planned
        found = [
            shrink.with_small_witness(*where, run.id.cell, cause, sys.maxsize)
            for cause in run.causes
        ]
        scripts = [cause.witness.script for cause in found]
        if run.result.status == "pass" and (own := shrink.reproduction_of(*where, run.id, None)):
            scripts = [own.script]
    report = Report(
        seed=options.seed,
        level=options.level,
        environment=machine() | run.part.environment,
        subjects=run.part.subjects,
        results=(run.result,),
        causes=gravest_first(found),
        notes=options.impl.notes if options.impl else (),
        coverage=replace(coverage_of([(run.planned, run.result)], {}), outputs=()),
    )
    return report, scripts[0] if scripts else None
