"""Sentences that reports and assertions share."""

import math
from collections.abc import Sequence

from opcheck.conformance.model.results import Cause, Result


def advice(cause: Cause) -> list[str]:
    """What is known of a cause beyond its witness."""
    lines = [
        cause.threshold,
        cause.unshrunk and f"before shrinking, {cause.unshrunk}",
        cause.remedy and f"passes with {cause.remedy}",
    ]
    return [line for line in lines if line]


def tried(results: Sequence[Result]) -> str:
    """The reach of the cases that were measured, and how near its bound the worst one came."""
    measured = [result for result in results if result.measured]
    if not measured:
        return "Nothing was measured."
    shapes = [shape for result in measured for shape in result.shapes]
    longest, most = (
        max((n for s in shapes for n in s), default=1),
        max(map(math.prod, shapes), default=1),
    )
    families = ", ".join(dict.fromkeys(result.family for result in measured))
    text = f"Tried axes of up to {longest:,} and arrays of up to {most:,} entries: {families}."
    bounded = [r for r in measured if r.status == "pass" and r.error is not None and r.bound]
    if worst := max(bounded, key=lambda r: (r.error or 0) / (r.bound or 1), default=None):
        text += f" The worst pass used {(worst.error or 0) / (worst.bound or 1):.0%} of its bound."
    return text


def notices(results: Sequence[Result]) -> list[str]:
    """Each once for a subject, with the dtypes and the inputs on which it was seen."""
    seen: dict[tuple[str, str], dict[str, list[float]]] = {}
    for result in results:
        for notice in result.notices:
            who = f"{result.op} on {result.impl or result.backend}"
            ends = seen.setdefault((who, notice.text), {}).setdefault(result.dtype, [])
            ends += [end for end in (notice.low, notice.high) if end is not None]

    def where(dtype: str, ends: Sequence[float]) -> str:
        return f"{dtype} for x from {min(ends):.3g} to {max(ends):.3g}" if ends else dtype

    interpreted = [
        f"Ran on the CPU by {name}, which shows nothing of races or of the GPU's compiler."
        for name in dict.fromkeys(r.interpreter for r in results if r.interpreter and r.ran)
    ]
    return interpreted + [
        f"Notice for {who}: {text}, in {', '.join(where(*item) for item in dtypes.items())}."
        for (who, text), dtypes in seen.items()
    ]
