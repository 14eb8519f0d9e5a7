"""SciPy's BLAS and LAPACK, lent to the C++ kernels. They import this module on first use."""

import os
import threading

from scipy.linalg import cython_blas, cython_lapack
from threadpoolctl import ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas").lib_controllers
_lock = threading.Lock()
# The thread count that each running kernel call asks for, by the thread that made the call.
_wanted: dict[int, int] = {}
_original: list[int] = []


def find_routine(name: str) -> object:
    """The capsule that holds a routine's address."""
    capsule = cython_lapack.__pyx_capi__.get(name) or cython_blas.__pyx_capi__[name]
    # A capsule's name is the C signature.
    if "int *" not in repr(capsule):
        raise RuntimeError(f"SciPy's {name} does not take 32-bit integers: {capsule!r}")
    return capsule


def hold_threads(count: int) -> None:
    """Limit BLAS to `count` threads until this thread calls `release_threads`."""
    with _lock:
        if not _original:
            _original[:] = [library.get_num_threads() for library in _libraries]
        _wanted[threading.get_ident()] = count
        _apply()


def release_threads() -> None:
    with _lock:
        _wanted.pop(threading.get_ident(), None)
        _apply()


def _apply() -> None:
    # The setting is global, so overlapping calls get the least that any asked for, and the last to
    # leave restores it.
    for library, original in zip(_libraries, _original, strict=False):
        count = min(_wanted.values(), default=original)
        if library.get_num_threads() != count:
            library.set_num_threads(count)
    if not _wanted:
        _original.clear()


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.Lock()
    _wanted.clear()
    _apply()


os.register_at_fork(after_in_child=_forget_other_threads)
