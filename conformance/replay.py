"""Runs one case again, from its id."""

import sys
from collections.abc import Mapping
from dataclasses import replace

from opcheck.conformance import causes, shrink
from opcheck.conformance.errors import UsageError
from opcheck.conformance.plan import find
from opcheck.conformance.registry import find_spec
from opcheck.conformance.request import Request
from opcheck.conformance.results import Report
from opcheck.conformance.runner import crew_of
from opcheck.conformance.spec import Spec
from opcheck.conformance.survey import machine, start_imports, survey

_FORM = "OP/BACKEND/DTYPE/DEVICE/MODE/CHECK/FAMILY/INDEX"


def replay(case_id: str, specs: Mapping[str, Spec], options: Request) -> tuple[Report, str | None]:
    """The report on one case, and a script for it: for its shrunk form, if it fails.

    `options` gives what the id does not: the function, the seed, the bounds and the time limit.
    """
    parts = case_id.split("/")
    if len(parts) != _FORM.count("/") + 1:
        raise UsageError(f"'{case_id}' is no case id, which has the form {_FORM}")
    op, backend, dtype, device, mode, check, family, index = parts
    spec = find_spec(op, specs)
    request = replace(
        options,
        specs=[spec],
        backends=[backend],
        dtypes=[dtype],
        devices=[device],
        modes=[mode],
        # The output in a grad check is held to the forward check's.
        checks=["forward", check] if check == "grad" else [check],
    )
    start_imports(request)
    with crew_of(1) as crew:
        examiner = crew.examiners[0]
        part = survey(examiner, request, spec)
        if part.lacking:
            raise UsageError(f"nothing was checked: {part.lacking[backend].reason}")
        planned = find(spec, dtype, family, index, request.seed)
        if check not in planned.checks(spec):
            raise UsageError(
                f"that case has no {check} check, only {', '.join(planned.checks(spec))}"
            )
        result = examiner.examine(part.assignment, planned)[-1]
        found = []
        for cause in causes.group([result], {result.id: planned.size}):
            described = replace(cause, description=", ".join(result.traits))
            found.append(
                shrink.with_small_witness(
                    examiner, part.assignment, planned, described, sys.maxsize
                )
            )
        scripts = [cause.witness.script for cause in found]
        if result.status == "pass":
            scripts = [shrink.script_for(examiner, part.assignment, planned, result.id, None)]
    report = Report(
        seed=request.seed,
        level=request.level,
        environment=machine() | part.environment,
        subjects=part.subjects,
        results=(result,),
        causes=tuple(found),
    )
    return report, scripts[0] if scripts else None
