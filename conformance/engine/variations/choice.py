"""Chooses a case for each variation, among those that a subject has passed.

So a fault is not reported again in every layout, and a kernel that takes few shapes still meets
every variation. A variation's id names its case, and rebuilds it without that choice.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from opcheck.conformance.engine import plan
from opcheck.conformance.engine.case_runner import CaseRunner, OperatorTask, narrowed
from opcheck.conformance.engine.plan import PlannedCase
from opcheck.conformance.engine.variations import kinds, promotion
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.engine.variations.kinds import Variation
from opcheck.conformance.model import (
    LEVELS,
    Cell,
    Level,
    Result,
    Spec,
    UsageError,
    is_inexact,
    unknown,
)

_LARGEST_BASE = 2**15
_FEWEST_BASES = 8  # Larger cases make up this number, for a kernel that takes no small ones.
_TRIES = 4
_MIXED_CASES = 2


@dataclass(frozen=True)
class Trial:
    """One variation for one subject. Of its cases, the first that proves valid counts."""

    task: OperatorTask
    cases: tuple[PlannedCase, ...]

    @property
    def is_vast(self) -> bool:
        """Such trials take gigabytes, so they run one at a time."""
        return self.cases[0].index.startswith("vast@") or "far-apart" in self.cases[0].traits


def varied(variation: Variation, base: Base) -> PlannedCase | None:
    spec, origin = base.spec, base.planned
    if base.is_sparse and not variation.takes_sparse:
        return None
    if (made := variation.make(base)) is None:
        return None
    case, usage = made
    is_in_place = usage.steps == "out" and bool(usage.arguments)
    case = replace(case, may_refuse=is_in_place or variation.family == kinds.MIXED)
    is_changed = variation.family in (kinds.VIEWS, kinds.TILED, kinds.MIXED)
    if spec.admit is not None and (is_changed or usage.out != "contiguous"):
        if (admitted := spec.admit(case)) is None:
            return None
        case = admitted
    return plan.with_case(
        spec,
        replace(
            origin,
            family=variation.family,
            index=f"{variation.name}@{origin.family}:{origin.index}",
            usage=replace(usage, poison="nan"),
            origin=origin,
            only_checks=variation.checks,
            static=False,
        ),
        case,
    )


def find(spec: Spec, dtype: str, family: str, index: str, seed: int) -> PlannedCase:
    """Rebuild any case from the parts of its id."""
    if family not in kinds.FAMILIES or "@" not in index:
        return plan.find(spec, dtype, family, index, seed)
    name, _, origin = index.partition("@")
    known = (*kinds.variations_of(spec), *promotion.variations_of(spec))
    variations = {v.name: v for v in known if v.family == family}
    if name not in variations:
        raise unknown(f"case of the family '{family}' of {spec.name}:", name, variations)
    own_family, _, own_index = origin.rpartition(":")
    base = Base(spec, plan.find(spec, dtype, own_family, own_index, seed))
    if not base.planned.valid or (planned := varied(variations[name], base)) is None:
        raise UsageError(f"the {dtype} family '{family}' of {spec.name} has no case {index}")
    return planned


def trials(
    spec: Spec, task: OperatorTask, level: Level, judged: Sequence[tuple[PlannedCase, Result]]
) -> list[Trial]:
    """`judged` holds the results of the operator's own cases."""
    bases: dict[int, Base] = {}
    passed: dict[tuple[str, str], dict[str, dict[Base, set[str]]]] = defaultdict(dict)
    has_large = set()
    for planned, result in judged:
        place = (result.backend, result.device)
        if result.ran and max(map(math.prod, result.shapes), default=0) > kinds.MANY_ENTRIES:
            has_large.add(place)
        is_plain = result.mode == "eager" and result.check in ("forward", "grad")
        if result.status == "pass" and result.measured and is_plain and not planned.case.may_raise:
            base = bases.setdefault(id(planned), Base(spec, planned))
            passed[place].setdefault(result.dtype, {}).setdefault(base, set()).add(result.check)
    offered = [v for v in kinds.variations_of(spec) if LEVELS.index(v.level) <= LEVELS.index(level)]
    found: list[Trial] = []
    for (backend, device), by_dtype in passed.items():
        has_strides = next(c for c in task.candidates if c.backend == backend).has_strides
        # Size is costly, and a fault of size is seldom one dtype's alone.
        tiled_in = {
            "large": list(by_dtype) if level == "deep" else [_usual(list(by_dtype))],
            "vast": [min(by_dtype, key=lambda d: (np.dtype(d).itemsize, d != "bfloat16"))],
        }
        if (backend, device) in has_large:
            tiled_in["large"] = []
        for dtype, checks_of in by_dtype.items():
            ranked = _ranked(checks_of)
            for variation in offered:
                is_wanted = variation.family != kinds.TILED or dtype in tiled_in[variation.name]
                if variation.needs_gpu:  # These wait, and no dtype has a stream of its own.
                    is_wanted = device != "cpu" and dtype == _usual(list(by_dtype))
                if is_wanted and (has_strides or not variation.needs_strides):
                    own = narrowed(task, backend, ())
                    found += _trial(own, device, variation, ranked, checks_of)
    # Those on one case follow each other, and so share its reference.
    return sorted(found, key=lambda t: (t.cases[0].dtype, t.cases[0].index.partition("@")[2]))


def has_check(spec: Spec, dtype: str, check: str) -> bool:
    """Whether the spec can have cases for it."""
    if check in ("grad", "grad2"):
        return spec.gradient is not None and is_inexact(dtype)
    has = {"invalid": bool(spec.invalid), "promotion": promotion.applies(spec, dtype)}
    return has.get(check, True)


def promotions(spec: Spec, task: OperatorTask, cases: Sequence[PlannedCase]) -> list[Trial]:
    """The promotion check may be all that runs, so its cases need not have been passed."""
    found: list[Trial] = []
    for subject in task.candidates:
        cells = tuple(cell for cell in subject.cells if cell.check == "promotion")
        for dtype in dict.fromkeys(planned.dtype for planned in cases if cells):
            plain = (p for p in cases if p.dtype == dtype and p.valid and not p.case.may_raise)
            ranked = _ranked({Base(spec, planned): set() for planned in plain})
            ranked.sort(key=lambda base: not base.is_ordinary)
            for variation in promotion.variations_of(spec):
                made = filter(None, (varied(variation, base) for base in ranked))
                alone = narrowed(task, subject.backend, cells)
                found += [Trial(alone, (planned,)) for planned in islice(made, _MIXED_CASES)]
    return found


def _usual(dtypes: list[str]) -> str:
    return "float32" if "float32" in dtypes else dtypes[0]


def _ranked(checks_of: dict[Base, set[str]]) -> list[Base]:
    by_size = sorted((b for b in checks_of if b.planned.size), key=lambda base: base.planned.size)
    small = [base for base in by_size if base.planned.size <= _LARGEST_BASE]
    kept = set(small if len(small) >= _FEWEST_BASES else by_size[:_FEWEST_BASES])
    return sorted((b for b in checks_of if b in kept), key=lambda base: base.merit, reverse=True)


def _trial(
    task: OperatorTask,
    device: str,
    variation: Variation,
    ranked: list[Base],
    checks_of: dict[Base, set[str]],
) -> Iterator[Trial]:
    def checks(base: Base) -> list[str]:
        return [check for check in variation.checks if check in checks_of[base]]

    def merit(base: Base) -> tuple[float, ...]:
        return len(checks(base)), base.is_ordinary, variation.prefers(base)

    best = sorted(filter(checks, ranked), key=merit, reverse=True)
    made = ((base, planned) for base in best if (planned := varied(variation, base)))
    chosen = list(islice(made, _TRIES if variation.family == kinds.TILED else 1))
    if not chosen or plan.is_assumed_away(chosen[0][1], task.contract):
        return
    common = checks(chosen[0][0])
    cells = tuple(Cell(device, "eager", check) for check in common)
    cases = tuple(planned for base, planned in chosen if checks(base) == common)
    yield Trial(narrowed(task, task.candidates[0].backend, cells), cases)


def run_trial(trial: Trial, case_runner: CaseRunner) -> list[tuple[PlannedCase, Result]]:
    def results_of(planned: PlannedCase) -> list[Result]:
        return case_runner.run_case(trial.task, planned)

    def passes(control: PlannedCase) -> bool:
        return all(result.status == "pass" for result in results_of(control))

    for planned in trial.cases:
        assert planned.origin is not None
        if planned.usage.steps == "tiled":
            # Two copies show whether the operator treats its first axis as a batch at all.
            period = next(len(x) for x in planned.tiled_arrays)
            if not passes(replace(planned, usage=replace(planned.usage, length=2 * period))):
                continue
        pairs = zip(planned.case.arrays, planned.origin.case.arrays, strict=True)
        if planned.family == kinds.MIXED:
            return [(planned, result) for result in results_of(planned)]
        if all(new is old for new, old in pairs):
            results = results_of(planned)
        else:
            # Other values may lie outside the operator's domain, or show a fault of values.
            plain = replace(planned.case, layout="contiguous")
            control = replace(planned, case=plain, usage=planned.origin.usage)
            try:
                results = results_of(planned)
                if any(result.status == "fail" for result in results) and not passes(control):
                    continue
            except UsageError:
                continue
        # What a framework or a signature does not offer is no refusal of the kernel's.
        return [(planned, r) for r in results if r.status != "unsupported" or r.declined]
    return []


def run_trials(_: None, some: Sequence[Trial]) -> list[list[tuple[PlannedCase, Result]]]:
    """With workers of their own: the unit of work for another machine."""
    case_runner = CaseRunner()
    try:
        return [run_trial(trial, case_runner) for trial in some]
    finally:
        case_runner.close()
