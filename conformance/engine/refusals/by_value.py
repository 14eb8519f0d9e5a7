"""A kernel may decline a case for its shapes, dtypes, layouts or parameters, never its values."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.model import (
    Argument,
    Call,
    Case,
    Fault,
    Outcome,
    Problem,
    Result,
    Witness,
    is_inexact,
)
from opcheck.conformance.model.arrays.sparse import Sparse, stored_arrays

# A condition on values, such as "no entry above 1" or "symmetric", is nearly sure to hold for one
# of these ranges.
_PROBES = ((0.25, 0.75), (0.0, 0.0), (1.0, 1.0), (2.0, 8.0), (-0.75, -0.25))


def form_of(roles: Sequence[Argument], case: Case) -> Hashable:
    """All of a case but its values. Where a sparse array keeps its entries counts as a layout."""

    def form(role: Argument, x: Any) -> Hashable:
        parts = stored_arrays(x)[not role.is_layout :]
        return x.shape, x.dtype, *(hash(part.tobytes()) for part in parts)

    arrays = tuple(x is None or form(role, x) for role, x in zip(roles, case.arrays, strict=True))
    return arrays, case.form, case.layouts(), repr(sorted(case.params.items()))


def is_refusal(outcome: Outcome) -> bool:
    return outcome.skip is not None and outcome.skip.declined


class Prober:
    """Offers a kernel that has declined a case the same case with other values."""

    def __init__(self) -> None:
        self._taken: dict[Hashable, str | None] = {}

    def checked(self, call: Call, outcome: Outcome, attempt: Callable[[Call], Outcome]) -> Outcome:
        """The outcome of a call, as a failure if it is a refusal that other values do not meet."""
        if not is_refusal(outcome) or call.cell.check == "invalid" or call.case.may_raise:
            return outcome
        assert outcome.skip is not None
        # A graph cannot branch on values, so only an eager call can take some and not others.
        eager = replace(call, cell=replace(call.cell, mode="eager"))
        unused = tuple(weight is None for weight in call.cotangents)
        key = (call.op, call.backend, call.impl, eager.cell, unused, form_of(call.roles, call.case))
        if key not in self._taken:
            taken = (words for words, probe in _probes(eager) if _computed(attempt(probe)))
            self._taken[key] = next(taken, None)
        if self._taken[key] is None:
            return outcome
        if call.cell.mode != "eager" and not is_refusal(attempt(eager)):
            return outcome  # It declines the mode.
        problem = _problem(outcome.skip.reason, f"with {self._taken[key]}")
        return replace(outcome, skip=None, problems=(*outcome.problems, problem))


def _computed(outcome: Outcome) -> bool:
    return outcome.skip is None and outcome.raised is None and outcome.outputs is not None


def _probes(call: Call) -> Iterator[tuple[str, Call]]:
    if not any(x.size for x in call.case.arrays):
        return
    for low, high in _PROBES:
        arrays = tuple(
            x if role.is_layout else _refilled(x, low, high, is_index=role.dtype != "tested")
            for role, x in zip(call.roles, call.case.arrays, strict=True)
        )
        seeds = tuple(c if c is None else _refilled(c, low, high) for c in call.cotangents)
        words = f"all values {low:g}" if low == high else f"values from {low:g} to {high:g}"
        yield words, replace(call.with_arrays(arrays), cotangents=seeds)


def _refilled(value: Any, low: float, high: float, *, is_index: bool = False) -> Any:
    if isinstance(value, Sparse):
        return replace(value, values=_refilled(value.values, low, high))
    if is_index and value.dtype.kind in "iu" and high != 0:
        return value  # No other index than 0 is sure to be in range.
    ramp = np.linspace(low, high, value.size).reshape(value.shape)
    return (ramp if is_inexact(value.dtype.name) else np.rint(ramp)).astype(value.dtype)


def _problem(reason: str, other: str) -> Problem:
    message = f"{reason}; yet it takes the same shapes, dtypes, layouts and parameters {other}"
    return Problem(Fault("declines-values"), message)


def against_twins(
    roles: Sequence[Argument],
    found: Sequence[tuple[Case, Result]],
    witness: Callable[[int, Problem], Witness],
) -> list[Result]:
    """The results, with each refusal failed whose case differs only in values from one taken."""
    results = [result for _, result in found]
    refused = [
        place
        for place, (case, result) in enumerate(found)
        if result.declined and result.check != "invalid" and not case.may_raise
    ]

    def outline(result: Result) -> Hashable:
        return result.subject, result.dtype, result.case_id.cell, result.shapes

    outlines = {outline(results[place]) for place in refused}
    taken = {
        (outline(result), form_of(roles, case)): result
        for case, result in found
        if result.error is not None and result.ran and outline(result) in outlines
    }
    for place in refused:
        case, result = found[place]
        if twin := taken.get((outline(result), form_of(roles, case))):
            problem = _problem(result.message, f"in {twin.family}/{twin.number}")
            results[place] = replace(
                result,
                status="fail",
                declined=False,
                message=problem.message,
                problems=(problem,),
                witness=witness(place, problem),
            )
    return results
