"""Whether two implementations give the same numbers, in words and as JSON."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from opcheck.conformance.model import NumberChange
from opcheck.reports import blocks as b
from opcheck.reports import formats

_FEW_ULPS = 64  # Beyond this, a count of steps may only say that a result lies near zero.
_CHECKS = {"forward": "outputs", "grad": "gradients"}


def summary(changes: Sequence[NumberChange]) -> str:
    results, differing = (sum(getattr(c, key) for c in changes) for key in ("results", "differing"))
    if not differing:
        text = (
            f"identical bits in {b.plural(results, 'result')}" if results else "nothing to compare"
        )
    elif changed := [change for change in changes if change.changed]:
        count = sum(change.differing for change in changed)
        text = f"{count:,} of {results:,} results differ, {_size(changed)}{_direction(changed)}"
    else:
        text = f"{differing:,} of {results:,} results differ, but so do two calls of the old side"
    return "; ".join([text, *_one_sided(changes)])


def lines(changes: Sequence[NumberChange]) -> Iterator[str]:
    """One for each dtype, device and check in which the two are not alike."""
    for change in changes:
        if change.differing or change.gained or change.lost:
            parts = [summary([change])]
            if change.error_before is not None and change.error_after is not None:
                errors = f"{change.error_before:.3g} to {change.error_after:.3g} {change.unit}"
                parts.append(f"the worst error in these cases goes from {errors}")
            parts += [f"as in {change.example}"] * bool(change.example)
            yield f"{change.dtype} {_CHECKS[change.check]} on {change.device}: {'; '.join(parts)}"


def _size(changes: Sequence[NumberChange]) -> str:
    ulps = max(change.most_ulps for change in changes)
    non_finite = sum(change.non_finite for change in changes)
    parts = []
    if ulps > _FEW_ULPS:
        relative = max(change.most_relative for change in changes)
        parts.append(f"by up to {ulps:.3g} ULP ({relative:.2g} of the array's largest entry)")
    elif ulps:
        parts.append(f"by up to {ulps:g} ULP")
    elif non_finite < sum(change.differing for change in changes):
        parts.append("in the sign of zero")
    if non_finite:
        parts.append(f"{non_finite:,} with a NaN or infinity on a side")
    return ", ".join(parts)


def _direction(changes: Sequence[NumberChange]) -> str:
    nearer, further = (sum(getattr(c, key) for c in changes) for key in ("nearer", "further"))
    if nearer or further:
        return f": {nearer:,} nearer to exact and {further:,} further"
    pairs = [(c.error_before, c.error_after) for c in changes]
    known = [(old, new) for old, new in pairs if old is not None and new is not None]
    is_nearer, is_further = (
        any(new < old for old, new in known),
        any(new > old for old, new in known),
    )
    if is_nearer == is_further:
        return ""
    return f": at worst {'nearer to' if is_nearer else 'further from'} exact"


def _one_sided(changes: Sequence[NumberChange]) -> Iterator[str]:
    for key, side in (("gained", "new"), ("lost", "old")):
        if count := sum(getattr(change, key) for change in changes):
            yield f"only the {side} side answers {b.plural(count, 'call')}"


def are_alike(changes: Sequence[NumberChange]) -> bool:
    return not any(change.differing or change.gained or change.lost for change in changes)


def verdict_line(changes: Sequence[NumberChange]) -> str:
    return f"{'SAME' if are_alike(changes) else 'DIFFERENT'} {summary(changes)}"


def render(changes: Sequence[NumberChange], new: str, old: str, format_: str) -> str:
    """The report of `opcheck diff`."""
    verdict = b.Mark("SAME", "good") if are_alike(changes) else b.Mark("DIFFERENT", "warning")
    if format_ == "json":
        rows = [
            {
                k: repr(v) if isinstance(v, float) and not math.isfinite(v) else v
                for k, v in asdict(c).items()
            }
            for c in changes
        ]
        head = {
            "version": 1,
            "kind": "diff",
            "verdict": verdict.text.lower(),
            "summary": summary(changes),
        }
        return json.dumps({**head, "impl": new, "against": old, "numbers": rows}, indent=1) + "\n"
    sides = b.Paragraph(("New: ", b.Code(new), "; old: ", b.Code(old)), fit="whole")
    details = list(lines(changes))
    body: list[b.Block] = [b.Items(details)]
    if format_ == "text":
        body = [*(b.Paragraph(line, indent=2, fit="whole") for line in details), b.BLANK]
    title = "" if format_ == "text" else "opcheck diff"
    document = b.Document(
        title=title, verdict=verdict, summary=summary(changes), blocks=[sides, *body]
    )
    return formats.render(document, format_)
