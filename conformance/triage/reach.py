"""How far an accepted failure reaches, in cases and in entries, and whether it has grown."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

from opcheck.conformance.model import Problem, Result
from opcheck.conformance.triage.baseline_file import Entry, Reach

Growth: TypeAlias = Mapping[Hashable, str]
"""A sentence for each group of failures that has outgrown its entry."""

_HEADROOM = 2  # Other values, or another processor's roundings, push other entries past a bound.


def group_of(result: Result, problem: Problem) -> Hashable:
    return _place(result), problem.fault.key


def counts(entry: Entry, result: Result) -> bool:
    """An entry's reach says nothing of a family or a variation that was added after it."""
    return entry.novelty(result) in (None, "base")


def _place(result: Result) -> Hashable:
    return result.dtype, result.family, result.device, result.mode, result.check


def _reaches(entry: Entry, ran: Sequence[Result]) -> dict[Hashable, tuple[bool, Reach]]:
    """For each group of the failures that the entry accepts: whether the same seed must give the
    same counts, and how far they reach."""
    covered = [result for result in ran if entry.covers(result) and counts(entry, result)]
    tried = Counter(map(_place, covered))
    groups: dict[Hashable, list[tuple[Result, Problem]]] = defaultdict(list)
    for result in covered:
        for problem in result.problems:
            if entry.accepts(result, problem):
                groups[group_of(result, problem)].append((result, problem))
    found = {}
    for group, members in groups.items():
        first, problem = members[0]
        # A variation that has moved to a newer base is still one case, but has other entries.
        has_moved = any(entry.novelty(result) for result, _ in members)
        extents = [p.extent for _, p in members if p.extent is not None and not has_moved]
        found[group] = (
            problem.fault.kind != "value" and not has_moved,
            Reach(
                dtype=first.dtype,
                family=first.family,
                cases=len(members),
                of_cases=tried[_place(first)],
                entries=sum(extent.wrong for extent in extents),
                of_entries=sum(extent.judged for extent in extents),
            ),
        )
    return found


def limits(entry: Entry, ran: Sequence[Result], seed: int) -> dict[str, Any]:
    """The keys with which an entry records what this run saw of it."""
    widest: dict[tuple[str, str], dict[str, Any]] = {}
    for _, reach in _reaches(entry, ran).values():
        old = widest.get((reach.dtype, reach.family), {})
        row = {key: max(value, old.get(key, value)) for key, value in asdict(reach).items()}
        widest[reach.dtype, reach.family] = row
    forms = [p.form for r in ran for p in r.problems if p.form and entry.accepts(r, p)]
    return {
        **({"forms": list(dict.fromkeys(forms))} if forms else {}),
        "seed": seed,
        "reach": [{key: value for key, value in row.items() if value} for row in widest.values()],
    }


def growth(entry: Entry, ran: Sequence[Result], seed: int) -> Growth:
    if entry.reach is None:
        return {}
    grown = {}
    for group, (is_repeatable, now) in _reaches(entry, ran).items():
        # Other values may show in one dtype what the recorded ones showed in another.
        rows = [
            row
            for row in entry.reach
            if row.family == now.family and (row.dtype == now.dtype or seed != entry.seed)
        ]
        is_exact = is_repeatable and seed == entry.seed
        if not any(_is_within(now, row, is_exact=is_exact) for row in rows):
            then = _words(rows[0]) if rows else "none"
            grown[group] = f"it has grown in this family: {_words(now)}; the baseline has {then}"
    return grown


def _is_within(now: Reach, then: Reach, *, is_exact: bool) -> bool:
    """A higher level or a later release has more cases or larger ones. Then shares are compared."""
    more_cases = now.of_cases > then.of_cases
    room = 1 if is_exact and not more_cases else _HEADROOM

    def allowed(count: int, before: int, after: int) -> float:
        return room * count * max(1, after / max(before, 1))

    return now.cases <= allowed(then.cases, then.of_cases, now.of_cases) and (
        not then.entries or now.entries <= allowed(then.entries, then.of_entries, now.of_entries)
    )


def _words(reach: Reach) -> str:
    cases = f"{reach.cases} of {reach.of_cases} cases"
    return (
        f"{cases}, {reach.entries} of their {reach.of_entries} entries" if reach.entries else cases
    )
