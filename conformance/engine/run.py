"""The loop of a run: an operator's own cases, and then the variations of those that passed."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

from opcheck.conformance.cases.asked import with_shapes
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.pool import Progress, Step, WorkerPool
from opcheck.conformance.engine.refusals import by_value, gaps, one_shape
from opcheck.conformance.engine.refusals.coverage import coverage_of
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.results import make_witness
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.suite.suite import Suite, Undrawn, likelihood
from opcheck.conformance.engine.survey import OperatorPlan
from opcheck.conformance.engine.task import OperatorTask
from opcheck.conformance.engine.variations import choice
from opcheck.conformance.engine.variations.batches import trials as batches
from opcheck.conformance.engine.variations.choice import Judged
from opcheck.conformance.model import Coverage, Problem, Spec, Witness, family_name
from opcheck.conformance.workers.caller import InProcess
from opcheck.conformance.workers.cluster import Distribute

T = TypeVar("T")
_STEPS_IN_A_TASK = 50  # For another machine.
_BYTES_FOR_AN_ENTRY = 64  # Its copies in three processes, and its reference.


def cases_of(
    request: Request, spec: Spec, pool: WorkerPool, undrawn: Undrawn | None = None
) -> Iterator[PlannedCase]:
    """In the order in which to run them. Most are drawn while the earlier ones run."""
    timeout, store = request.spec_timeout(spec), request.store_of(spec)
    choices = request.seed, request.level, timeout, store, {} if undrawn is None else undrawn
    suite = Suite(with_shapes(spec, request.shapes), *choices)
    dtypes = request.dtypes_of(spec)
    parts = suite.parts(dtypes)
    if request.fail_fast:
        parts.sort(key=lambda part: likelihood(family_name(part[1])))
    elif len(pool.case_runners) > 1:
        # The large cases stand last, and would keep one job busy alone. A few small ones run while
        # they are drawn.
        parts[3:] = parts[:2:-1]
    cases: Iterable[PlannedCase] = suite.cases(parts)
    # References that are computed in this process must not run beside the drawing.
    if isinstance(pool.first.hosts.references, InProcess) or any(
        c.mode == "static" for c in request.cells
    ):
        places = {(dtype, family_name(f), round_): i for i, (dtype, f, round_) in enumerate(parts)}
        cases = sorted(suite.whole(dtypes), key=lambda p: places[p.dtype, p.family, p.order[0]])
    return (planned for planned in cases if not planned.is_assumed_away(request.contract))


def step_for(planned: PlannedCase, run: Callable[[CaseRunner], T]) -> Step[T]:
    usual = max(planned.case.memory, _BYTES_FOR_AN_ENTRY * planned.size)
    return Step(run, sys.maxsize if planned.variation.is_vast else usual)


def judge_operator(
    request: Request,
    part: OperatorPlan,
    pool: WorkerPool,
    progress: Progress,
    distribute: Distribute | None = None,
    ends_it: Callable[[Judged], bool] | None = None,
) -> tuple[Judged, Coverage]:
    """With `ends_it`, nothing more is judged once that holds for a case's results."""
    spec, task, cells = part.spec, part.task, request.cells
    dtypes, drawn = request.dtypes_of(spec), list[PlannedCase]()
    undrawn: Undrawn = {}

    def own_steps() -> Iterator[Step[Judged]]:
        for planned in cases_of(request, spec, pool, undrawn):
            drawn.append(planned)
            if planned.cells(spec, cells):
                yield step_for(planned, partial(_own_case, task, planned))

    def judged(title: str, steps: Iterable[Step[Judged]]) -> Judged:
        found: list[Judged] = []
        if distribute:
            found, steps = _elsewhere(distribute, list(steps), partial(progress, title), ends_it)
        return list(chain(*found, *pool.map(steps, partial(progress, title), ends_it)))

    def place(planned: PlannedCase) -> tuple[int, ...]:
        return dtypes.index(planned.dtype), *planned.order

    own = sorted(judged(spec.name, own_steps()), key=lambda pair: place(pair[0]))
    if not (ends_it and ends_it(own)):
        own = one_shape.reviewed(request, spec, own, lambda p: _own_case(task, p, pool.first))
    if ends_it and ends_it(own):
        # The case that holds an output best may not have run.
        return own, replace(coverage_of(own, undrawn), outputs=())

    def tried(how: str, trials: Iterable[choice.Trial]) -> Judged:
        if isinstance(pool.first.hosts.references, InProcess):
            trials = list(trials)
        return judged(f"{spec.name}, {how}", (step_for(t.cases[0], t.run) for t in trials))

    mixed = choice.promotions(spec, task, sorted(drawn, key=place))
    varied = tried("in other layouts and sequences", chain(choice.trials(spec, task, own), mixed))
    if not (ends_it and ends_it(varied)) and (last := list(choice.trials(spec, task, own, varied))):
        varied += tried("at offsets past 2³¹", last)
    if request.contract.batch_invariant and not (ends_it and ends_it(varied)):
        varied += tried("in other batches", batches.trials(spec, task, own, request.seed))

    def witness(place: int, problem: Problem) -> Witness:
        planned, result = own[place]
        return make_witness(spec, planned, result.id, problem, most=0)

    # A variation may differ from its case in more than a `Case` says, so it is nobody's twin.
    twins = by_value.against_twins(
        spec.roles, [(planned.case, result) for planned, result in own], witness
    )
    final = gaps.without_hollow_passes([*twins, *(result for _, result in varied)])
    found = [(planned, result) for (planned, _), result in zip(own + varied, final, strict=True)]
    return found, coverage_of(found, undrawn)


def _own_case(task: OperatorTask, planned: PlannedCase, case_runner: CaseRunner) -> Judged:
    return [(planned, result) for result in case_runner.run_case(task, planned)]


def _elsewhere(
    distribute: Distribute,
    steps: Sequence[Step[Judged]],
    progress: Callable[[int, int], None],
    ends_it: Callable[[Judged], bool] | None,
) -> tuple[list[Judged], list[Step[Judged]]]:
    """The results from other machines, and the steps that are too large for them."""
    sent = [step for step in steps if step.memory < sys.maxsize]
    tasks = [(sent[i : i + _STEPS_IN_A_TASK],) for i in range(0, len(sent), _STEPS_IN_A_TASK)]
    found: list[Judged] = []
    for judged in chain.from_iterable(distribute(_with_own_workers, tasks) if tasks else ()):
        found.append(judged)
        progress(len(found), len(sent))
        if ends_it and ends_it(judged):
            return found, []
    return found, [step for step in steps if step.memory == sys.maxsize]


def _with_own_workers(steps: Sequence[Step[Judged]]) -> list[Judged]:
    with closing(CaseRunner()) as case_runner:
        return [step.run(case_runner) for step in steps]
