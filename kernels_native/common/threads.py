"""How many threads the kernels use."""

import operator
import os

from opcheck.kernels_native import _native

__all__ = ["get_num_threads", "set_num_threads"]

# Far more than any processor has; a larger number is a mistake.
_MAX_THREADS = 4096


def set_num_threads(n: int) -> None:
    """Use at most `n` threads in each kernel call, those of BLAS and LAPACK included."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"set_num_threads: n is a {type(n).__name__}; expected an integer")
    count = operator.index(n)
    if not 1 <= count <= _MAX_THREADS:
        raise ValueError(f"set_num_threads: n is {count}; expected 1 to {_MAX_THREADS}")
    _native.set_num_threads(count)


def get_num_threads() -> int:
    """The most threads that a kernel call uses."""
    return _native.num_threads()


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min(cores or 1, _MAX_THREADS)
    # OpenMP allows a list, with one number for each level of nesting.
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(wanted), cores) if wanted.isdecimal() and int(wanted) > 0 else cores


set_num_threads(_default_threads())
