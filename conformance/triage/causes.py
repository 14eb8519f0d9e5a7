"""Reads many failures as a few causes, each described by what its cases have in common."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from opcheck.conformance.model import CaseId, Cause, Contract, Problem, Result, gravest_first

_MOST_PARTS = 3
_FEWEST_IN_A_PART = 4
_SURE = 0.85  # Traits explain a symptom if this share of the cases that have them show it.


def _marks(result: Result) -> set[str]:
    return {*result.traits, result.device, result.mode}


@dataclass(frozen=True)
class _Group:
    """Failures of one subject, with the results in which their symptom could have shown."""

    members: Sequence[tuple[Result, Problem]]
    peers: Sequence[Result]

    @property
    def problem(self) -> Problem:
        return self.members[0][1]

    @property
    def failing(self) -> list[Result]:
        return list({result.id: result for result, _ in self.members}.values())

    @property
    def ids(self) -> set[str]:
        return {result.id for result, _ in self.members}

    def with_traits(self, traits: Iterable[str]) -> "_Group":
        wanted = set(traits)
        members = [member for member in self.members if wanted <= _marks(member[0])]
        return _Group(members, [peer for peer in self.peers if wanted <= _marks(peer)])

    @property
    def certainty(self) -> float:
        return len(self.ids) / len(self.peers)


def group(
    results: Sequence[Result], sizes: Mapping[str, int], apart: Collection[str] = ()
) -> list[Cause]:
    """The causes of each subject, largest first, each with its cheapest case as the witness.

    The cases in `apart` are known to fail for a reason of their own.
    """
    by_subject: dict[object, list[Result]] = defaultdict(list)
    for result in results:
        if result.ran:
            by_subject[result.subject].append(result)
    causes = []
    for ran in by_subject.values():
        found = [
            _cause(part, sizes)
            for whole in _join(_by_symptom(ran, apart))
            for part in _split(whole)
        ]
        causes += sorted(found, key=lambda cause: (cause.known, -len(cause.cases), cause.symptom))
    return causes


def by_remedy(
    remedied: Iterable[tuple[Cause, Contract | None]], results: Sequence[Result]
) -> list[Cause]:
    """The causes that one option would mend become one, which has the gravest one's witness."""
    alike: dict[object, list[tuple[Cause, Contract]]] = defaultdict(list)
    for place, (cause, remedy) in enumerate(remedied):
        # The larger of two shares mends both.
        option = remedy and replace(remedy, approximate=bool(remedy.approximate))
        alike[cause.subject, option or place].append((cause, remedy or Contract()))
    found = []
    for pairs in alike.values():
        parts = gravest_first(cause for cause, _ in pairs)
        options = reduce(Contract.with_more, (remedy for _, remedy in pairs)).options
        whole = parts[0] if len(parts) == 1 else _merged(parts, results)
        found.append(replace(whole, remedy=" ".join(options)))
    return found


def _merged(parts: tuple[Cause, ...], results: Sequence[Result]) -> Cause:
    ids = {id_ for part in parts for id_ in part.cases}
    ran = [result for result in results if result.ran and result.subject == parts[0].subject]
    failing = [result for result in ran if result.id in ids]
    checks = {result.check for result in failing}
    peers = [result for result in ran if result.check in checks]
    return replace(
        parts[0],
        faults=tuple(dict.fromkeys(fault for part in parts for fault in part.faults)),
        description=describe(failing, peers),
        traits=tuple(shared_traits(failing, peers)),
        cases=tuple(result.id for result in failing),
        error=max((part.error for part in parts if part.error is not None), default=None),
        parts=parts,
    )


def _by_symptom(ran: Sequence[Result], apart: Collection[str]) -> Iterator[_Group]:
    failures: dict[object, list[tuple[Result, Problem]]] = defaultdict(list)
    for result in ran:
        for problem in result.problems:
            failures[problem.symptom, problem.known, result.id in apart].append((result, problem))
    own = [result for result in ran if not result.variation]
    for members in failures.values():
        ids, checks = {r.id for r, _ in members}, {r.check for r, _ in members}
        # A call that raised says nothing about which values would be wrong.
        of_value = members[0][1].error is not None
        # Nor do variations, which are made only of cases that pass.
        tried = ran if any(result.variation for result, _ in members) else own
        # Nor do empty inputs, unless the fault is one of theirs.
        if of_value and not any(result.vacuous for result, _ in members):
            tried = [result for result in tried if not result.vacuous]
        could_show = (
            r for r in tried if r.check in checks and (r.error is not None or not of_value)
        )
        peers = {r.id: r for r in (*could_show, *(r for r in ran if r.id in ids))}
        yield _Group(members, list(peers.values()))


def _split(whole: _Group) -> Iterator[_Group]:
    """Different faults can give wrong values alike. Peel off the parts that traits explain."""
    for _ in range(_MOST_PARTS - 1 if whole.problem.error is not None else 0):
        part = _explained_part(whole)
        if part is None or len(whole.ids - part.ids) < _FEWEST_IN_A_PART:
            break
        yield _Group(part.members, _without(whole.peers, whole.ids - part.ids))
        rest = [member for member in whole.members if member[0].id not in part.ids]
        whole = _Group(rest, _without(whole.peers, part.ids))
    yield whole


def _without(results: Sequence[Result], ids: set[str]) -> list[Result]:
    return [result for result in results if result.id not in ids]


def _explained_part(whole: _Group) -> _Group | None:
    """Add the trait that best tells failures from passes, until the cases left nearly all fail."""
    part = whole.with_traits(shared_traits(whole.failing, whole.peers))
    fewest = max(_FEWEST_IN_A_PART, len(whole.ids) // 4)
    while part.certainty < _SURE:
        traits = sorted(set().union(*map(_marks, part.failing)))
        options = [part.with_traits([trait]) for trait in traits]
        better = [o for o in options if len(o.ids) >= fewest and o.certainty > part.certainty]
        if not better:
            return None
        before = part.certainty
        part = max(better, key=lambda option: len(option.ids) * (option.certainty - before))
    return part


def _join(groups: Iterable[_Group]) -> list[_Group]:
    """One fault can show several symptoms."""
    joined: list[_Group] = []
    for other in sorted(groups, key=lambda group: -len(group.members)):
        for place, main in enumerate(joined):
            peers = list({peer.id: peer for peer in (*main.peers, *other.peers)}.values())
            both = _Group([*main.members, *other.members], peers)
            if _is_one_fault(main, other, both):
                joined[place] = both
                break
        else:
            joined.append(other)
    return joined


def _is_one_fault(main: _Group, other: _Group, both: _Group) -> bool:
    first, second = main.problem, other.problem
    one, two = first.fault, second.fault
    if first.known != second.known or one == two:
        return False
    if first.error is not None and second.error is not None:
        # Several gradients or outputs that go wrong in the same way, in the same calls.
        alike = (one.kind, one.quantity) == (two.kind, two.quantity)
        return alike and 2 * len(other.ids & main.ids) > len(other.ids)
    # The same exception in other words, where one trait explains them all.
    if one.kind == "exception" and one.key == two.key:
        traits = shared_traits(both.failing, both.peers)
        return bool(traits) and both.with_traits(traits).certainty >= 0.5
    return False


def _cause(found: _Group, sizes: Mapping[str, int]) -> Cause:
    def cost(member: tuple[Result, Problem]) -> tuple[object, ...]:
        """A good witness is quick to rerun, well past its bound, and small but not empty."""
        result, problem = member
        marginal = problem.error is not None and problem.error < 4 * (problem.bound or 0)
        slow = (result.mode != "eager", result.check == "grad", result.device != "cpu")
        hollow = sizes[result.id] == 0 or any(0 in shape for shape in result.shapes)
        return (problem.symptom != found.problem.symptom, *slow, marginal, hollow, sizes[result.id])

    result, problem = min(found.members, key=cost)
    assert result.witness is not None
    failing = found.failing
    faults = dict.fromkeys(problem.fault for _, problem in found.members)
    return Cause(
        **result.naming,
        faults=tuple(faults),
        description=describe(failing, found.peers),
        traits=tuple(shared_traits(failing, found.peers)),
        known=problem.known,
        cases=tuple(member.id for member in failing),
        error=max((p.error for _, p in found.members if p.error is not None), default=None),
        witness=replace(
            result.witness, message=problem.message, got=problem.got, exact=problem.exact
        ),
    )


def shared_traits(failing: Sequence[Result], peers: Sequence[Result]) -> list[str]:
    """The traits of all the failing cases that rule out some other case.

    Each is kept only if it rules out a case that the better ones do not, so that a trait which
    the cases share by chance, or which follows from another, stays out.
    """
    failed = {result.id for result in failing}
    others = [set(result.traits) for result in peers if result.id not in failed]
    common = [t for t in failing[0].traits if all(t in result.traits for result in failing)]
    kept = set()
    while excluded := {t: n for t in common if (n := sum(t not in other for other in others))}:
        best = max(excluded, key=excluded.__getitem__)
        kept.add(best)
        others = [other for other in others if best in other]
    return [trait for trait in common if trait in kept]


def _values(results: Iterable[Result], axis: str) -> list[str]:
    return list(dict.fromkeys(getattr(result, axis) for result in results))


def describe(failing: Sequence[Result], peers: Sequence[Result]) -> str:
    """For instance "complex, transpose=True, both modes"."""
    families = _values(failing, "family")
    words = []
    if len(families) <= 2 < len(_values(peers, "family")):
        words.append(f"{'family' if len(families) == 1 else 'families'} {' and '.join(families)}")
        peers = [result for result in peers if result.family in families]
    traits = shared_traits(failing, peers)
    alike = [result for result in peers if all(trait in result.traits for trait in traits)]
    dtypes = _values(failing, "dtype")
    if len(dtypes) == 1 or set(dtypes) != set(_values(alike, "dtype")):
        words.insert(0, " and ".join(dtypes) if len(dtypes) == 2 else ", ".join(dtypes))
    elif "complex" not in traits:
        words.insert(0, "all dtypes")
    # Families that try values keep to one rank, which then says nothing about the fault.
    kin = [result for result in peers if result.family in families]
    words += [t for t in traits if not (t == "rank 1" and all(t in r.traits for r in kin))]
    for axis in ("device", "mode"):
        seen = _values(failing, axis)
        if len(seen) > 1:
            words.append(f"both {axis}s")
        elif _differs_elsewhere(failing, peers, axis):
            words.append(f"{seen[0]} only")
    if (checks := _values(failing, "check")) in (["grad"], ["grad2"]):
        words.append(f"{checks[0]} check")
    return ", ".join(words)


def _differs_elsewhere(failing: Sequence[Result], peers: Sequence[Result], axis: str) -> bool:
    """Whether one of these very cases also ran at another value of the axis."""

    def rest(result: Result) -> CaseId:
        return result.case_id._replace(**{axis: ""})

    cases, here = set(map(rest, failing)), getattr(failing[0], axis)
    return any(getattr(peer, axis) != here and rest(peer) in cases for peer in peers)
