"""A time limit on a spec's code, where it runs in the main process and no worker can be killed."""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from opcheck.conformance.model import UsageError

T = TypeVar("T")

_WAKE = signal.SIGURG  # Nothing else uses it, and by default it is ignored.
_SECONDS_BETWEEN_LOOKS = 0.25
_deadlines: dict[object, tuple[int, float]] = {}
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
            for thread, deadline in _deadlines.values():
                if time.monotonic() < deadline:
                    continue
                if thread == threading.main_thread().ident:
                    signal.pthread_kill(thread, _WAKE)  # A signal also ends a sleep or a wait.
                else:
                    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    raise_in(ctypes.c_ulong(thread), ctypes.py_object(Overdue))


@contextmanager
def time_limit(seconds: float, what: str) -> Iterator[None]:
    """Raises `UsageError` if the block outlasts the limit. Compiled code is not interrupted."""
    key, thread, deadline = object(), threading.get_ident(), time.monotonic() + seconds
    is_main = thread == threading.main_thread().ident

    def wake(*_: object) -> None:
        if any(t == thread and end <= time.monotonic() for t, end in list(_deadlines.values())):
            raise Overdue

    previous = signal.signal(_WAKE, wake) if is_main else None
    try:
        try:
            with _lock:
                _deadlines[key] = thread, deadline
                if not _watching.is_set():
                    _watching.set()
                    threading.Thread(target=_watch, daemon=True).start()
            yield
        finally:
            with _lock:
                _deadlines.pop(key, None)
    except Overdue:
        _deadlines.pop(key, None)
        if time.monotonic() < deadline:
            raise  # The limit is that of an enclosing block.
        raise UsageError(f"{what} took more than {seconds:g} s, the limit") from None
    finally:
        if is_main:
            signal.signal(_WAKE, previous or signal.SIG_DFL)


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
