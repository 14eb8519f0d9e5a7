"""What changed between two runs, case by case. A case's id and the seed fix its input."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from opcheck.conformance.model import EVERY_FAMILY, CaseId, OfSubject, Report, Result, UsageError
from opcheck.reports.views import matrix

Kind = Literal["broke", "stopped", "less_accurate", "mended", "started", "more_accurate"]
KINDS: tuple[Kind, ...] = get_args(Kind)
REGRESSIONS: tuple[Kind, ...] = ("broke", "stopped")

# Reordering a sum can double the error of one case, but hardly the worst of a family, and a step
# of one unit is what a last rounding may do.
_FACTOR, _STEP = 2.0, 1.0

Pair = tuple[Result, Result]


@dataclass(frozen=True, kw_only=True)
class Change(OfSubject):
    """Cases of one subject that changed in one way."""

    kind: Kind
    what: str
    """The symptom, the reason why they do not run, or the check whose error moved."""
    where: str
    cases: tuple[str, ...]
    """The first is the example."""
    before: str
    after: str
    replay: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    compared: int
    """The cases that both runs have, and that ran in at least one."""
    only_old: int
    only_new: int
    environment: dict[str, tuple[str | None, str | None]]
    """The entries that differ, each as old and new."""
    changes: tuple[Change, ...]
    title: str = ""

    @property
    def summary(self) -> dict[Kind, int]:
        cases = {(c.kind, c.impl, case) for c in self.changes for case in c.cases}
        counts = Counter(kind for kind, _, _ in cases)
        return {kind: counts[kind] for kind in KINDS}

    @property
    def ok(self) -> bool:
        return not any(change.kind in REGRESSIONS for change in self.changes)


def compare(new: Report, old: Report, title: str = "") -> Comparison:
    """Raises `UsageError` for runs whose differences would say nothing about their subjects."""
    pairs = _pairs(new, old)
    _require_alike(new, old, pairs)
    groups: dict[tuple[Kind, object, str], list[Pair]] = defaultdict(list)
    for before, after in pairs:
        for kind, what in _verdict_changes(before, after):
            groups[kind, after.subject, what].append((before, after))
    for kind, pair in _accuracy_changes(pairs):
        groups[kind, pair[1].subject, f"{pair[1].check} error"].append(pair)
    changes = [_change(new, kind, what, members) for (kind, _, what), members in groups.items()]
    names = dict.fromkeys([*old.environment, *new.environment])
    settings = {name: (old.environment.get(name), new.environment.get(name)) for name in names}
    return Comparison(
        title=title,
        compared=len(pairs),
        only_old=sum(r.ran for r in old.results) - sum(before.ran for before, _ in pairs),
        only_new=sum(r.ran for r in new.results) - sum(after.ran for _, after in pairs),
        environment={name: pair for name, pair in settings.items() if pair[0] != pair[1]},
        changes=tuple(sorted(changes, key=lambda c: (KINDS.index(c.kind), -len(c.cases)))),
    )


def _pairs(new: Report, old: Report) -> list[Pair]:
    # A function that moved or was renamed is still the subject. Only a gate can hold two of them.
    ambiguous = any(len({r.id for r in run.results}) < len(run.results) for run in (new, old))

    def key(result: Result, *, whole_cell: bool = False) -> tuple[str | None, CaseId]:
        id_ = result.case_id
        id_ = id_._replace(family=EVERY_FAMILY, number="0") if whole_cell else id_
        return result.impl if ambiguous else None, id_

    # Where a backend lacks the operator, one result stands for all the cases of its cell.
    olds, news = ({key(result): result for result in run.results} for run in (old, new))
    pairs = []
    for case, result in (olds | news).items():
        before = olds.get(case) or olds.get(key(result, whole_cell=True))
        after = news.get(case) or news.get(key(result, whole_cell=True))
        if before and after and (before.ran or after.ran):
            pairs.append((before, after))
    return pairs


def _require_alike(new: Report, old: Report, pairs: Sequence[Pair]) -> None:
    if new.seed != old.seed:
        raise UsageError(
            f"the runs have different inputs, from seeds {new.seed} and {old.seed}: "
            f"run the new one with --seed {old.seed}"
        )
    if not pairs:
        raise UsageError("nothing was compared: the runs have no case in common that ran")
    were, are = ({s.subject: s.bounds for s in run.subjects} for run in (old, new))
    for before, after in pairs:
        was, now = were.get(before.subject), are.get(after.subject)
        if was and now and was != now:
            raise UsageError(
                f"{matrix.title(after)} was judged at {was} bounds and now at {now} ones: "
                f"run the new one with --bounds {was}"
            )


def _symptoms(result: Result) -> list[str]:
    """A baseline accepts a fault and does not mend it, so `known` counts as `fail` does."""
    failed = result.status in ("fail", "known")
    return [problem.symptom for problem in result.problems] or (["fails"] if failed else [])


def _verdict_changes(before: Result, after: Result) -> Iterator[tuple[Kind, str]]:
    was, now = _symptoms(before), _symptoms(after)
    if not after.ran:
        yield "stopped", f"{after.status}: {after.message}"
    elif fresh := [symptom for symptom in now if symptom not in was]:
        # A crash that hides an old symptom has not mended it.
        yield from (("broke", symptom) for symptom in fresh)
    elif not before.ran:
        yield "started", f"was {before.status}: {before.message}"
    else:
        yield from (("mended", symptom) for symptom in was if symptom not in now)


def _accuracy_changes(pairs: Sequence[Pair]) -> Iterator[tuple[Kind, Pair]]:
    """The worst case of each family and cell whose worst error moved by more than rounding."""
    families: dict[object, list[Pair]] = defaultdict(list)
    for before, after in pairs:
        measured = before.error is not None and after.error is not None
        if measured and _symptoms(before) == _symptoms(after):
            family = after.case_id._replace(number="")
            families[after.impl, family, after.status == "pass"].append((before, after))
    for members in families.values():
        worst_before = max(members, key=lambda pair: pair[0].error or 0)
        worst_after = max(members, key=lambda pair: pair[1].error or 0)
        was, now = worst_before[0].error or 0, worst_after[1].error or 0
        if now > max(_FACTOR * was, was + _STEP):
            yield "less_accurate", worst_after
        elif was > max(_FACTOR * now, now + _STEP):
            yield "more_accurate", worst_before


def _state(result: Result) -> str:
    if result.status == "pass" and result.error is not None:
        return f"pass: error {matrix.number(result.error)}, bound {matrix.number(result.bound)}"
    return f"{result.status}: {result.message}" if result.message else result.status


def _change(new: Report, kind: Kind, what: str, members: list[Pair]) -> Change:
    if kind in ("less_accurate", "more_accurate"):
        members.sort(key=lambda pair: -abs((pair[1].error or 0) - (pair[0].error or 0)))
    cases = [after if after.ran else before for before, after in members]
    before, after = members[0]
    words = []
    for axis in ("dtype", "device", "mode", "check", "family"):
        values = list(dict.fromkeys(getattr(case, axis) for case in cases))
        more = f" and {len(values) - 4} more" if len(values) > 4 else ""
        words.append(", ".join(values[:4]) + more)
    options = next((s.replay for s in new.subjects if s.subject == after.subject), ())
    return Change(
        kind=kind,
        **after.naming,
        what=what,
        where=" · ".join(words),
        cases=tuple(case.id for case in cases),
        before=_state(before),
        after=_state(after),
        replay=matrix.replay_line(cases[0].id, options),
    )
