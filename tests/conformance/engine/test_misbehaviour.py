"""Whatever a kernel does, it gets a verdict, and the other cases still run."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from opcheck.conformance import UsageError, check, runner
from opcheck.conformance.engine import subject_worker
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.variations.variation import PLAIN
from opcheck.conformance.model import Call, Case, Cell
from opcheck.conformance.workers.implementation import Impl

pytestmark = pytest.mark.usefixtures("no_torch")


def run(spec, on_length_three, **options):
    def kernel(x, *, negate=False):
        if x.ndim != 1:
            raise ValueError("x must be a vector")
        return on_length_three(x) if len(x) == 3 else x * (-2 if negate else 2)

    return check(spec, kernel, dtypes=["float32"], devices=["cpu"], jobs=1, **options)


def own_passes(report):
    return sum(r.status == "pass" and not r.variation for r in report.results)


def hang(x):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(600)


def abort_with_a_message(x):
    os.write(2, b"double free or corruption\n")
    os.abort()


@pytest.mark.parametrize(
    ("deed", "symptom", "detail"),
    [
        (lambda x: ctypes.string_at(0), "crashes with SIGSEGV", "again in a fresh worker"),
        (abort_with_a_message, "crashes with SIGABRT", "double free"),
        (lambda x: os._exit(0), "crashes with exit status 0", "exit status 0"),
        (lambda x: sys.exit(0), "ends the process", "SystemExit"),
        (hang, "hangs", "no answer within 2 s"),
        (lambda x: None, "the output is None, not a NumPy array", "None"),
        (lambda x: list(2 * x), "the output is of type list, not a NumPy array", "list"),
        (lambda x: 2 * x[None], "wrong shape of the output", "(1, 3), expected (3,)"),
        (lambda x: 2 * x.astype(float), "wrong dtype of the output", "float64"),
        (lambda x: x * np.nan, "NaN output", "got nan"),
        (lambda x: 1 // 0, "raises ZeroDivisionError: integer division or modulo by zero", ""),
    ],
)
def test_one_case_fails_and_the_rest_pass(double, deed, symptom, detail):
    report = run(double, deed, timeout=2 if deed is hang else None)
    (failure,) = report.failures
    assert failure.id == "double/scipy/float32/cpu/eager/forward/lengths/2"
    assert [problem.symptom for problem in failure.problems] == [symptom]
    assert detail in failure.message
    assert own_passes(report) == 5


def test_a_crash_on_every_case_is_repeated_only_on_the_first_few():
    options = {"dtypes": "float32", "checks": "forward", "level": "quick", "jobs": 1}
    report = check("erf", lambda x: os.abort(), **options)
    assert not any(result.status == "pass" for result in report.results)
    repeated = ["again in a fresh worker" in result.message for result in report.failures]
    assert repeated[:5] == [True, True, True, True, False]
    assert {cause.symptom for cause in report.causes} == {"crashes with SIGABRT"}


def test_a_crash_that_a_fresh_worker_survives_still_fails_and_names_earlier_cases(double):
    calls = []

    def kernel(x, *, negate=False):
        calls.append(x)
        if len(calls) == 5:
            os.abort()
        return x * (-2 if negate else 2)

    failure = check(double, kernel, dtypes="float32", checks="forward", jobs=1).failures[0]
    assert "intermittent" in failure.message
    assert "forward/lengths/3" in failure.message


def test_a_changed_input_does_not_hide_a_wrong_value(double):
    def in_place(x):
        x *= 3
        return x

    symptoms = {cause.symptom for cause in run(double, in_place).causes}
    assert symptoms == {"changes its input x", "wrong output"}


def test_not_implemented_is_unsupported_and_no_pass(double):
    def refuse(x):
        raise NotImplementedError("no length 3")

    (result,) = [r for r in run(double, refuse).results if "no length 3" in r.message]
    assert result.status == "unsupported"


def test_a_run_in_which_nothing_ran_is_an_error(double):
    def refuse(x, **_):
        raise NotImplementedError("later")

    with pytest.raises(UsageError, match=r"nothing was checked.*later"):
        check(double, refuse, jobs=1)


def test_what_a_kernel_prints_reaches_no_stream(double, capfd):
    def noisy(x):
        print("noise", flush=True)
        os.write(2, b"noise")
        return 2 * x

    assert run(double, noisy).ok
    assert capfd.readouterr() == ("", "")


def test_a_kernel_cannot_reach_the_reference(double):
    def reference(case):
        assert mpmath.mp.prec == 53
        return double.reference(case)

    def meddle(x):
        mpmath.mp.prec = 2
        return 2 * x

    assert run(replace(double, reference=reference), meddle).ok


def test_a_process_that_a_kernel_starts_ends_with_the_run(double, tmp_path):
    def spawn(x):
        (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        return 2 * x

    run(double, spawn)
    state = ["ps", "-o", "stat=", "-p", (tmp_path / "pid").read_text()]
    for _ in range(100):
        if subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"):
            return
        time.sleep(0.05)
    pytest.fail("the kernel's child is still running")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": lambda case: 1 / 0}, "failed to judge a forward check: ZeroDivisionError"),
        ({"reference": lambda case: lambda got: []}, "measured nothing"),
        ({"outputs": lambda case: case.nothing}, "failed to describe its outputs"),
        ({"arguments": ("x", "y")}, "failed to draw its float32 family 'lengths'"),
        ({"dtypes": ("float23",)}, "Did you mean 'float32'"),
    ],
)
def test_a_faulty_spec_is_blamed_and_not_the_kernel(double, change, message):
    with pytest.raises(UsageError, match=message):
        run(replace(double, **change), lambda x: 2 * x)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's mappings")
def test_a_worker_is_replaced_before_it_runs_out_of_mappings(double, monkeypatch):
    monkeypatch.setattr(subject_worker, "_SECONDS_BETWEEN_LOOKS", 0)
    kept = []

    def compiling(x, *, negate=False):
        kept.extend(mmap.mmap(-1, 1) for _ in range(3000))
        assert len(kept) < 10_000
        return x * (-2 if negate else 2)

    report = check(double, compiling, dtypes="float32", checks="forward", jobs=1)
    assert own_passes(report) == 5


def test_hangs_shorten_the_time_limit_of_their_own_operator_alone():
    timeouts = subject_worker.TimeoutPolicy(None, hangs=Counter(digamma=2))
    cell = Cell("cpu", "eager", "forward")
    call = Call(op="digamma", roles=(), backend="scipy", cell=cell, dtype="float32", case=Case(()))
    calls = [call, replace(call, op="matmul")]
    assert [timeouts.limit(call, PLAIN) for call in calls] == [2, subject_worker.DEFAULT_TIMEOUT]


def test_last_words_are_those_of_the_call_that_crashed(double):
    def kernel(x, *, negate=False):
        os.write(2, b"chatter " * 100 if len(x) != 3 else b"last words\n")
        return x * (-2 if negate else 2) if len(x) != 3 else os.abort()

    (failure,) = check(double, kernel, dtypes="float32", checks="forward", jobs=1).failures
    assert "SIGABRT (last words)" in failure.message


def test_a_message_cannot_break_the_script(double, tmp_path):
    (tmp_path / "kernel.py").write_text("def f(x, **_):\n    raise ValueError('a\\0b\\rc')\n")
    report = check(double, f"{tmp_path}/kernel.py:f", dtypes="float32", checks="forward", jobs=1)
    (cause,) = report.causes
    with pytest.raises(ValueError, match="a\0b"):
        exec(cause.witness.script, {})


def test_an_operator_is_not_blamed_for_the_damage_of_one_that_crashed(double):
    damaged = []

    def kernel(x, *, negate=False):
        if len(x) == 3 or (negate and damaged):
            os.abort()
        if len(x) == 4:
            damaged.append(x)
        return x * (-2 if negate else 2)

    guilty = replace(double, name="guilty", families=double.families[:1])
    innocent = replace(double, name="innocent", families=double.families[1:])
    options = {"dtypes": ["float32"], "checks": ["forward"], "jobs": 1}
    report = runner.run(Request(specs=[guilty, innocent], impl=Impl.of(kernel), **options))
    assert {failure.op for failure in report.failures} == {"guilty"}
    assert {r.status for r in report.results if r.op == "innocent" and r.ran} == {"pass"}
