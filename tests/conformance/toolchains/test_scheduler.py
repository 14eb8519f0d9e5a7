import threading

import numpy as np
import pytest

from opcheck.conformance.model import UsageError
from opcheck.conformance.model.deadline import time_limit
from opcheck.conformance.model.races import ProgramOrder
from opcheck.conformance.toolchains.triton.races.accesses import ATOMIC, Access
from opcheck.conformance.toolchains.triton.races.scheduler import Scheduler


class Barriers:
    """Programs in plain Python, which meet twice."""

    def __init__(self, programs, order=None, *, awaited=None, raising=None):
        self.awaited, self.raising = awaited or programs, raising
        self.counter, self.ended, self.threads, self.index = np.zeros(1, np.int32), [], set(), None
        self.scheduler = Scheduler((programs, 1, 1), order, self.body, self.switch_to)

    def switch_to(self, index):
        self.index = index[0]

    def add(self, more):
        at = self.counter.ctypes.data
        self.scheduler.before(Access(ATOMIC, "f", 1, None, at, at + 4, 4))
        self.counter += more
        return self.counter[0]

    def body(self):
        own = self.index
        self.threads.add(threading.current_thread())
        if own == self.raising:
            raise ZeroDivisionError
        for meeting in (1, 2):
            self.add(1)
            while self.add(0) < meeting * self.awaited:
                self.scheduler.turn(meeting)
            assert self.index == own
        self.ended.append(own)

    def threads_left(self):
        return {thread for thread in self.threads if thread.is_alive()} - {
            threading.current_thread()
        }


@pytest.mark.parametrize("order", [None, ProgramOrder("f"), ProgramOrder("f", (1, 0, 0), 1)])
def test_every_program_passes_two_barriers_in_any_order(order):
    (grid := Barriers(132, order)).scheduler.run()
    assert sorted(grid.ended) == list(range(132))


def test_an_exception_ends_the_programs_that_wait():
    with pytest.raises(ZeroDivisionError):
        (grid := Barriers(5, raising=3)).scheduler.run()
    assert not grid.ended
    assert not grid.threads_left()


def test_a_barrier_that_is_never_passed_is_a_hang_that_can_be_interrupted():
    with pytest.raises(UsageError, match="took more"), time_limit(0.1, "the grid"):
        (grid := Barriers(3, awaited=4)).scheduler.run()
    assert not grid.threads_left()
