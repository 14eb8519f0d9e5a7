"""A time limit on code that runs in this process, where no worker can be killed."""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from opcheck.conformance.model.errors import UsageError

T = TypeVar("T")

_WAKE = signal.SIGURG  # Nothing else uses it, and by default it is ignored.
_SECONDS_BETWEEN_LOOKS = 0.25


@dataclass(eq=False)
class _Deadline:
    thread: int
    end: float
    spare: float
    is_excused: Callable[[], bool]


_deadlines: set[_Deadline] = set()
_lock = threading.Lock()
_watching = threading.Event()


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _deadlines.clear()
    _watching.clear()


os.register_at_fork(after_in_child=_forget)


class Overdue(BaseException):
    """No `Exception`, which the overdue code might catch."""


def _watch() -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        with _lock:
            if not _deadlines:
                _watching.clear()
                return
            for one in _deadlines:
                if one.spare > 0 and one.is_excused():
                    one.spare -= _SECONDS_BETWEEN_LOOKS
                    one.end = max(one.end, time.monotonic()) + _SECONDS_BETWEEN_LOOKS
                elif time.monotonic() < one.end:
                    continue
                elif one.thread == threading.main_thread().ident:
                    signal.pthread_kill(one.thread, _WAKE)  # A signal also ends a sleep or a wait.
                else:
                    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    raise_in(ctypes.c_ulong(one.thread), ctypes.py_object(Overdue))


@contextmanager
def deadline(
    seconds: float, error: Exception, spare: float = 0.0, is_excused: Callable[[], bool] = bool
) -> Iterator[None]:
    """Raises `error` if the block outlasts the limit. Compiled code is not interrupted.

    Up to `spare` seconds do not count, while `is_excused` holds.
    """
    own = _Deadline(threading.get_ident(), time.monotonic() + seconds, spare, is_excused)
    is_main = own.thread == threading.main_thread().ident

    def wake(*_: object) -> None:
        if any(d.thread == own.thread and d.end <= time.monotonic() for d in list(_deadlines)):
            raise Overdue

    previous = signal.signal(_WAKE, wake) if is_main else None
    try:
        try:
            with _lock:
                _deadlines.add(own)
                if not _watching.is_set():
                    _watching.set()
                    threading.Thread(target=_watch, daemon=True).start()
            yield
        finally:
            with _lock:
                _deadlines.discard(own)
    except Overdue:
        _deadlines.discard(own)
        if time.monotonic() < own.end:
            raise  # The limit is that of an enclosing block.
        raise error from None
    finally:
        if is_main:
            signal.signal(_WAKE, previous or signal.SIG_DFL)


def time_limit(seconds: float, what: str) -> AbstractContextManager[None]:
    return deadline(seconds, UsageError(f"{what} took more than {seconds:g} s, the limit"))


def each_within(seconds: float, what: str, items: Iterable[T]) -> Iterator[T]:
    """The items, with a time limit on making each."""
    iterator = iter(items)
    while True:
        with time_limit(seconds, what):
            try:
                item = next(iterator)
            except StopIteration:
                return
        yield item
