"""Runs the programs of a grid, one at a time.

Each runs to its end in the caller's thread, unless it waits for another or is held up. Those that
start meanwhile get threads, which serve only to keep their stacks.
"""

import contextvars
import ctypes
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from opcheck.conformance.model.races import ProgramOrder
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton.races.accesses import ATOMIC, Access

Index = tuple[int, int, int]
_Touch = tuple[int, int, bool]  # A range of addresses, and whether an atomic touched it.

_MOST_RESIDENT = 1024  # As on a GPU, a barrier among more programs is never passed.
_MANY_WAITING = 32  # Then the order gives way, since they may all wait for one early program.
_TURNS_WITH_AN_ATOMIC, _TURNS_WITH_LOADS = 1, 16
_PAGE = 4096


class _Abandoned(BaseException):
    """Ends the thread of a program whose launch is over."""


@dataclass
class _Loop:
    start: int = 0
    turns: set[tuple[_Touch, ...]] = field(default_factory=set)
    repeats: int = 0


@dataclass(eq=False)
class _Program:
    number: int
    index: Index
    touches: list[_Touch] = field(default_factory=list)
    loops: dict[int, _Loop] = field(default_factory=dict)
    watched: dict[int, bytes] = field(default_factory=dict)
    """By address: what it saw when it began to wait."""
    visits: int = 0
    go: threading.Semaphore | None = None
    """Lets its thread go on, if it has one."""

    def has_news(self) -> bool:
        return any(ctypes.string_at(at, len(old)) != old for at, old in self.watched.items())


def index_of(number: int, grid: Index) -> Index:
    rest, z = divmod(number, grid[2])
    return *divmod(rest, grid[1]), z


class Scheduler:
    def __init__(
        self,
        grid: Index,
        order: ProgramOrder | None,
        body: Callable[[], None],
        switch_to: Callable[[Index], None],
    ) -> None:
        self._grid, self._order, self._body, self._switch_to = grid, order, body, switch_to
        self._unstarted = range(math.prod(grid))
        self._waiting: list[_Program] = []
        self._held: _Program | None = None
        self._threads: dict[_Program, threading.Thread] = {}
        self._back = threading.Semaphore(0)
        self._error: BaseException | None = None
        self._has_one_ended = self._is_over = False
        self._current = _Program(0, (0, 0, 0))

    def run(self) -> None:
        try:
            self._run_until(None)
        finally:
            self._is_over = True
            for program, thread in self._threads.items():
                assert program.go is not None
                program.go.release()
                thread.join()

    def before(self, access: Access) -> None:
        """The running program is about to make it."""
        program, order = self._running(), self._order
        access.program = program.number
        program.touches.append((access.low, access.end, access.kind == ATOMIC))
        if order and order.held == program.index and order.line == access.line:
            program.visits += 1
            if program.visits == order.visit + 1:
                self._held = program
                self._pause(program)

    def turn(self, key: int) -> None:
        """A `while` loop goes round. One that keeps touching the same memory is waiting."""
        program = self._running()
        loop = program.loops.setdefault(key, _Loop())
        touches, loop.start = tuple(program.touches[loop.start :]), len(program.touches)
        loop.repeats = loop.repeats + 1 if touches and touches in loop.turns else 0
        loop.turns.add(touches)
        has_atomic = any(is_atomic for *_, is_atomic in touches)
        if loop.repeats >= (_TURNS_WITH_AN_ATOMIC if has_atomic else _TURNS_WITH_LOADS):
            # Between two addresses that are further apart there may be no memory.
            sizes = {low: end - low if end - low <= _PAGE else 1 for low, end, _ in touches}
            program.watched = {low: ctypes.string_at(low, size) for low, size in sizes.items()}
            loop.repeats = 0
            self._waiting.append(program)
            self._pause(program)

    def _running(self) -> _Program:
        if self._is_over:
            raise _Abandoned
        return self._current

    def _next(self) -> _Program | None:
        may_start = bool(self._unstarted) and len(self._waiting) < _MOST_RESIDENT
        # Each arrival at a barrier is news to all that wait there, so they are not asked each time.
        if self._has_one_ended or not may_start:
            if woken := next((one for one in self._waiting if one.has_news()), None):
                self._waiting.remove(woken)
                return woken
            self._has_one_ended = False
        are_many = len(self._waiting) >= _MANY_WAITING
        if self._held and (are_many or not may_start):
            program, self._held = self._held, None
            return program
        if not may_start:
            return self._waiting.pop(0) if self._waiting else None
        if self._order and self._order.held is None and not are_many:
            number, self._unstarted = self._unstarted[-1], self._unstarted[:-1]
        else:
            number, self._unstarted = self._unstarted[0], self._unstarted[1:]
        return _Program(number, index_of(number, self._grid))

    def _run_until(self, paused: _Program | None) -> None:
        """`paused` is the program on the caller's stack."""
        while program := self._next():
            self._current = program
            self._switch_to(program.index)
            if program is paused:
                return
            if paused is None and program.go is None:
                self._body()
                self._has_one_ended = True
            else:
                self._lend_to(program)

    def _lend_to(self, program: _Program) -> None:
        if program.go is None:
            arguments = (self._in_thread, program)  # NumPy keeps its error handling in the context.
            thread = threading.Thread(
                target=contextvars.copy_context().run, args=arguments, daemon=True
            )
            program.go = threading.Semaphore(0)
            try:
                thread.start()
            except RuntimeError:
                observation.current().give_up("there are no threads for its programs that wait")
            self._threads[program] = thread
        program.go.release()
        self._back.acquire()
        if self._error:
            raise self._error
        if program not in self._waiting and program is not self._held:
            self._threads.pop(program).join()

    def _in_thread(self, program: _Program) -> None:
        try:
            self._await_turn(program)
            self._body()
        except BaseException as error:
            self._error = error
        self._has_one_ended = True
        self._back.release()

    def _await_turn(self, program: _Program) -> None:
        assert program.go is not None
        program.go.acquire()
        self._running()

    def _pause(self, program: _Program) -> None:
        if program.go is None:
            self._run_until(program)
        else:
            self._back.release()
            self._await_turn(program)
