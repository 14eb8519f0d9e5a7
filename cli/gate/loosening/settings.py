"""Where a change's settings, baseline or claims ask less than those of its base."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opcheck import rfc_lint
from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.review import Review, some
from opcheck.cli.gate.settings import AXES, Kernel
from opcheck.conformance.model import LEVELS

if TYPE_CHECKING:
    from opcheck.conformance.triage import Entry


def concessions(review: Review) -> Iterator[str]:
    for before, kernel in review.pairs:
        if before and kernel:
            for what in narrowed(review, before, kernel):
                yield f"This change narrows {kernel.title}: {what}."
        elif before:
            yield f"This change removes the entry of {before.title}, which is no longer checked."
    yield from _newly_accepted(*review.accepted)
    yield from _looser_settings(review)


def narrowed(review: Review, before: Kernel, kernel: Kernel) -> Iterator[str]:
    for axis, known in AXES.items():
        old, new = before.listed.get(axis), kernel.listed.get(axis)
        if old and not new:
            yield f"`{axis}` is gone, so {', '.join(old)} may now be unsupported"
        elif old and new and (lost := [value for value in old if value not in new]):
            yield f"`{axis}` no longer lists {', '.join(lost)}"
        elif new and not old and new != known and kernel is review.head.preset:
            # For one kernel, the run by the base's rules tells what a first list leaves out.
            yield f"`{axis}` lists only {', '.join(new)}, where all ran"
    yield from _wider_contract(before, kernel)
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
    if before.numbers and not kernel.numbers and review.head.numbers:
        yield "its numbers are no longer compared with the base's"
    if before.rfc and not kernel.rfc:
        yield f"the claims of {before.rfc} are no longer checked"
    elif before.rfc and kernel.rfc and (lost := _lost_claims(review, before.rfc, kernel.rfc)):
        yield f"its RFC no longer claims {', '.join(lost)}"


def _wider_contract(before: Kernel, kernel: Kernel) -> Iterator[str]:
    old, new = before.contract, kernel.contract
    if allowed := sorted(new.allow - old.allow):
        yield f"it now allows {', '.join(allowed)}"
    if new.approximate > old.approximate:
        yield f"it allows approximate={new.approximate:g}, up from {old.approximate:g}"
    if assumed := sorted(new.assume - old.assume):
        yield f"it now assumes {' and '.join(assumed)} inputs"
    if spared := [name for name in kernel.scratch if name not in before.scratch]:
        yield f"what it writes to {', '.join(spared)} is no longer checked"
    if old.deterministic and not new.deterministic:
        yield "it need no longer be deterministic"
    if old.batch_invariant and not new.batch_invariant:
        yield "it need no longer be batch-invariant"
    if freed := sorted(old.forbid - new.forbid):
        yield f"it no longer forbids {', '.join(freed)}"
    if before.seed == "random" != kernel.seed:
        yield "its seed is no longer random"
    if lost := [shape for shape in before.shapes if shape not in kernel.shapes]:
        yield f"`shape` no longer lists {'; '.join(lost)}"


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
        and all(map(wide.has, narrow.accepted))
        and set(wide.when) <= set(narrow.when)
        and wide.generation <= narrow.generation
        and _reaches_as_far(wide, narrow)
        and all(values <= wide.axes[axis] for axis, values in narrow.axes.items())
        and all(most <= wide.ceiling.get(dtype, -1) for dtype, most in narrow.ceiling.items())
    )


def _reaches_as_far(wide: "Entry", narrow: "Entry") -> bool:
    """An entry with no `forms` or no `reach` has no such limit."""
    if wide.forms is not None and (narrow.forms is None or set(narrow.forms) - set(wide.forms)):
        return False
    if wide.reach is None or narrow.reach is None:
        return wide.reach is None
    return wide.seed == narrow.seed and all(
        any(
            (row.dtype, row.family) == (old.dtype, old.family)
            and row.cases <= old.cases
            and row.of_cases >= old.of_cases
            and (not old.entries or 0 < row.entries <= old.entries)
            for old in wide.reach
        )
        for row in narrow.reach
    )


def _looser_settings(review: Review) -> Iterator[str]:
    base, head = review.base, review.head
    if dropped := _dropped(review, base.rfcs, head.rfcs):
        yield f"This change narrows `rfcs`, which no longer covers {some(dropped)}."
    if dropped := _dropped(review, base.designs, head.designs):
        yield f"This change narrows `designs`, which no longer covers {some(dropped)}."
    if base.strict and not head.strict:
        yield 'This change removes `loosening = "fail"`.'
    if base.numbers and not head.numbers and (base.kernels or base.preset):
        yield "This change turns off the comparison of numbers."
    if base.preset and not head.preset:
        yield "This change removes the preset, so Paddle's operators are no longer checked."
    elif base.preset and head.preset:
        for what in narrowed(review, base.preset, head.preset):
            yield f"This change narrows the preset: {what}."
    keys = _relaxed_lint_keys(base.lint, head.lint)
    if base.template and base.template == head.template and base.template in review.change.files:
        keys.append(f"the template in {base.template}")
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


def _relaxed_lint_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    def errors(table: Mapping[str, Any]) -> set[str]:
        chosen = table.get("severity", {})
        return {r.name for r in rfc_lint.all_rules() if chosen.get(r.name, r.severity) == "error"}

    def grew(key: str) -> bool:
        return not set(new.get(key, ())) <= set(old.get(key, ()))

    if old == new:
        return []
    every = [rule.name for rule in rfc_lint.all_rules()]
    relaxed = {
        "ignore": grew("ignore"),
        "pr_template": old.get("pr_template") != new.get("pr_template"),
        "select": (set(old.get("select", every)) & set(every)) - set(new.get("select", every)),
        "severity": errors(old) - errors(new),
        "strict": old.get("strict") and not new.get("strict"),
        "template": old.get("template") != new.get("template"),
    }
    return [key for key in relaxed if relaxed[key]]


def idle_patterns(review: Review) -> Iterator[str]:
    """A misspelt path would let every later change to that file pass unchecked."""
    head = review.head
    if not (head.kernels or head.rfcs or head.coverage or head.designs or head.preset):
        yield "The configuration has no `kernels` and no `rfcs`, so no file is ever checked."
    files = [*review.change.present, *review.change.files]
    for kernel in review.head.kernels:
        for pattern in kernel.paths:
            if not any(matching([pattern], [file]) for file in files):
                yield f"'{pattern}' in the paths of {kernel.title} matches no file."
