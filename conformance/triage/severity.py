"""How grave a cause is, by its faults and by the mildest input that shows them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from opcheck.conformance.bounds.resolution import sample
from opcheck.conformance.bounds.wide import magnitudes
from opcheck.conformance.engine.suite import ordinary
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.model import (
    SEVERITIES,
    Cause,
    Contract,
    Problem,
    Result,
    Severity,
    Spec,
    has_arithmetic,
    severity_of,
)

PACKED = Contract.of(assume=["contiguous"])
_OF_EXTREMES = (
    "scales",
    "offsets",
    "outliers",
    "constant-rows",
    "masks",
    "uneven-extremes",
    "blocks",
    "strong-decays",
)
_LEAST, _MOST = 2.0**-7, 2.0**5
_LONG = 1024  # Cases with longer axes have a few large entries, so that a lost one shows.


def of_cause(
    spec: Spec, cause: Cause, cases: Mapping[str, PlannedCase], ran: Sequence[Result]
) -> Severity:
    """`cases` are the failing ones by id, and `ran` the results of the cause's subject."""
    ids = set(cause.cases)
    failing = [result for result in ran if result.id in ids]
    cells = {(result.dtype, result.case_id.cell) for result in failing}
    others = [r for r in ran if r.id not in ids and (r.dtype, r.case_id.cell) in cells]
    passed = {(r.dtype, r.case_id.cell, r.shapes) for r in others if r.measured}
    is_everywhere = not ordinary.has_example(spec) and 2 * len(failing) > len(others)

    def of_case(result: Result, problem: Problem) -> Severity:
        planned = cases[result.id]
        # A kernel that ignores a stride reads the gaps of a view, which are no one else's memory.
        if problem.fault.kind == "stray-read" and planned.is_assumed_away(PACKED):
            return "layout"
        if severity := severity_of(problem.fault):
            return severity
        if planned.family == "views" or set(planned.case.layouts()) - {"contiguous"}:
            return "layout"
        if planned.is_ordinary and planned.family in ordinary.OF_A_FORMULA:
            return "ordinary"
        if planned.origin is None and _is_extreme(spec, planned):
            is_mild = problem.at and all(_LEAST < size < _MOST for size in problem.at)
            return "ordinary" if is_mild else "extreme"
        has_twin = (result.dtype, result.case_id.cell, result.shapes) in passed
        return "ordinary" if has_twin or is_everywhere else "shape"

    found = Counter(of_case(r, p) for r in failing for p in r.problems if p.fault in cause.faults)
    if found["extreme"] > found["shape"] and not severity_of(cause.fault):
        del found["shape"]  # On a short row, ordinary values are now and then extreme.
    return min(found, key=SEVERITIES.index)


def _is_extreme(spec: Spec, planned: PlannedCase) -> bool:
    base = Base(spec, planned.case, planned.dtype)
    if planned.family in _OF_EXTREMES or not base.is_finite:
        return True
    numbers = base.numbers
    if not all(x.size for x in numbers):
        return False
    sizes = [magnitudes(sample(x, x.shape)) for x in numbers if has_arithmetic(x.dtype.name)]
    if any(length > _LONG for x in numbers for length in x.shape):
        return any((x > _MOST).mean() > 0.5 or x.max() < _LEAST for x in sizes)
    return not base.is_ordinary or any(x.max() > _MOST for x in sizes)
