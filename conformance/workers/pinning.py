"""Confines a fresh worker to its cores. Libraries size their thread pools as they are imported, so
this module imports none."""

import os
from collections.abc import Sequence

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "FLAGS_paddle_num_threads",
)
CAN_PIN = hasattr(os, "sched_setaffinity")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))


def pin(cores: Sequence[int]) -> None:
    if CAN_PIN:
        os.sched_setaffinity(0, cores)  # JAX has no setting for threads: it counts these.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(len(cores))))
    # Conformance workers put idle threads to sleep at once; at their best, libraries let them spin.
    os.environ.pop("OMP_WAIT_POLICY", None)
    # The caller waits for each result, so handing the work to another thread only costs time.
    os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"


def available_cores() -> int:
    return len(usable_cores())
