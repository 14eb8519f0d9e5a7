"""Finds the least contract under which a cause's cases would pass."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.model import (
    ASSUMPTIONS,
    COTANGENT,
    FLOAT8S,
    Cause,
    Contract,
    Fault,
    Problem,
    Result,
)

_SHARES = (1e-5, 1e-4, 1e-3)  # Any more would excuse a wrong kernel.
# `approximate` is a share of the inputs too, so beside large ones it lets any result pass. It is
# offered only for errors of at most this many times the share, beside the result itself.
_MOST_OVER_SHARE = 10
_FOR_KIND = {"mutation": "overwrite-input", "dtype": "result-dtype", "exception": "raising"}


def find(
    case_runner: CaseRunner,
    task: OperatorTask,
    cause: Cause,
    cases: Sequence[tuple[Result, PlannedCase]],
    others: Collection[Fault] = (),
    is_common: bool = True,
) -> Contract | None:
    """`cases` are those of `cause.cases`.

    `others` are the faults of the subject's other causes, which may stay. `is_common` says whether
    its values are wrong in most cases, as those of TF32 are.
    """
    if cause.impl is None or cause.known:
        return None
    # The small cases first, since the first one that fails settles it.
    failing = sorted(cases, key=lambda pair: pair[1].size)
    # A few lost digits in a finite entry are not due to a NaN elsewhere in the case.
    problems = [problem for result, _ in cases for problem in result.problems]
    is_slight = all(
        0 < (problem.relative or 0) < _MOST_OVER_SHARE * _SHARES[-1] for problem in problems
    )
    names = [name for name in ASSUMPTIONS if not (is_slight and name == "finite")]
    assumptions = [Contract(assume=frozenset([name])) for name in names]
    for contract in assumptions:
        if all(planned.is_assumed_away(contract) for _, planned in cases):
            return contract

    excused = set(others) - set(cause.faults)

    def with_assumptions(more: Contract) -> Contract | None:
        """An allowance may leave a few cases that the kernel is never given."""
        wider, whole, is_needed = replace(task, contract=task.contract.with_more(more)), more, False
        for old, planned in failing:
            if planned.is_assumed_away(whole):
                continue
            (new,) = case_runner.run_case(
                wider.narrowed(cause.backend, (old.case_id.cell,)), planned
            )
            left = {problem.fault for problem in new.problems}
            if new.status == "pass" or new.declined or (left and left <= excused):
                is_needed = True
            elif assumed := next(filter(planned.is_assumed_away, assumptions), None):
                whole = whole.with_more(assumed)
            else:
                return None
        return whole if is_needed else None

    is_users = task.spec.load().formula is not None
    candidates = dict.fromkeys(_candidates(cause, cases, is_users, is_common))
    untried = (more for more in candidates if task.contract.with_more(more) != task.contract)
    return next(filter(None, map(with_assumptions, untried)), None)


def _allowing(fault: Fault) -> Contract:
    if fault == Fault("mutation", COTANGENT):
        return Contract.of(["overwrite-cotangent"])
    return Contract.of(filter(None, [_FOR_KIND.get(fault.kind)]))


def _candidates(
    cause: Cause, cases: Sequence[tuple[Result, PlannedCase]], is_users: bool, is_common: bool
) -> Iterator[Contract]:
    """Those that give away least come first."""
    problems = [problem for result, _ in cases for problem in result.problems]
    yield _allowing(cause.fault)
    # The same calls may need another allowance as well, or only that: a kernel that works in place
    # also returns its input, and seems to have the gradient of a copy.
    yield reduce(Contract.with_more, (_allowing(problem.fault) for problem in problems))
    if cause.fault.kind != "value":
        return
    if any(problem.fault.kind == "dtype" for problem in problems):
        yield Contract.of(["result-dtype"])
    yield Contract.of(["flush-to-zero"])
    dtypes = {result.dtype for result, _ in cases}
    if dtypes <= {"float16", "bfloat16", *FLOAT8S}:
        yield Contract.of(["split-k"])
    if is_users:  # float8 may be made inside the formula.
        yield Contract.of(["fast-accumulation"])
    # Where a whole result happens to be near zero, the error of ordinary input is no worse a fault.
    usual = [p for result, planned in cases if planned.is_ordinary for p in result.problems]
    for share in _SHARES:
        is_slight = partial(_is_slight, share)
        gap = max(map(_gap, filter(is_slight, usual)), default=0.0)
        if all(is_slight(problem) or _gap(problem) <= 2 * gap for problem in problems):
            yield Contract(approximate=share)
        # A formula on 16 bits may multiply in float32.
        has_float32 = dtypes == {"float32"} or (is_users and dtypes <= {"float16", "bfloat16"})
        if share == _SHARES[not is_common] and has_float32:
            yield Contract.of(["tf32"])


def _is_slight(share: float, problem: Problem) -> bool:
    return (problem.relative or 0.0) <= _MOST_OVER_SHARE * share


def _gap(problem: Problem) -> float:
    try:
        return abs(complex(problem.got or 0) - complex(problem.exact or 0))
    except (ValueError, OverflowError):  # Truth values, or the edge of float64.
        return math.inf
