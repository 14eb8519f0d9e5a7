"""Takes out of a call's time what other programs had of its core.

On a busy machine a short call sometimes runs undisturbed, and one that outlasts the scheduler's
time slice never does. So the fastest of many calls would still overstate the slower contender.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from opcheck.conformance.workers import pinning


def seconds_queued() -> float:
    """How long this process's threads have been ready to run, and waited. Only Linux tells."""
    nanoseconds = 0
    for statistics in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # The thread has ended.
            nanoseconds += int(statistics.read_text().split()[1])
    return nanoseconds / 1e9


def undisturbed(timed: Callable[[], float]) -> Callable[[], float]:
    """`timed` makes a call and gives its seconds. A call's own sleeping still counts."""
    if pinning.available_cores() > 1:
        return timed  # One thread's wait need not delay the others.

    def corrected() -> float:
        start, used, queued = time.perf_counter(), time.process_time(), seconds_queued()
        elapsed = timed()
        queued = seconds_queued() - queued
        used = time.process_time() - used
        # The process's own threads also queue behind each other, which `used` covers.
        return min(elapsed, max(used, time.perf_counter() - start - queued))

    return corrected
