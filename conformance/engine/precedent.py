"""A kernel is not failed for raising, or for returning shared memory, where its model does too.

The model is the user's formula, or else torch's own operator. It gets the very same call, since
whether `view` raises and whether `reshape` copies depend on the layout. Some of torch's
results do too, so a layout is dropped in which a user's formula is just as wrong as the kernel.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse

from opcheck.conformance import backends
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.execute import with_roles
from opcheck.conformance.engine.variations.variation import Variation
from opcheck.conformance.model import Call, Cell, Contract, Outcome, Problem, Skip
from opcheck.conformance.model.arrays.own_work import own_work
from opcheck.conformance.model.randomness import NO_DRAWS
from opcheck.conformance.workers.parcel import Parcel

_SAME_ERROR = 0.01  # Relative. Both are rounded, and an error that fails is far above a rounding.
_NOISE = 0.5  # Beside the result.


def _is_alias(problem: Problem) -> bool:
    return problem.fault.kind == "alias"


def excused(call: Call, outcome: Outcome, of_model: Callable[[], Outcome]) -> Outcome:
    if NO_DRAWS in call.case.traits:  # At a rate of 0, torch's dropout returns its input too.
        outcome = replace(outcome, problems=tuple(filterfalse(_is_alias, outcome.problems)))
    is_unforeseen = outcome.raised is not None and call.is_against_formula and call.case.may_refuse
    if not is_unforeseen and not any(map(_is_alias, outcome.problems)):
        return outcome
    model = of_model()
    if is_unforeseen and model.raised is not None:
        reason = f"the formula raises {model.raised.fault.target} on such an input too"
        outcome = replace(outcome, raised=None, skip=Skip("unsupported", reason, declined=True))
    # A model that gave no results says nothing of where they may lie.
    legal = {
        p.fault for p in (outcome if model.outputs is None else model).problems if _is_alias(p)
    }
    return replace(outcome, problems=tuple(p for p in outcome.problems if p.fault not in legal))


def are_shared(problems: Sequence[Problem], of_model: Sequence[Problem]) -> bool:
    """Whether the model's worst error in each of these results is the kernel's, or both are noise.

    `torch._int_mm` leaves its result unwritten for some views.
    """
    noisy = {problem.fault.target for problem in of_model if _is_noise(problem)}
    errors = {problem.fault: problem.error or 0.0 for problem in of_model}
    return all(
        math.isclose(problem.error or 0.0, errors.get(problem.fault, math.nan), rel_tol=_SAME_ERROR)
        or (problem.fault.target in noisy and _is_noise(problem))
        for problem in problems
    )


def _is_noise(problem: Problem) -> bool:
    return problem.fault.is_of_values and (problem.relative or 0.0) > _NOISE


def of_model(spec: Parcel, call: Call, variation: Variation, has_values: bool) -> Outcome:
    """Where references are computed. Values are sent back on request alone: they may be vast."""
    backend, formula = backends.load("torch"), spec.load().formula
    if formula is None and call.op not in backend.operators:
        return Outcome()
    call = replace(
        call,
        backend="torch",
        cell=Cell("cpu", "eager", call.cell.check),
        case=replace(call.case, may_refuse=False),
        contract=Contract(),
        poison=call.poison if has_values else None,
        seeds={},
        seconds=math.inf,
    )
    function = with_roles(formula or backend.function(call.op), call)
    with own_work(), warnings.catch_warnings(action="ignore"):
        outcome = variation.for_model().perform(Kernel(backend, function, is_watched=True), call)
    if has_values:
        return outcome
    return replace(outcome, outputs=outcome.outputs and (), gradients=None)
