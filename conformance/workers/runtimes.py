"""Gives a fork what a server's workers get from their environment, which it cannot read anew."""

import ctypes
import re
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from opcheck.conformance.workers import binaries
from opcheck.conformance.workers.pinning import available_cores

_OMP_PAUSE_SOFT, _FORKED = 1, 0x40  # In omp.h; and Linux's PF_FORKNOEXEC.
_MOST_CORES = 32  # With more, the workers' threads have cores of their own.


def gnu_openmp() -> list[Any]:
    return [ctypes.CDLL(path) for path in binaries.mapped() if "/libgomp" in path]


def stop_spinning(libraries: Sequence[Any], until: threading.Event) -> None:
    """As OMP_WAIT_POLICY=PASSIVE, without which a run takes three times as long on two cores.

    GNU OpenMP lets idle threads sleep at once while it has more threads than there are cores.
    """

    def hold_idle_threads() -> None:
        for library in libraries:
            library.GOMP_parallel(ctypes.CDLL(None).getpid, None, available_cores() + 1, 0)
        until.wait()

    if libraries and available_cores() <= _MOST_CORES:
        threading.Thread(target=hold_idle_threads, daemon=True).start()


def ended_threads(libraries: Sequence[Any]) -> bool:
    """A fork would wait for ever for GNU OpenMP's. This process starts new ones when it needs them.

    If it is a fork itself, they may be missing already, and ending them would hang too.
    """
    with suppress(OSError, AttributeError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        for library in () if int(flags) & _FORKED else libraries:
            library.omp_pause_resource_all(_OMP_PAUSE_SOFT)
        return not int(flags) & _FORKED
    return False


def turn_off_thread_cache() -> None:
    """What GLIBC_TUNABLES does for a new process. glibc has no call for it.

    Its number of bins, their largest size and their capacity lie side by side in its data. Where
    they do not, small blocks that a kernel frees and takes again are not poisoned.
    """
    libc, wanted = ctypes.CDLL(None), struct.pack("NNN", 64, 1032, 7)
    maps = Path("/proc/self/maps").read_text(errors="replace")
    for start, end in re.findall(r"^(\w+)-(\w+) rw-p .*/libc\.so\.6$", maps, re.MULTILINE):
        data = ctypes.string_at(int(start, 16), int(end, 16) - int(start, 16))
        if data.count(wanted) == 1:
            ctypes.c_size_t.from_address(int(start, 16) + data.index(wanted) + 16).value = 0
            for size in [*range(24, 1033, 16)] * 7:  # What it holds already is never given back.
                libc.malloc(size)
