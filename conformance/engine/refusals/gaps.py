"""A check that measured no entry has not passed, and what the user names must run."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from opcheck.conformance.engine.request import Request
from opcheck.conformance.model import Result, reasons_of

_ONLY_EMPTY = "it took only inputs that leave no entry to measure"


def without_hollow_passes(results: Sequence[Result]) -> list[Result]:
    """Empty inputs earn no pass for a cell, or a rank in it, whose other cases were refused."""

    def groups(result: Result) -> tuple[Hashable, Hashable]:
        cell = (result.subject, result.dtype, result.case_id.cell)
        return cell, (cell, result.rank)

    measured = {group for result in results if result.measured for group in groups(result)}
    left_out = {groups(result)[0] for result in results if not result.ran}
    left_out |= {groups(result)[1] for result in results if result.declined}
    hollow = left_out - measured
    return [
        replace(result, status="unsupported", message=_ONLY_EMPTY, error=None, bound=None)
        if result.status == "pass" and result.vacuous and not hollow.isdisjoint(groups(result))
        else result
        for result in results
    ]


def unchecked(request: Request, results: Sequence[Result]) -> tuple[str, ...]:
    """A sentence for each thing that the request names, and on which nothing was measured."""
    by_op: dict[str | None, list[Result]] = defaultdict(list)
    for result in results:
        by_op[result.op if request.require_operators else None].append(result)
    ops = [spec.name for spec in request.specs] if request.require_operators else [None]
    return tuple(dict.fromkeys(gap for op in ops for gap in _gaps(request, op, by_op)))


def _gaps(request: Request, op: str | None, by_op: dict[str | None, list[Result]]) -> Iterator[str]:
    # Refusing an invalid input says nothing of whether anything can be computed.
    only_invalid = set(request.checks) == {"invalid"}

    def shows(result: Result) -> bool:
        return result.ran if only_invalid else result.measured

    if not any(map(shows, by_op[op])):
        yield f"nothing was checked{f' for {op}' if op else ''}: {reasons_of(by_op[op])}"
        return
    named = {
        "dtype": request.dtypes,
        "device": request.devices,
        "mode": request.modes,
        "check": request.checks,
    }
    for axis, values in named.items() if request.require_devices else ():
        for value in values:
            found = [result for result in by_op[op] if getattr(result, axis) == value]
            if any(result.ran if value == "invalid" else shows(result) for result in found):
                continue
            # An operator that has no such case leaves the name to those that have.
            if found or not any(getattr(r, axis) == value for rs in by_op.values() for r in rs):
                subject = f" for {op}" if op and found else ""
                yield f"{axis} {value} was named, and never ran{subject}: {reasons_of(found)}"
