"""Chooses a case for each variation, among those that a subject has passed.

So a fault is not reported again in every layout, and a kernel that takes few shapes still meets
every variation. A variation's id names its case, and rebuilds it without that choice.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeAlias

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.judge import Verdict
from opcheck.conformance.engine.results import make_result
from opcheck.conformance.engine.suite.drawing import find_drawn
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.engine.variations import (
    out,
    promotion,
    repeats,
    sequences,
    tiling,
    views,
    warming,
)
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.batches import planning, rebatched
from opcheck.conformance.engine.variations.variation import Passed, Variation
from opcheck.conformance.model import (
    LEVELS,
    Case,
    Cell,
    Notice,
    Result,
    Spec,
    UsageError,
    is_inexact,
    unknown,
)

Judged: TypeAlias = list[tuple[PlannedCase, Result]]
_FEWEST_BASES = 8  # Larger cases make up this number, for a kernel that takes no small ones.
_TRIES = 4
_MIXED_CASES = 2
_MAY_BE_INVALID = "its values fail in packed arrays too, and may not be a valid input"


def variations_of(spec: Spec) -> list[Variation]:
    """All but those of the promotion check."""
    modules = (views, sequences, out, tiling, repeats, warming) if spec.has_variations else ()
    return [v for module in modules for v in module.variations_of(spec)]


@dataclass(frozen=True)
class Trial:
    """One variation for one subject. Of its cases, the first that proves valid counts."""

    task: OperatorTask
    cases: tuple[PlannedCase, ...]
    has_passed: bool = True
    """Whether the subject has passed the cases that these were made from."""

    def run(self, case_runner: CaseRunner) -> Judged:
        for planned in self.cases:
            if first := planned.variation.rehearsal():
                rehearsed = case_runner.run_case(self.task, replace(planned, variation=first))
                if any(result.status != "pass" for result in rehearsed):
                    continue
            if control := _control_of(self.task.spec.load(), planned):
                judged = self._beside(case_runner, planned, control)
            else:
                judged = [(planned, r) for r in case_runner.run_case(self.task, planned)]
            # What a framework or a signature does not offer is no refusal of the kernel's.
            return [
                (own, r)
                for own, r in judged
                if r.status != "unsupported" or r.declined or r.notices or not self.has_passed
            ]
        return []

    def _beside(
        self, case_runner: CaseRunner, planned: PlannedCase, control: PlannedCase
    ) -> Judged:
        """Its values are new. They may be invalid, or show a fault that needs no such layout."""
        spec, (subject,) = self.task.spec.load(), self.task.candidates

        def unjudged(cell: Cell, why: str) -> tuple[PlannedCase, Result]:
            notice = Notice(f"{planned.family}/{planned.variation.name} was not judged: {why}")
            verdict = Verdict("unsupported", message=why, notices=(notice,))
            id_ = planned.id_in(spec.name, subject.backend, cell)
            return planned, make_result(spec, planned, id_, verdict, impl=subject.label)

        try:
            results = case_runner.run_case(self.task, planned)
            has_failed = any(result.status == "fail" for result in results)
            controls = case_runner.run_case(self.task, control) if has_failed else results
        except UsageError as error:
            why = str(error).strip().splitlines()[-1]
            return [unjudged(cell, why) for cell in planned.cells(spec, subject.cells)]
        judged: Judged = []
        for result, plain in zip(results, controls, strict=True):
            if result.status != "fail" or plain.status == "pass":
                judged.append((planned, result))
            elif _is_known_valid(spec, planned):
                judged.append((control, plain) if plain.status == "fail" else (planned, result))
            else:
                judged.append(unjudged(result.case_id.cell, _MAY_BE_INVALID))
        return judged


def _control_of(spec: Spec, planned: PlannedCase) -> PlannedCase | None:
    origin, control = planned.origin, planned.variation.control()
    assert origin is not None
    return varied(control, Base(spec, origin.case, origin.dtype), origin) if control else None


def _is_known_valid(spec: Spec, planned: PlannedCase) -> bool:
    assert planned.origin is not None
    if spec.formula is None:
        return spec.admit is not None and spec.opaque is None
    arrays = zip(spec.roles, planned.case.arrays, planned.origin.case.arrays, strict=True)
    return all(new is old or spec.formula.takes(role.name, new) for role, new, old in arrays)


def _has_same_arrays(case: Case, other: Case) -> bool:
    return all(new is old for new, old in zip(case.arrays, other.arrays, strict=True))


def varied(variation: Variation, base: Base, origin: PlannedCase) -> PlannedCase | None:
    if (base.is_sparse and not variation.fits_sparse) or not (made := variation.applied(base)):
        return None
    variation, case = made[0], replace(made[1], may_refuse=variation.may_refuse)
    if base.spec.admit is not None and variation.is_new_input:
        if (admitted := base.spec.admit(case)) is None:
            return None
        case = admitted
    index = f"{variation.name}@{origin.family}:{origin.index}"
    planned = replace(
        origin, family=variation.family, index=index, variation=variation, origin=origin
    )
    is_alike = _has_same_arrays(case, origin.case) and not variation.changes_cotangents
    key = origin.key if is_alike else (origin.key, variation.family, variation.name)
    return replace(planned.with_case(base.spec, case), static=False, poison="nan", key=key)


def find(spec: Spec, dtype: str, family: str, index: str, seed: int) -> PlannedCase:
    """Rebuild any case from the parts of an id that a user gives."""
    if family == rebatched.FAMILY:
        return planning.find(spec, dtype, index, seed)
    known = [*variations_of(spec), *promotion.variations_of(spec)]
    known += [control for variation in known if (control := variation.control())]
    variations = {v.name: v for v in known if v.family == family}
    name, _, rest = index.partition("@")
    if not variations or not rest:
        return find_drawn(spec, dtype, family, index, seed)
    if name not in variations:
        raise unknown(f"case of the family '{family}' of {spec.name}:", name, variations)
    own_family, _, own_index = rest.rpartition(":")
    origin = find_drawn(spec, dtype, own_family, own_index, seed)
    base = Base(spec, origin.case, dtype)
    if not origin.valid or (planned := varied(variations[name], base, origin)) is None:
        raise UsageError(f"the {dtype} family '{family}' of {spec.name} has no case {index}")
    return planned


def trials(
    spec: Spec, task: OperatorTask, judged: Judged, varied: Judged | None = None
) -> Iterator[Trial]:
    """`judged` holds the results of the operator's own cases. Given those of the first trials as
    `varied`, it makes the trials that come last."""
    passed: dict[tuple[str, str], dict[str, dict[PlannedCase, set[str]]]] = defaultdict(dict)
    most_entries: dict[tuple[str, str], int] = defaultdict(int)
    for planned, result in judged:
        place = (result.backend, result.device)
        if result.ran:
            most_entries[place] = max([most_entries[place], *map(math.prod, result.shapes)])
        is_plain = result.mode == "eager" and result.check in ("forward", "grad")
        if result.status == "pass" and result.measured and is_plain and not planned.case.may_raise:
            passed[place].setdefault(result.dtype, {}).setdefault(planned, set()).add(result.check)
    offered = [v for v in variations_of(spec) if LEVELS.index(v.level) <= LEVELS.index(task.level)]
    offered = [v for v in offered if v.comes_last == (varied is not None)]
    offered = [v for v in offered if v.is_under(task.contract)]
    if task.contract.may_write_inputs:
        offered = [v for v in offered if not v.needs_intact_inputs]
    for (backend, device), by_dtype in passed.items():
        alone = task.narrowed(backend, ())
        subject, most = alone.candidates[0], most_entries[backend, device]
        can_reserve = subject.can_reserve and device == "cpu"
        facts = Passed(device, list(by_dtype), task.level, subject.has_strides, most, can_reserve)
        failed = [
            planned.variation
            for planned, result in varied or ()
            if (result.backend, result.device, result.status) == (backend, device, "fail")
        ]
        unsettled = [v for v in offered if not any(map(v.is_settled_by, failed))]
        for dtype, checks_of in by_dtype.items():
            wanted = [v for v in unsettled if v.is_wanted(dtype, facts)]
            ranked = {n: _ranked(spec, checks_of, n) for n in {v.largest_base for v in wanted}}
            found = [
                t
                for v in wanted
                for t in _trial(alone, device, v, ranked[v.largest_base], checks_of)
            ]
            # Those on one case follow each other, and so share its reference.
            yield from sorted(found, key=lambda t: (t.cases[0].origin or t.cases[0]).order)


def has_check(spec: Spec, dtype: str, check: str) -> bool:
    """Whether the spec can have cases for it."""
    if check in ("grad", "grad2"):
        return spec.gradient is not None and is_inexact(dtype)
    has = {"invalid": bool(spec.invalid), "promotion": promotion.applies(spec, dtype)}
    return has.get(check, True)


def promotions(spec: Spec, task: OperatorTask, cases: Sequence[PlannedCase]) -> Iterator[Trial]:
    """The promotion check may be all that runs, so its cases need not have been passed."""
    for subject in task.candidates:
        cells = tuple(cell for cell in subject.cells if cell.check == "promotion")
        alone = task.narrowed(subject.backend, cells)
        for dtype in dict.fromkeys(planned.dtype for planned in cases if cells):
            plain = [p for p in cases if p.dtype == dtype and p.valid and not p.case.may_raise]
            ranked = sorted(_ranked(spec, plain), key=lambda pair: not pair[0].is_ordinary)
            for variation in promotion.variations_of(spec):
                made = islice(filter(None, (varied(variation, *x) for x in ranked)), _MIXED_CASES)
                yield from (Trial(alone, (planned,), has_passed=False) for planned in made)


def _ranked(
    spec: Spec, cases: Collection[PlannedCase], largest: int = Variation.largest_base
) -> list[tuple[Base, PlannedCase]]:
    usable = (p for p in cases if p.size and "fixed-widths" not in p.case.ruled_out_by)
    by_size = sorted(usable, key=lambda planned: planned.size)
    small = [planned for planned in by_size if planned.size <= largest]
    kept = set(small if len(small) >= _FEWEST_BASES else by_size[:_FEWEST_BASES])
    pairs = ((Base(spec, p.case, p.dtype), p) for p in cases if p in kept)
    return sorted(pairs, key=lambda pair: pair[0].merit, reverse=True)


def _trial(
    task: OperatorTask,
    device: str,
    variation: Variation,
    ranked: Sequence[tuple[Base, PlannedCase]],
    checks_of: Mapping[PlannedCase, set[str]],
) -> Iterator[Trial]:
    checks = {p: [check for check in variation.checks if check in checks_of[p]] for _, p in ranked}

    def merit(pair: tuple[Base, PlannedCase]) -> tuple[float, ...]:
        return len(checks[pair[1]]), pair[0].is_ordinary, variation.prefers(pair[0])

    best = sorted((pair for pair in ranked if checks[pair[1]]), key=merit, reverse=True)
    made = ((checks[p], one) for base, p in best if (one := varied(variation, base, p)))
    chosen = list(islice(made, _TRIES if variation.rehearsal() else 1))
    if chosen and not chosen[0][1].is_assumed_away(task.contract):
        common = chosen[0][0]
        cells = tuple(Cell(device, "eager", check) for check in common)
        cases = tuple(planned for own, planned in chosen if own == common)
        yield Trial(task.narrowed(task.candidates[0].backend, cells), cases)
