"""What a toolchain sees during one call.

It is kept beside the call and not raised through it, since an exception may be caught by the
kernel's launcher, or be taken for the kernel's refusal.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from opcheck.conformance.model import Call, Notice, Outcome, Problem, Skip
from opcheck.conformance.model.races import Conflict


class Stopped(Exception):
    """Ends a call whose outcome is settled."""


@dataclass
class Observation:
    call: Call | None = None
    """None outside a judged call: at import, in a benchmark, in a reproduction script."""
    interpreter: str = ""
    obstacle: str = ""
    """Why this machine cannot judge the call."""
    fault: Problem | None = None
    """What ended the call."""
    problems: list[Problem] = field(default_factory=list)
    notices: tuple[Notice, ...] = ()
    conflicts: list[Conflict] = field(default_factory=list)
    has_gpu_code: bool = False
    is_watched: bool = False
    """Whether a fallback is looked for."""
    steps: float = 0.0

    def interpreted_by(self, interpreter: str) -> None:
        self.interpreter = interpreter
        if self.call is not None and self.call.cell.device != "cpu":
            self.give_up(f"it runs under {interpreter}, which says nothing of the GPU")

    def give_up(self, reason: str) -> NoReturn:
        self.obstacle = self.obstacle or reason
        raise Stopped(reason)

    def fail(self, problem: Problem) -> NoReturn:
        self.fault = self.fault or problem
        raise Stopped(problem.message)

    def added_to(self, outcome: Outcome) -> Outcome:
        if self.fault:
            return Outcome(problems=(self.fault,), interpreter=self.interpreter)
        if self.obstacle:
            return Outcome(skip=Skip("unavailable", self.obstacle))
        return replace(
            outcome,
            problems=(*outcome.problems, *self.problems),
            notices=(*outcome.notices, *self.notices),
            interpreter=self.interpreter,
            counts_steps=self.steps > 0,
            has_gpu_code=self.has_gpu_code,
        )


_observations = [Observation()]
ends: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""How many bytes of a storage come before its guard zone. It may be saved for a later call."""


def current() -> Observation:
    return _observations[-1]


@contextmanager
def observing(call: Call) -> Iterator[Observation]:
    _observations.append(Observation(call))
    try:
        yield current()
    finally:
        _observations.pop()
