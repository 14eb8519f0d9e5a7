"""Holds what an RFC's test plan promises against what a run found."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from opcheck.conformance.model import CheckedClaim, ClaimStatus, Report, Result, Subject
from opcheck.rfc_lint import Claim

if TYPE_CHECKING:
    from opcheck.conformance.model import Spec

Mark: TypeAlias = tuple[str, str]
"""A kind of claim with its value, such as ("dtype", "float16")."""
Cells: TypeAlias = Mapping[frozenset[Mark], Sequence[Result]]
Verdict: TypeAlias = tuple[ClaimStatus, str]

_BACKWARD = ("backward", "backward")
_LEFT_OUT: Verdict = ("unchecked", "this run left it out")


def with_claims(report: Report, claims: Sequence[Claim], path: str, spec: "Spec") -> Report:
    """The report with a verdict on each claim, for each implementation that was judged."""
    checked = []
    for subject in report.subjects:
        cells = _cells(r for r in report.results if r.subject == subject.subject)
        for claim in claims:
            status, message = _verdict(claim, cells, subject, spec)
            checked.append(
                CheckedClaim(
                    **subject.naming,
                    path=path,
                    line=claim.line,
                    column=claim.column,
                    kind=claim.kind,
                    value=claim.value,
                    status=status,
                    message=message,
                )
            )
    silence = f"The test plan of {path} claims no dtype, device, mode, rank or backward pass."
    notes = report.notes if claims else (*report.notes, silence)
    return replace(report, claims=tuple(checked), notes=notes)


def _cells(results: Iterable[Result]) -> Cells:
    """The results on valid inputs, under the claims on which they bear."""
    cells = defaultdict(list)
    for result in results:
        if result.check != "invalid":
            marks = [("dtype", result.dtype), ("device", result.device), ("mode", result.mode)]
            cells[frozenset(marks + [_BACKWARD] * (result.check == "grad"))].append(result)
    return cells


def _verdict(claim: Claim, cells: Cells, subject: Subject, spec: "Spec") -> Verdict:
    if claim.kind == "rank":
        return _rank_verdict(int(claim.value), cells)
    if claim.kind == "dtype" and claim.value not in spec.dtypes:
        return "unchecked", f"the spec of {spec.name} has no {claim.value} cases"
    if claim.kind == "backward" and spec.gradient is None:
        return "unchecked", f"the spec of {spec.name} has no gradient"
    mark = (claim.kind, claim.value)
    results = [result for marks, found in cells.items() if mark in marks for result in found]
    if not results:
        return _LEFT_OUT
    # Where the backend runs no function at all, this one has had no chance to keep its promise.
    tried = [r for r in results if r.status != "unavailable" and r.message not in subject.obstacles]
    if not tried:
        return "unchecked", results[0].message
    if not _count(tried, "pass"):
        return "broken", _why_not(tried)
    culprits = _culprits(cells)
    failing = [marks for marks in cells if mark in marks and _count(cells[marks], "fail")]
    if mark in culprits or any(not marks & culprits for marks in failing):
        return "broken", _why_not(tried)
    message = _passes(tried)
    if others := sorted({value for marks in failing for _, value in marks & culprits}):
        message += f"; the failures are those of {', '.join(others)}"
    return "met", message


def _culprits(cells: Cells) -> set[Mark]:
    """What fails wherever it is tried. A wrong float16 does not break the promise of a CPU."""
    live = {marks: found for marks, found in cells.items() if any(r.ran for r in found)}
    sound = [marks for marks, found in live.items() if not _count(found, "fail")]
    return set[Mark]().union(*live).difference(*sound)


def _rank_verdict(claimed: int, cells: Cells) -> Verdict:
    live = [found for found in cells.values() if any(result.ran for result in found)]
    by_rank = defaultdict(list)
    for found in live:
        for result in found:
            by_rank[result.rank].append(result)
    if not by_rank:
        return "unchecked", "no case ran"

    def holds(rank: int) -> bool:
        """Whether it works, apart from faults that lower ranks show too."""
        lowest_failing = [min(ranks) for found in live if (ranks := _failing_ranks(found))]
        is_fault_of_rank = rank in lowest_failing and rank > min(by_rank)
        return _count(by_rank[rank], "pass") > 0 and not is_fault_of_rank

    below = max((rank for rank in by_rank if rank <= claimed), default=None)
    above = min((rank for rank in by_rank if rank >= claimed), default=None)
    if below is not None and not holds(below):
        return "broken", f"at rank {below}, {_why_not(by_rank[below])}"
    if below is not None and above is not None and holds(above):
        return "met", f"at rank {above}, {_passes(by_rank[above])}"
    tried = ", ".join(map(str, sorted(by_rank)))
    return "unchecked", f"no case has this rank; they have {tried}"


def _failing_ranks(results: Sequence[Result]) -> set[int]:
    return {result.rank for result in results if result.status == "fail"}


def _count(results: Iterable[Result], status: str) -> int:
    return sum(result.status == status for result in results)


def _passes(results: Sequence[Result]) -> str:
    passed = _count(results, "pass")
    rest = [f"{n} {s}" for s in ("known", "unsupported") if (n := _count(results, s))]
    return ", ".join(["1 case passes" if passed == 1 else f"{passed} cases pass", *rest])


def _why_not(results: Sequence[Result]) -> str:
    for status, verb in (("fail", "fail"), ("known", "fail as known")):
        if wrong := [result for result in results if result.status == status]:
            cause = wrong[0].problems[0].symptom if wrong[0].problems else wrong[0].message
            return f"{len(wrong)} of {sum(r.ran for r in results)} cases {verb}: {cause}"
    return f"{results[0].status}: {results[0].message}"
