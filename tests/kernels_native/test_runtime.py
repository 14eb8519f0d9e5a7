"""What all kernels share: the choice of instruction set, threads, and BLAS."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from opcheck.kernels_native import _native, get_num_threads, ormqr, set_num_threads
from opcheck.kernels_native.common import blas


def run(script, **environment):
    inherited = {k: v for k, v in os.environ.items() if k not in ("OPCHECK_ISA", "OMP_NUM_THREADS")}
    return subprocess.run(
        [sys.executable, "-c", script],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout


def identity_product(batch, order):
    other = np.ones((batch, order, order), np.complex64)  # Real ones of this size need no BLAS.
    return np.array_equal(ormqr(other, np.zeros((batch, order), other.dtype), other), other)


def blas_threads():
    return {info["num_threads"] for info in ThreadpoolController().select(user_api="blas").info()}


def test_each_instruction_set_runs_the_code_for_its_own_width(isa):
    assert _native.active_isa() == isa
    assert _native.active_vector_bytes() == {"baseline": 16, "avx2": 32, "avx512": 64}[isa]


def test_the_environment_chooses_the_instruction_set_and_the_threads():
    script = (
        "from opcheck.kernels_native import _native as n; print(n.active_isa(), n.num_threads())"
    )
    assert run(script, OPCHECK_ISA="baseline", OMP_NUM_THREADS="1,4") == "baseline 1\n"
    isa, count = run(script, OPCHECK_ISA="", OMP_NUM_THREADS="many").split()
    assert int(count) >= 1
    assert isa in _native.supported_isas()[1:] or _native.supported_isas() == ["baseline"]


def test_an_unknown_instruction_set_is_refused_by_every_call_with_the_choices():
    script = """
import numpy as np
from opcheck.kernels_native import ormqr
for _ in range(2):
    try:
        ormqr(np.eye(2), np.ones(2), np.eye(2))
    except ValueError as error:
        print(error)
"""
    message = "OPCHECK_ISA is 'sse??', which is not an instruction set; unset it, or choose from: b"
    assert run(script, OPCHECK_ISA="sseé").count(message) == 2


def test_an_instruction_set_that_the_processor_lacks_is_refused():
    if "avx512" in _native.supported_isas():
        pytest.skip("this processor runs every instruction set")
    with pytest.raises(ValueError, match="'avx512', which this processor cannot run"):
        _native.select_isa("avx512")


@pytest.mark.parametrize(
    ("count", "error"),
    [(0, ValueError), (10**30, ValueError), (2.0, TypeError), (True, TypeError), ("2", TypeError)],
)
def test_a_wrong_thread_count_is_refused_and_changes_nothing(threads, count, error):
    threads(np.int64(3))
    with pytest.raises(error, match="set_num_threads: n "):
        set_num_threads(count)
    assert get_num_threads() == 3


@pytest.mark.parametrize(
    ("ours", "theirs", "batch", "inside"), [(1, 2, 1, 1), (2, 1, 1, 2), (2, 2, 2, 1)]
)
def test_blas_has_our_thread_count_during_a_call_and_its_own_after(
    monkeypatch, threads, ours, theirs, batch, inside
):
    if not blas._libraries:
        pytest.skip("the threads of this BLAS cannot be set")
    seen, release = [], blas.release_threads
    monkeypatch.setattr(blas, "release_threads", lambda: (seen.append(blas_threads()), release()))
    threads(ours)
    with ThreadpoolController().limit(limits=theirs, user_api="blas"):
        assert identity_product(batch, 260)
        assert inside in seen[0]
        assert blas_threads() == {theirs}


@pytest.fixture
def interruptible():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_an_interrupt_during_a_kernel_is_raised_and_blas_is_restored(monkeypatch, threads):
    release = blas.release_threads

    def interrupted():
        monkeypatch.setattr(blas, "release_threads", release)
        raise KeyboardInterrupt

    monkeypatch.setattr(blas, "release_threads", interrupted)
    threads(1)
    before = blas_threads()
    with pytest.raises(KeyboardInterrupt):
        identity_product(1, 260)
    assert blas_threads() == before


def test_a_forked_child_can_use_threads_after_its_parent_has():
    script = """
import os, numpy as np
from opcheck.kernels_native import ormqr, set_num_threads
set_num_threads(2)
def works(batch, order):
    other = np.ones((batch, order, order))
    return np.array_equal(ormqr(other, np.zeros((batch, order)), other), other)
assert works(20000, 4) and works(1, 260)
if not os.fork():
    os._exit(0 if works(20000, 4) and works(1, 260) else 1)
print(os.wait()[1])
"""
    assert run(script) == "0\n"


def test_python_exits_cleanly_while_daemon_threads_are_inside_kernels():
    script = """
import threading, time, numpy as np
from opcheck.kernels_native import eigh, i0, ormqr, set_num_threads
set_num_threads(1)
small, large = np.ones((1000, 4, 4)), np.ones((700, 700))
def repeat(function, *arguments):
    while True:
        function(*arguments)
for call in (i0, small), (eigh, small), (ormqr, large, np.zeros(700), large):
    call[0](*call[1:])
    threading.Thread(target=repeat, args=call, daemon=True).start()
time.sleep(0.05)
print("done")
"""
    assert run(script) == "done\n"


# Each routine is replaced by one that computes nothing, and lingers until others have joined it.
COUNT_CALLERS = """
import ctypes, threading, time, numpy as np
from concurrent.futures import ThreadPoolExecutor
from opcheck.kernels_native import _native, eigh, ormqr, set_num_threads
from opcheck.kernels_native.common import blas
from opcheck.kernels_native.eigh.cpu import backward

inside, most, crowded = set(), [0], threading.Event()
@ctypes.CFUNCTYPE(None)
def routine():
    inside.add(threading.get_ident())
    most[0] = max(most[0], len(inside))
    if len(inside) > 64:
        crowded.set()
    crowded.wait(0.03)
    inside.remove(threading.get_ident())
new_capsule = ctypes.pythonapi.PyCapsule_New
new_capsule.restype, new_capsule.argtypes = ctypes.py_object, [ctypes.c_void_p] * 3
blas.find_routine = lambda name: new_capsule(routine, None, None)
_native.select_isa("baseline")  # There eigh turns to LAPACK at the lowest order.

for threads, callers, batch in (192, 1, 192), (4, 48, 4):
    set_num_threads(threads)
    x = np.zeros((batch, 70, 70), np.complex64)
    w, large = x[:, 0].real, np.broadcast_to(np.complex64(0), (batch, 300, 300))
    for call in (
        lambda _: eigh(large[:, :161, :161]),
        lambda _: backward(w, x, w, None, True),
        lambda _: ormqr(large[..., :16], large[:, 0, :16], large),
    ):
        most[0] = 0
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(call, range(callers)))
        print(most[0])
"""


def test_no_more_than_64_threads_are_inside_blas_however_many_call():
    """SciPy's OpenBLAS corrupts the heap beyond that."""
    counts = [int(line) for line in run(COUNT_CALLERS).split()]
    assert len(counts) == 6
    assert all(1 < count <= 64 for count in counts), counts
