"""Times the base and the head of one kernel, in turns."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.engine.pool import Progress
from opcheck.conformance.engine.sides import Side
from opcheck.conformance.model import Case, SpeedRatio, UsageError
from opcheck.conformance.timing import sides, stopwatch
from opcheck.conformance.timing.speed_inputs import TimedInput
from opcheck.conformance.workers import process
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.supervisor import Supervisor

T = TypeVar("T")

_LOOKS = (12, 24, 48)  # After so many rounds, a workload whose verdict is clear stops.
_RISK = 0.025  # Of a false alarm for one kernel, over all its workloads and looks.
_TURNS = 6
_SLOW_CALL = 0.02  # One that takes longer gets two turns only.
_TURN_SECONDS = 0.003
_LONG_ENOUGH = 0.0005  # A longer call is interrupted more often, and tells no more.
_MOST_SECONDS = 60.0  # After this, an unclear verdict gets no further look.
_SCIPY = ("scipy.linalg", "scipy.sparse", "scipy.special")


class Stopped(Exception):
    """One side raised, crashed or hung."""

    def __init__(self, side: Side, why: str) -> None:
        super().__init__(why)
        self.side = side


class _SideWorker(Supervisor):
    def __init__(self, side: Side) -> None:
        # A server spares each round the slow imports, but must not hold the code under test.
        framework = BACKENDS[side.backend].framework
        is_shared = (side.impl or side.backend == "native") and not side.imports.has_own_framework
        shared = [framework, *_SCIPY] if is_shared else ["numpy"]
        server = process.TIMING + "-".join(shared)
        process.preload(server, [sides.__name__, *shared])
        super().__init__(server)
        self.side = side

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self.call(function, *arguments)
        except WorkerError as error:
            raise Stopped(self.side, error.summary) from None
        except UsageError as error:
            raise Stopped(self.side, str(error)) from None

    def prepare(self, slot: int, case: Case) -> None:
        self.run(sides.prepare, self.side, slot, case)

    def time(self, slot: int) -> float:
        return self.run(stopwatch.fastest_call, slot, _TURN_SECONDS)


@contextlib.contextmanager
def _workers(*both: Side) -> Iterator[list[_SideWorker]]:
    with contextlib.ExitStack() as stack:
        workers = []
        for side in both:
            workers.append(worker := _SideWorker(side))
            stack.callback(worker.close)
            worker.run(sides.enter, side)
        yield workers


def warm_up(
    base: Side, head: Side, timed_inputs: Sequence[TimedInput]
) -> tuple[dict[str, Case], dict[str, Stopped], set[str]]:
    """The inputs to time by label, those that the base cannot do, and the binaries that it loads.

    Raises `Stopped` if the head cannot do one of them, or the base can do none.
    """
    cases: dict[str, Case] = {}
    left_out: dict[str, Stopped] = {}
    loaded: set[str] = set()
    for timed in timed_inputs:
        with _workers(head, base) as workers:
            try:
                cases.update([_long_enough(timed, workers)])
                loaded.update(workers[1].run(sides.loaded_binaries))
            except Stopped as stopped:
                if stopped.side is not base:
                    raise
                left_out[timed.label] = stopped
    if not cases:
        raise left_out[timed_inputs[0].label]
    return cases, left_out, loaded


def _long_enough(timed: TimedInput, workers: Sequence[_SideWorker]) -> tuple[str, Case]:
    for labelled in timed.growing():
        for worker in workers:
            worker.prepare(0, labelled[1])
        if max(worker.time(0) for worker in workers) > _LONG_ENOUGH:
            break
    return labelled


def time_both(
    title: str, base: Side, head: Side, cases: dict[str, Case], limit: float, progress: Progress
) -> list[SpeedRatio]:
    """Each round has fresh processes, since one process can be lucky in its memory for life."""
    rounds: dict[str, list[tuple[float, float]]] = {label: [] for label in cases}
    ratios: dict[str, SpeedRatio] = {}
    deadline = time.monotonic() + _MOST_SECONDS
    for number in range(1, _LOOKS[-1] + 1):
        progress("timing", number, next(look for look in _LOOKS if look >= number))
        labels = [x for x in cases if x not in ratios or ratios[x].status == "unclear"]
        if not labels or (number - 1 in _LOOKS and time.monotonic() > deadline):
            break
        step = 1 if number % 2 else -1  # Neither side always starts first.
        with _workers(*(base, head)[::step]) as workers:
            for slot, label in enumerate(labels):
                for worker in workers:
                    worker.prepare(slot, cases[label])
                rounds[label].append(_round(workers[::step], slot))
        if number in _LOOKS:
            risk = _RISK / len(_LOOKS) / len(cases)
            ratios |= {x: _ratio(title, x, rounds[x], limit, risk) for x in labels}
    return list(ratios.values())


def _round(workers: Sequence[_SideWorker], slot: int) -> tuple[float, float]:
    """The fastest call of the base and of the head. Other work on the machine only adds time."""
    base, head = workers
    best = dict.fromkeys(workers, math.inf)
    for turn in range(_TURNS):
        for worker in (base, head) if turn % 2 else (head, base):
            best[worker] = min(best[worker], worker.time(slot))
        if turn == 1 and min(best.values()) > _SLOW_CALL:
            break
    return best[base], best[head]


def _ratio(
    title: str, label: str, rounds: Sequence[tuple[float, float]], limit: float, risk: float
) -> SpeedRatio:
    ratios = [after / before for before, after in rounds]
    low, high = median_interval(ratios, risk)
    return SpeedRatio(
        kernel=title,
        workload=label,
        ratio=statistics.median(ratios),
        low=low,
        high=high,
        limit=limit,
        base_seconds=statistics.median(before for before, _ in rounds),
        head_seconds=statistics.median(after for _, after in rounds),
        rounds=len(rounds),
    )


def median_interval(values: Sequence[float], risk: float) -> tuple[float, float]:
    """From the sign test. Each end is wrong with a chance of at most `risk`."""
    from scipy.stats import quantile_test

    low, high = quantile_test(values).confidence_interval(1 - 2 * risk)
    return (0.0, math.inf) if math.isnan(low) else (float(low), float(high))
