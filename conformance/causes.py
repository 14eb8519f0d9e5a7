"""Reads many failures as a few causes, each described by what its cases have in common."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from opcheck.conformance.results import Cause, Problem, Result


def group(results: Sequence[Result], sizes: Mapping[str, int]) -> list[Cause]:
    """One cause for each symptom of each subject, with its cheapest case as the witness."""
    ran: dict[object, list[Result]] = defaultdict(list)
    failures: dict[object, list[tuple[Result, Problem]]] = defaultdict(list)
    for result in results:
        if result.ran:
            ran[result.subject].append(result)
        for problem in result.problems:
            failures[result.subject, problem.symptom, problem.known].append((result, problem))
    causes = []
    for members in failures.values():
        result, problem = min(members, key=lambda member: _cost(member[0], member[1], sizes))
        assert result.witness is not None
        failing = [member for member, _ in members]
        causes.append(
            Cause(
                op=result.op,
                backend=result.backend,
                impl=result.impl,
                symptom=problem.symptom,
                description=describe(failing, ran[result.subject]),
                known=problem.known,
                cases=tuple(member.id for member in failing),
                error=max((p.error for _, p in members if p.error is not None), default=None),
                witness=replace(
                    result.witness, message=problem.message, got=problem.got, exact=problem.exact
                ),
            )
        )
    order = {subject: place for place, subject in enumerate(ran)}
    return sorted(causes, key=lambda c: (order[c.subject], c.known, -len(c.cases), c.symptom))


def _cost(result: Result, problem: Problem, sizes: Mapping[str, int]) -> tuple[object, ...]:
    """A good witness is quick to rerun, well past its bound, and small but not empty."""
    marginal = problem.error is not None and problem.error < 4 * (problem.bound or 0)
    plain = (result.mode != "eager", result.check == "grad", result.device != "cpu")
    return (*plain, marginal, "empty" in result.traits, sizes[result.id])


def shared_traits(failing: Sequence[Result], ran: Sequence[Result]) -> list[str]:
    """The traits of all the failing cases that rule out some case of the same checks.

    Each is kept only if it rules out a case that the traits before it do not, so that a trait
    which the cases share by chance, or which follows from another, stays out.
    """
    failed = {result.id for result in failing}
    checks = {result.check for result in failing}
    others = [set(r.traits) for r in ran if r.check in checks and r.id not in failed]
    common = [t for t in failing[0].traits if all(t in result.traits for result in failing)]
    kept = set()
    while excluded := {t: n for t in common if (n := sum(t not in other for other in others))}:
        best = max(excluded, key=excluded.__getitem__)
        kept.add(best)
        others = [other for other in others if best in other]
    return [trait for trait in common if trait in kept]


def describe(failing: Sequence[Result], ran: Sequence[Result]) -> str:
    """For instance "complex, transpose=True, both modes"."""

    def values(results: Iterable[Result], axis: str) -> list[str]:
        return list(dict.fromkeys(getattr(result, axis) for result in results))

    families = values(failing, "family")
    words = []
    if len(families) <= 2 < len(values(ran, "family")):
        words.append(f"{'family' if len(families) == 1 else 'families'} {' and '.join(families)}")
        ran_alike = [result for result in ran if result.family in families]
    else:
        ran_alike = list(ran)
    traits = shared_traits(failing, ran_alike)
    alike = [result for result in ran if all(trait in result.traits for trait in traits)]
    dtypes = values(failing, "dtype")
    if set(dtypes) != set(values(alike, "dtype")):
        words.insert(0, " and ".join(dtypes) if len(dtypes) == 2 else ", ".join(dtypes))
    elif len(dtypes) > 1 and "complex" not in traits:
        words.insert(0, "all dtypes")
    words += traits
    for axis in ("device", "mode"):
        seen = values(failing, axis)
        if len(values(ran, axis)) > 1:
            words.append(f"{seen[0]} only" if len(seen) == 1 else f"both {axis}s")
    if values(failing, "check") == ["grad"] and len(values(ran, "check")) > 1:
        words.append("grad check")
    return ", ".join(words) or "no trait in common"
