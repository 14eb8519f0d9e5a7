"""Finds the contract under which a cause's cases would pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.model import ASSUMPTIONS, CaseId, Cause, Contract, Fault

_SHARES = (1e-5, 1e-4, 1e-3)  # Any more would excuse a wrong kernel.


def find(
    case_runner: CaseRunner,
    task: OperatorTask,
    cause: Cause,
    cases: Sequence[tuple[CaseId, PlannedCase]],
) -> str:
    """The options, or "". `cases` are those of `cause.cases`."""
    if cause.impl is None:
        return ""
    for assumption in ASSUMPTIONS:
        contract = Contract(assume=frozenset([assumption]))
        if all(planned.is_assumed_away(contract) for _, planned in cases):
            return " ".join(contract.options)
    # The small cases first, since the first one that fails settles it.
    failing = sorted(cases, key=lambda pair: pair[1].size)

    def passes_under(more: Contract) -> bool:
        wider = replace(task, contract=task.contract.with_more(more))
        for id_, planned in failing:
            (result,) = case_runner.run_case(wider.narrowed(cause.backend, (id_.cell,)), planned)
            if result.status != "pass":
                return False
        return True

    found = (
        more
        for more in _candidates(cause.fault, {id_.dtype for id_, _ in cases})
        if task.contract.with_more(more) != task.contract and passes_under(more)
    )
    return " ".join(next(found, Contract()).options)


def _candidates(fault: Fault, dtypes: set[str]) -> Iterator[Contract]:
    if fault == Fault("mutation", "cotangent"):
        yield Contract.of(["overwrite-cotangent"])
    if fault.kind == "value":
        yield Contract.of(["flush-to-zero"])
        if dtypes == {"float32"}:
            yield Contract.of(["tf32"])
        yield from (Contract(approximate=share) for share in _SHARES)
