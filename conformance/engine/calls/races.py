"""Finds out whether a conflict between a kernel's programs decides its result.

The whole call is repeated with the programs in another order, and is judged as any other. So a
value that is never used is no race, nor is a sum that only rounds differently.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from opcheck.conformance.bounds.wide import to_double
from opcheck.conformance.engine.calls.reading import first_difference
from opcheck.conformance.engine.judge import Verdict
from opcheck.conformance.model import Call, Fault, Notice, Outcome, Problem
from opcheck.conformance.model.arrays.sparse import stored_arrays
from opcheck.conformance.model.races import Conflict

# A kernel that adds up imprecisely lies just within its bound in one order and just outside it in
# another. A race must be this many bounds off, or else is left to show as that imprecision.
_LEAST_SHARES = {"none": 2, "lock": 8, "atomic": 8}
_FAR_APART = 1 / 8  # Of a result's root mean square.


def with_races(
    call: Call,
    outcome: Outcome,
    verdict: Verdict,
    attempt: Callable[[Call], Outcome],
    judge: Callable[[Outcome], Verdict],
) -> Verdict:
    """`outcome` and `verdict` are those of the rising order."""
    # A grad check leaves out what its forward check has found, and `judge` does not.
    rising = cache(partial(judge, outcome))
    for conflict in outcome.conflicts if verdict.status in ("pass", "fail") else ():
        other = attempt(replace(call, order=conflict.order))
        if other.skip and other.skip != outcome.skip:
            if other.skip.declined:
                return _failed(verdict, _race(conflict, f"it refuses: {other.skip.reason}"))
            verdict = _unsettled(verdict, conflict, other.skip.reason)
            continue
        if _faults(other) == _faults(outcome) and not first_difference(call, outcome, other):
            continue
        if (reordered := judge(other)).status not in ("pass", "fail"):
            verdict = _unsettled(verdict, conflict, reordered.message)
        elif new := _only_in(reordered, rising(), conflict):
            return _failed(verdict, _race(conflict, f"the call fails: {new[0].message}"))
        elif mended := _only_in(rising(), reordered, conflict):
            faults = {problem.fault for problem in mended}
            rest = tuple(problem for problem in verdict.problems if problem.fault not in faults)
            race = _race(
                conflict, f"it is spared this fault of the rising order: {mended[0].message}"
            )
            return _failed(replace(verdict, problems=rest), replace(race, order=None))
        elif (
            conflict.protection == "none" and _is_wrong(verdict) and _are_far_apart(outcome, other)
        ):
            return _failed(verdict, _race(conflict, "the result is wrong in another way"))
        if call.contract.deterministic and (name := first_difference(call, outcome, other)):
            race = _race(conflict, f"the {name} has other bits")
            return _failed(verdict, replace(race, fault=Fault("nondeterministic", name)))
    return verdict


def _is_wrong(verdict: Verdict) -> bool:
    return any(problem.fault.is_of_values for problem in verdict.problems)


def _faults(outcome: Outcome) -> set[Fault]:
    return {problem.fault for problem in (*outcome.problems, outcome.raised) if problem}


def _share(problem: Problem) -> float:
    return (problem.error or 0.0) / problem.bound if problem.bound else math.inf


def _only_in(verdict: Verdict, other: Verdict, conflict: Conflict) -> list[Problem]:
    """The problems that the other lacks, or has far more mildly."""
    least = _LEAST_SHARES[conflict.protection]

    def worst_like(own: Fault) -> float:
        """A NaN in one order and a wrong number in the other are both wrong values."""
        return max(
            (
                _share(problem)
                for problem in other.problems
                if problem.fault == own
                or (
                    own.is_of_values
                    and problem.fault.is_of_values
                    and problem.fault.target == own.target
                )
            ),
            default=1.0,
        )

    return [p for p in verdict.problems if _share(p) > least * worst_like(p.fault)]


def _are_far_apart(outcome: Outcome, other: Outcome) -> bool:
    pairs = [
        *zip(outcome.outputs or (), other.outputs or (), strict=False),
        *zip(outcome.gradients or (), other.gradients or (), strict=False),
    ]
    with np.errstate(all="ignore"):
        for pair in pairs:
            one, two = (to_double(stored_arrays(value)[0]) for value in pair)
            is_finite = np.isfinite(one)
            if not np.array_equal(is_finite, np.isfinite(two)):
                return True
            one, two = one[is_finite], two[is_finite]
            if one.size and abs(one - two).max() > _FAR_APART * np.sqrt(np.mean(abs(one) ** 2)):
                return True
    return False


def _race(conflict: Conflict, effect: str) -> Problem:
    kernel = conflict.order.kernel
    message = f"{kernel}: {conflict.accesses}. {conflict.condition}, {effect}"
    return Problem(Fault("race", kernel), message, order=conflict.order)


def _failed(verdict: Verdict, race: Problem) -> Verdict:
    return replace(verdict, status="fail", problems=(race, *verdict.problems), vacuous=False)


def _unsettled(verdict: Verdict, conflict: Conflict, reason: str) -> Verdict:
    text = f"{conflict.order.kernel} may have a race, and another order was not judged: {reason}"
    return replace(verdict, notices=tuple(dict.fromkeys((*verdict.notices, Notice(text)))))
