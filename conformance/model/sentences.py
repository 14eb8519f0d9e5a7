"""Sentences that reports and assertions share."""

import math
from collections import Counter
from collections.abc import Sequence

from opcheck.conformance.model.coverage import Coverage, Resolution
from opcheck.conformance.model.results import Cause, Report, Result, layer_name

# Shallow formulas stay below these: they drop a few cases at the edge of their domain, and
# resolve a few roundings of their dtype.
_NOTABLY_DROPPED, _NOTABLY_FREE = 0.25, 0.01
_COARSE, _COARSE_IN_16_BITS = 0.01, 0.1
_MOST_REASONS = 3


def advice(cause: Cause) -> list[str]:
    """What is known of a cause beyond its witness."""
    inner = cause.layer_witness
    lines = [
        inner and f"in {layer_name(cause.layer or '')} alone, {inner.forms}: {inner.message}",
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


def _share(share: float) -> str:
    if 1e-3 <= share < 1:
        return f"{100 * share:.2g}%" if share < 0.99 else "99%"
    return f"{share:.1e}".replace("e-0", "e-") if 0 < share < 1 else f"{share:.0%}"


def resolution_text(one: Resolution) -> str:
    if one.resolution is None:
        return "it is zero"
    return "none" if one.is_lost else _share(one.resolution) if one.resolution else "exact"


def coverage_terms(coverage: Coverage) -> list[str]:
    """For a verdict's line."""
    terms = [f"{coverage.dropped} dropped"] * bool(coverage.dropped)
    if coverage.free > _NOTABLY_FREE:
        terms.append(f"{_share(coverage.free)} of entries free")
    if coverage.torch_outside:
        terms.append(f"torch outside the bound at {coverage.torch_outside:,} entries")
    if coarsest := coverage.coarsest:
        terms.append(f"resolution {resolution_text(coarsest)}")
    return terms


def unresolved(lost: Resolution) -> str:
    """Why a run with no failure is no pass."""
    what = f"the {lost.dtype} {lost.what} of {lost.op}"
    if lost.dropped:
        return f"every ordinary case was dropped for {what}, so its pass would show nothing"
    step = f": the bound is lost in {lost.lost_at}" if lost.lost_at else ""
    return f"zeros would pass for {what} on ordinary input{step}"


def caveats(report: Report) -> list[str]:
    """What a pass leaves open."""
    coverage, results = report.coverage, report.results

    def counted(chosen: Sequence[Result]) -> str:
        reasons = Counter(result.message for result in chosen).most_common(_MOST_REASONS)
        return "; ".join(f"{reason} ({count})" for reason, count in reasons)

    lines = []
    if declined := [result for result in results if result.declined]:
        lines.append(f"It declined {len(declined)} of {len(results)} checks: {counted(declined)}.")
    if idle := [r for r in results if r.status == "unavailable" or r.dropped]:
        lines.append(f"{len(idle)} of {len(results)} checks could not be judged: {counted(idle)}.")
    undrawn = coverage.dropped - sum(result.dropped for result in results)
    drawn = len({(r.dtype, r.family, r.number) for r in results if not r.variation})
    if undrawn > _NOTABLY_DROPPED * (drawn + undrawn):
        why = "the formula raises or is not finite on them"
        lines.append(f"{undrawn} of {drawn + undrawn} cases were dropped, since {why}.")
    if coverage.free > _NOTABLY_FREE:
        lines.append(f"Any number would pass at {_share(coverage.free)} of the entries.")
    for one in coverage.outputs:
        is_half = one.dtype in ("float16", "bfloat16")
        if (share := one.resolution or 0.0) > (_COARSE_IN_16_BITS if is_half else _COARSE):
            what = f"the {one.dtype} {one.what}"
            lines.append(f"The resolution of {what} is {_share(share)}: a smaller error passes.")
    if coverage.torch_outside:
        count = f"{coverage.torch_outside:,} entries"
        lines.append(f"torch's own run of the formula lies outside the bound at {count}.")
    return [*lines, *report.layer_caveats, *notices(results)]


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
        f"Ran on the CPU by {name}, which shows nothing of the GPU's compiler, and not every race."
        for name in dict.fromkeys(r.interpreter for r in results if r.interpreter and r.ran)
    ]
    return interpreted + [
        f"Notice for {who}: {text}, in {', '.join(where(*item) for item in dtypes.items())}."
        for (who, text), dtypes in seen.items()
    ]
