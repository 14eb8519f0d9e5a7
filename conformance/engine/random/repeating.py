"""Puts one case to a random kernel many times."""

import random
import time
from collections.abc import Callable
from dataclasses import replace

from opcheck.conformance.bounds.chance.nudges import Nudge
from opcheck.conformance.engine.calls.single import Kernel
from opcheck.conformance.engine.random import seeding
from opcheck.conformance.model import Call, Notice, Outcome, Skip
from opcheck.conformance.model.randomness import CALLS, NUDGED_CALLS, Repeats

_TIMED = 4  # Pairs, after the first, from which the time for all is estimated.
_PATIENCE = 4  # Times the limit for one call.
_UNTIED = "so it is not judged whether the backward pass uses the forward pass's draw"


def twice(kernel: Kernel, call: Call) -> Outcome:
    """In the kernel's worker. It is seeded once, and must move on to other draws by itself."""
    with seeding.seeded(call) as first:
        second = seeding.made(seeding.reseeded(call, 1))
        generators = {
            k: x for k, x in first.case.params.items() if call.seeds.get(k) == "generator"
        }
        case = replace(second.case, params={**second.case.params, **generators})
        if not _is_whole(one := kernel.call(first), call):
            return one
        other = kernel.call(replace(second, case=case, seed=None))
    return replace(one, next_call=other) if _is_whole(other, call) else other


def _is_whole(outcome: Outcome, call: Call) -> bool:
    values = outcome.gradients if call.cell.has_backward else outcome.outputs
    return values is not None and not (outcome.problems or outcome.skip or outcome.raised)


def gathered(call: Call, attempt: Callable[[Call], Outcome], limit: float) -> Outcome:
    """The first call's outcome with the results of all; or that of one which went wrong."""
    stream, outcomes, start = random.Random(call.seed), list[Outcome](), 0.0
    seeds = [call.seed, *(stream.getrandbits(32) for _ in range(CALLS // 2 - 1))]
    for number, seed in enumerate(seeds):
        if number == 1:  # The first may have compiled.
            start = time.monotonic()
        elif number == 1 + _TIMED:
            seconds = (time.monotonic() - start) / _TIMED * len(seeds)
            if seconds > _PATIENCE * limit:
                return Outcome(skip=Skip("unavailable", f"{CALLS} calls would take it too long"))
        outcome = attempt(replace(call, seed=seed, is_twice=True))
        if outcome.next_call is None or not _is_whole(outcome, call):
            return replace(outcome, next_call=None)
        outcomes += [replace(outcome, next_call=None), outcome.next_call]
    first = outcomes[0]
    repeats = Repeats(
        [x.outputs or () for x in outcomes], [x.gradients for x in outcomes if x.gradients]
    )
    if not repeats.gradients:
        return replace(first, repeats=repeats)
    if not call.case.nudge or seeding.drew_otherwise(call, first, attempt(call)):
        why = (
            "a seed does not repeat its draws" if call.case.nudge else "its inputs cannot be nudged"
        )
        return replace(
            first, repeats=repeats, notices=(*first.notices, Notice(f"{why}, {_UNTIED}"))
        )
    nudge, nudged = Nudge(call.of_differentiated(call.case.arrays), call.case.nudge), []
    for k, seed in enumerate(seeds[:NUDGED_CALLS]):
        pair = []
        for moved in nudge.inputs(*repeats.gradients[2 * k : 2 * k + 2]):
            arrays = dict(enumerate(call.case.arrays)) | dict(
                zip(call.differentiated, moved, strict=True)
            )
            outcome = attempt(replace(call.with_arrays(arrays.values()), seed=seed))
            if not _is_whole(outcome, call):
                return replace(outcome, outputs=None, gradients=None)
            pair.append(outcome.outputs or ())
        nudged.append((pair[0], pair[1]))
    return replace(first, repeats=replace(repeats, nudged=nudged))
