"""Finds the contract under which a cause's cases would pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.conformance.engine.case_runner import CaseRunner, OperatorTask, narrowed
from opcheck.conformance.engine.plan import PlannedCase, is_assumed_away
from opcheck.conformance.model import ASSUMPTIONS, CaseId, Cause, Contract, Symptom

_SHARES = (1e-5, 1e-4, 1e-3)  # Any more would excuse a wrong kernel.


def find(
    case_runner: CaseRunner, task: OperatorTask, cause: Cause, cases: Sequence[PlannedCase]
) -> str:
    """The options, or "". `cases` are those of `cause.cases`, in order."""
    if cause.impl is None:
        return ""
    for assumption in ASSUMPTIONS:
        contract = Contract(assume=frozenset([assumption]))
        if all(is_assumed_away(planned, contract) for planned in cases):
            return " ".join(contract.options)
    # The small cases first, since the first one that fails settles it.
    failing = sorted(zip(cause.cases, cases, strict=True), key=lambda pair: pair[1].size)

    def passes_under(more: Contract) -> bool:
        wider = replace(task, contract=task.contract.with_more(more))
        for id_, planned in failing:
            (result,) = case_runner.run_case(
                narrowed(wider, cause.backend, (CaseId(id_).cell,)), planned
            )
            if result.status != "pass":
                return False
        return True

    found = (
        more
        for more in _candidates(cause)
        if task.contract.with_more(more) != task.contract and passes_under(more)
    )
    return " ".join(next(found, Contract()).options)


def _candidates(cause: Cause) -> Iterator[Contract]:
    if cause.symptom == Symptom("mutation", "cotangent"):
        yield Contract.of(["overwrite-cotangent"])
    if cause.symptom.kind == "value":
        yield Contract.of(["flush-to-zero"])
        if {CaseId(id_).dtype for id_ in cause.cases} == {"float32"}:
            yield Contract.of(["tf32"])
        yield from (Contract(approximate=share) for share in _SHARES)
