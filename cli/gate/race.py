"""Times the base and the head of one kernel, in turns."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from opcheck.cli.gate import stopwatch
from opcheck.cli.gate.interval import median_interval
from opcheck.cli.gate.stopwatch import Side
from opcheck.cli.gate.workloads import Trial
from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.errors import UsageError
from opcheck.conformance.runner import Progress
from opcheck.conformance.spec import Case
from opcheck.conformance.workers import process
from opcheck.reports.gate import SpeedRatio

T = TypeVar("T")

_LOOKS = (12, 24, 48)  # After so many rounds, a workload whose verdict is clear stops.
_RISK = 0.025  # Of a false alarm for one kernel, over all its workloads and looks.
_TURNS = 6
_SLOW_CALL = 0.02  # One that takes longer gets two turns only.
_TURN_SECONDS = 0.003
_LONG_ENOUGH = 0.0005  # A longer call is interrupted more often, and tells no more.
_TIMEOUT = 300.0
_PATIENCE = 60.0  # Seconds of racing, after which an unclear verdict gets no further look.
_SCIPY = ("scipy.linalg", "scipy.sparse", "scipy.special")


class Stopped(Exception):
    """One side raised, crashed or hung."""

    def __init__(self, side: Side, why: str) -> None:
        super().__init__(why)
        self.is_base = side.base is not None


class _Racer:
    def __init__(self, side: Side) -> None:
        self.side = side
        # A server spares each round the slow imports, but must not hold the code under test.
        framework = BACKENDS[side.backend].framework
        shared = [framework, *_SCIPY] if side.impl or side.backend == "native" else ["numpy"]
        server = f"speed-{'-'.join(shared)}"
        process.preload(server, [stopwatch.__name__, *shared])
        self.worker = process.Worker(server)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self.worker.call(function, *arguments, timeout=_TIMEOUT)
        except process.WorkerRaised as error:
            raise Stopped(self.side, str(error).strip().splitlines()[-1]) from None
        except process.WorkerDied as death:
            raise Stopped(self.side, f"its process died of {death}") from None
        except (process.WorkerHung, UsageError) as error:
            raise Stopped(self.side, str(error)) from None

    def prepare(self, slot: int, case: Case) -> None:
        self.call(stopwatch.prepare, self.side, slot, case)

    def time(self, slot: int) -> float:
        return self.call(stopwatch.fastest_call, slot, _TURN_SECONDS)


@contextlib.contextmanager
def _racers(*sides: Side) -> Iterator[list[_Racer]]:
    with contextlib.ExitStack() as stack:
        racers = []
        for side in sides:
            racers.append(racer := _Racer(side))
            stack.callback(racer.worker.close)
            racer.call(stopwatch.enter, side)
        yield racers


def warm_up(
    base: Side, head: Side, trials: Sequence[Trial]
) -> tuple[dict[str, Case], dict[str, Stopped], set[str]]:
    """The inputs to time by label, those that the base cannot do, and the binaries that it loads.

    Raises `Stopped` if the head cannot do one of them, or the base can do none.
    """
    cases: dict[str, Case] = {}
    left_out: dict[str, Stopped] = {}
    loaded: set[str] = set()
    for trial in trials:
        with _racers(head, base) as racers:
            try:
                cases.update([_long_enough(trial, racers)])
                loaded.update(racers[1].call(stopwatch.loaded_binaries))
            except Stopped as stopped:
                if not stopped.is_base:
                    raise
                left_out[trial.label] = stopped
    if not cases:
        raise left_out[trials[0].label]
    return cases, left_out, loaded


def _long_enough(trial: Trial, racers: Sequence[_Racer]) -> tuple[str, Case]:
    for labelled in trial.growing():
        for racer in racers:
            racer.prepare(0, labelled[1])
        if max(racer.time(0) for racer in racers) > _LONG_ENOUGH:
            break
    return labelled


def race(
    title: str, base: Side, head: Side, cases: dict[str, Case], limit: float, progress: Progress
) -> list[SpeedRatio]:
    """Each round has fresh processes, since one process can be lucky in its memory for life."""
    rounds: dict[str, list[tuple[float, float]]] = {label: [] for label in cases}
    ratios: dict[str, SpeedRatio] = {}
    deadline = time.monotonic() + _PATIENCE
    for number in range(1, _LOOKS[-1] + 1):
        progress("timing", number, next(look for look in _LOOKS if look >= number))
        labels = [x for x in cases if x not in ratios or ratios[x].status == "unclear"]
        if not labels or (number - 1 in _LOOKS and time.monotonic() > deadline):
            break
        step = 1 if number % 2 else -1  # Neither side always starts first.
        with _racers(*(base, head)[::step]) as racers:
            for slot, label in enumerate(labels):
                for racer in racers:
                    racer.prepare(slot, cases[label])
                rounds[label].append(_round(racers[::step], slot))
        if number in _LOOKS:
            risk = _RISK / len(_LOOKS) / len(cases)
            ratios |= {x: _ratio(title, x, rounds[x], limit, risk) for x in labels}
    return list(ratios.values())


def _round(racers: Sequence[_Racer], slot: int) -> tuple[float, float]:
    """The fastest call of the base and of the head. Other work on the machine only adds time."""
    base, head = racers
    best = dict.fromkeys(racers, math.inf)
    for turn in range(_TURNS):
        for racer in (base, head) if turn % 2 else (head, base):
            best[racer] = min(best[racer], racer.time(slot))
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
