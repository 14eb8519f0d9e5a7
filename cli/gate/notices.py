"""Where a change asks less than its base did. That fails nothing, but a reviewer must see it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from opcheck import rfc_lint
from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.settings import AXES, Kernel
from opcheck.conformance.axes import LEVELS

if TYPE_CHECKING:
    from opcheck.conformance.baseline import Entry


def concessions(review: Review) -> Iterator[str]:
    for before, kernel in review.pairs:
        if before and kernel:
            for what in _narrowed(review, before, kernel):
                yield f"This change narrows {kernel.title}: {what}."
        elif before:
            yield f"This change removes the entry of {before.title}, which is no longer checked."
    yield from _newly_accepted(*review.accepted)
    yield from _looser_settings(review)


def _narrowed(review: Review, before: Kernel, kernel: Kernel) -> Iterator[str]:
    for axis, known in AXES.items():
        old, new = before.listed.get(axis), kernel.listed.get(axis)
        if old and not new:
            yield f"`{axis}` is gone, so {', '.join(old)} may now be unsupported"
        elif old and new and (lost := [value for value in old if value not in new]):
            yield f"`{axis}` no longer lists {', '.join(lost)}"
        elif new and not old and new != known:
            yield f"`{axis}` lists only {', '.join(new)}, where all ran"
    if (before.bounds, kernel.bounds) == ("tight", "standard"):
        yield "its bounds go from tight to standard"
    if LEVELS.index(kernel.level) < LEVELS.index(before.level):
        yield f"its level goes from {before.level} to {kernel.level}"
    if dropped := _dropped(review, before.sources, kernel.sources):
        yield f"`paths` no longer covers {some(dropped)}"
    if before.build and not kernel.build:
        yield "it is no longer built"
    if before.speed and not kernel.speed and review.head.slow_down is not None:
        yield "its speed is no longer checked"
    if before.rfc and not kernel.rfc:
        yield f"the claims of {before.rfc} are no longer checked"
    elif before.rfc and kernel.rfc and (lost := _lost_claims(review, before.rfc, kernel.rfc)):
        yield f"its RFC no longer claims {', '.join(lost)}"


def _dropped(review: Review, before: Sequence[str], now: Sequence[str]) -> list[str]:
    """The files that are still there, and that the patterns have ceased to cover."""
    if set(before) <= set(now):
        return []
    covered = matching(before, review.change.present)
    return sorted(set(covered) - set(matching(now, covered)))


def _lost_claims(review: Review, old: str, new: str) -> list[str]:
    if old == new and new not in review.change.files:
        return []
    try:
        sides = review.change.read_base(old) or b"", (review.change.root / new).read_bytes()
        before, after = (
            rfc_lint.read_claims(rfc_lint.decode(data).text, template=review.lint.template)
            for data in sides
        )
    except (OSError, rfc_lint.LintError):
        return []  # The step that checks the claims says what is wrong with the file.

    def is_kept(claim: rfc_lint.Claim) -> bool:
        values = [other.value for other in after if other.kind == claim.kind]
        if claim.kind == "rank":
            return any(int(value) >= int(claim.value) for value in values)
        return claim.value in values

    return [f"rank {c.value}" if c.kind == "rank" else c.value for c in before if not is_kept(c)]


def _newly_accepted(before: "Sequence[Entry]", after: "Sequence[Entry]") -> Iterator[str]:
    for entry in after:
        if not any(_includes(old, entry) for old in before):
            reach = ", ".join(f"{dtype} up to {most:g}" for dtype, most in entry.ceiling.items())
            yield f"The baseline newly accepts {entry.title} ({reach}). Reason: {entry.reason}"


def _includes(wide: "Entry", narrow: "Entry") -> bool:
    """Whether the first entry accepts every failure that the second does."""
    return (
        wide.subject == narrow.subject
        and set(narrow.symptoms) <= set(wide.symptoms)
        and wide.when <= narrow.when
        and all(values <= wide.axes[axis] for axis, values in narrow.axes.items())
        and all(most <= wide.ceiling.get(dtype, -1) for dtype, most in narrow.ceiling.items())
    )


def _looser_settings(review: Review) -> Iterator[str]:
    base, head = review.base, review.head
    if dropped := _dropped(review, base.rfcs, head.rfcs):
        yield f"This change narrows `rfcs`, which no longer covers {some(dropped)}."
    keys = sorted(
        key for key in {*base.lint, *head.lint} if base.lint.get(key) != head.lint.get(key)
    )
    if keys and (base.rfcs or base.kernels or base.lint):
        yield f"This change alters the linter's settings: {', '.join(keys)}."
    old, new = base.coverage, head.coverage
    if old and not new:
        yield "This change turns off the coverage check."
    elif old and new:
        if new.minimum < old.minimum:
            yield f"This change lowers `minimum` from {old.minimum:g}% to {new.minimum:g}% covered."
        dropped = _dropped(review, old.paths or ["."], new.paths or ["."])
        if dropped := dropped + _dropped(review, new.exclude, old.exclude):
            yield f"This change takes {some(dropped)} out of the coverage check."
    if base.slow_down is not None:
        if head.slow_down is None:
            yield "This change turns off the speed check."
        elif head.slow_down > base.slow_down:
            yield f"This change allows {head.slow_down:g}% slower, up from {base.slow_down:g}%."


def idle_patterns(review: Review) -> Iterator[str]:
    """A misspelt path would let every later change to that file pass unchecked."""
    if not (review.head.kernels or review.head.rfcs or review.head.coverage):
        yield "The configuration has no `kernels` and no `rfcs`, so no file is ever checked."
    files = [*review.change.present, *review.change.files]
    for kernel in review.head.kernels:
        for pattern in kernel.paths:
            if not any(matching([pattern], [file]) for file in files):
                yield f"'{pattern}' in the paths of {kernel.title} matches no file."
