"""Which of a run's failures the base of a change has too."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from opcheck.conformance.model import Fault, Problem, Report, Result

_HEADROOM = 2  # A sum in another order moves an error that is too large already.


def case_of(result: Result) -> Hashable:
    """Its id alone will not do: each side of a change may have drawn cases of its own."""
    return result.id, result.shapes, repr(sorted(result.params.items()))


def with_old_faults(report: Report, base: Report) -> Report:
    """The report, in which a problem is `known` if it is no worse than at the base.

    That is so if the base has the same fault on the same case. For a case that the base did not
    run, any case of that dtype and cell stands in.
    """
    cases = {case_of(result): result for result in base.results if result.ran}
    cells: dict[Hashable, list[Problem]] = defaultdict(list)
    for result in base.results:
        cells[result.dtype, result.case_id.cell] += result.problems

    def marked(result: Result) -> Result:
        near, twin = cells[result.dtype, result.case_id.cell], cases.get(case_of(result))
        old = twin.problems if twin else near
        # Damaged memory crashes, hangs or gives rubbish, and strikes another case on each run.
        has_crashed = twin is not None and any(is_damage(p.fault) for p in old)
        is_unsteady = any(p.fault.is_memory_crash or p.fault.kind == "hang" for p in near)
        problems = tuple(
            replace(problem, known=True)
            if _is_among(problem, old, is_same_case=twin is not None)
            or (has_crashed and (is_unsteady or problem.fault.kind == "exception"))
            or (is_unsteady and is_damage(problem.fault))
            else problem
            for problem in result.problems
        )
        return replace(
            result, problems=problems, status="known" if all(p.known for p in problems) else "fail"
        )

    return replace(report, results=tuple(marked(r) if r.problems else r for r in report.results))


def is_damage(fault: Fault) -> bool:
    return fault.kind in ("crash", "hang", "malformed")


def _is_among(problem: Problem, old: Iterable[Problem], *, is_same_case: bool) -> bool:
    alike = (other for other in old if other.fault.key == problem.fault.key)
    return any(not (is_same_case and _has_grown(other, problem)) for other in alike)


def _has_grown(old: Problem, new: Problem) -> bool:
    if old.form != new.form:
        return True
    if old.extent and new.extent and new.extent.wrong > _HEADROOM * old.extent.wrong:
        return True
    return _error(new) > _HEADROOM * _error(old)


def _error(problem: Problem) -> float:
    return math.inf if problem.error is None or math.isnan(problem.error) else problem.error
