"""How much memory the machine has left, and a limit on what a process takes of it."""

import ctypes
import re
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MOST_REFERENCE_BYTES = 2**31
"""For all that is being computed at one time. With the suites' store a run stays under 4 GB."""

mallopt: Callable[[int, int], int] = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)


def _kibibytes(path: str, key: str) -> int:
    found = re.search(rf"^{key}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    return 1024 * int(found[1]) if found else 0


def available_bytes() -> int:
    try:
        room = _kibibytes("/proc/meminfo", "MemAvailable")
    except OSError:
        return 0
    with suppress(OSError, ValueError):  # A container's limit, if there is one.
        most, used = (Path(f"/sys/fs/cgroup/memory.{x}").read_text() for x in ("max", "current"))
        room = min(room, int(most) - int(used))
    return room


@contextmanager
def at_most(more: int | None) -> Iterator[None]:
    """An allocation beyond so many more bytes then raises, where Linux would kill some process."""
    soft, hard = old = resource.getrlimit(resource.RLIMIT_DATA)
    if more is not None:
        limit = _kibibytes("/proc/self/status", "VmData") + more
        resource.setrlimit(resource.RLIMIT_DATA, (limit if soft < 0 else min(limit, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, old)
