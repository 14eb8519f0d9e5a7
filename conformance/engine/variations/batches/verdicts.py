"""What a run has shown of batch invariance, and what it has not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.variations.batches.rebatched import FAMILY
from opcheck.conformance.model import Result, reasons_of


def unchecked(request: Request, results: Sequence[Result]) -> list[str]:
    """A sentence for each subject, dtype and device that computed something, and met no batches."""
    groups: dict[object, list[Result]] = defaultdict(list)
    for result in results if request.contract.batch_invariant else ():
        groups[result.subject, result.dtype, result.device].append(result)
    # A run of a whole family of operators is held to checking some of them.
    if not request.require_operators and any(r.family == FAMILY and r.ran for r in results):
        return []
    missing: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for group in groups.values():
        own = [result for result in group if result.family == FAMILY]
        if any(result.measured for result in group) and not any(result.ran for result in own):
            why = reasons_of(own) if own else "it takes a forward or grad check that runs eagerly"
            missing[group[0].op, why][group[0].dtype] = None
    return [
        f"batch invariance was not checked for {op} in {', '.join(dtypes)}: {why}"
        for (op, why), dtypes in missing.items()
    ]


def notes(results: Sequence[Result]) -> Iterator[str]:
    """For each subject, what was taken for the batch and how far its size went."""
    said: dict[str, dict[str, None]] = defaultdict(dict)
    for result in (result for result in results if result.family == FAMILY):
        if result.status == "pass":
            said[f"{result.op} on {result.impl or result.backend}"][result.message] = None
    for who, messages in said.items():
        sizes: dict[str, dict[str, None]] = defaultdict(dict)
        for message in messages:
            reach, _, axis = message.removeprefix("compared batches of ").partition(" along ")
            sizes[axis][reach] = None
        axes = (f"{axis} (batches of {', '.join(reaches)})" for axis, reaches in sizes.items())
        yield f"The batch of {who}: {'; '.join(axes)}."
