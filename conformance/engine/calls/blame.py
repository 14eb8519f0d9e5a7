"""Finds out whether wrong values came from memory that is not the kernel's to read."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opcheck.conformance.engine.calls.reading import first_difference
from opcheck.conformance.model import COTANGENT, NEW_MEMORY, OUT, Call, Fault, Outcome, Problem


def region_read(
    call: Call, more: Sequence[str], outcome: Outcome, attempt: Callable[[Call], Outcome]
) -> str | None:
    """The region whose poison reaches the result, by repeating the call with zeros there."""
    regions = [*call.arguments, *[COTANGENT] * call.cell.has_backward, *more, NEW_MEMORY]

    def with_clean(names: Sequence[str]) -> Outcome:
        return attempt(replace(call, clean=frozenset(names)))

    clean = with_clean(regions)
    if not first_difference(call, outcome, clean):
        return None
    if first_difference(call, clean, with_clean(regions)):
        return None  # Its results vary by themselves.
    for region in regions:
        if first_difference(call, clean, with_clean([x for x in regions if x != region])):
            return region
    return None


def blamed(problem: Problem, region: str) -> Problem:
    if not problem.fault.is_of_values:
        return problem
    if region == NEW_MEMORY:
        fault = Fault("uninitialised", problem.fault.target.partition(" at ")[0])
        why = "It depends on what newly allocated memory holds, so an entry is never written."
    elif region == OUT:
        fault = Fault("uninitialised", "output", " that is written to out")
        why = "It depends on what out held before the call, so an entry is never written."
    else:
        fault = Fault("stray-read", region)
        why = f"It depends on what lies outside {region}, or between its entries."
    return replace(problem, fault=fault, message=f"{problem.message.rstrip('.')}. {why}")
