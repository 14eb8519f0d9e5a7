"""`opcheck sweep` on narrow ranges, with kernels that are wrong on purpose."""

import json
import math
import signal
import subprocess
import sys
import time

import mpmath
import numpy as np
import pytest
from click.testing import CliRunner

from opcheck.cli import main

SPECS = """
import mpmath
from opcheck.conformance import Ulps, elementwise

plain = Ulps(conditioned=False)
growth = elementwise("growth", exact=mpmath.exp, derivative=mpmath.exp, bound=plain)
half = elementwise("half", exact=lambda x: x / 2, differentiable=False, bound=plain)
root = elementwise("root", exact=mpmath.sqrt, domain=(0, mpmath.inf), bound=plain)
"""
KERNELS = """
import os, time
import numpy as np

def growth(x):
    return np.exp(x.astype(np.float64)).astype(x.dtype)

def one_wrong(x):
    y = growth(x)
    y.view(np.int32)[x == np.float32(1.2345678)] += 2
    return y

def early_overflow(x):
    return np.where(x > 709.5, np.inf, growth(x))

def worst_at_three(x):
    return x / 2 * (1 + 2.0**-30 * np.exp(-20 * abs(x - 3)))

def root(x):
    return np.sqrt(x)

def half(x):
    return x / 2

def half_of_size(x):
    return np.where(np.isnan(x), x.dtype.type(0), x / 2 + x.dtype.type(0))

def faulty(fault):
    def kernel(x):
        if (x == 1.25).any():
            fault()
        return growth(x)
    return kernel

crashes = faulty(os.abort)
raises = faulty(lambda: 1 / 0)
hangs = faulty(lambda: time.sleep(60))

def widens(x):
    return growth(x).astype(np.float64)

def declines(x):
    raise NotImplementedError("no such kernel")

def logged(x):
    with open("calls.log", "a") as log:
        print(x[0], file=log)
    if os.path.exists("slow"):
        time.sleep(0.4)
    return one_wrong(x)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs.py").write_text(SPECS)
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path


def invoke(words):
    return CliRunner().invoke(main, ["sweep", "--jobs=1", *words.split()])


def own(op, kernel, words):
    return f"{op} --spec specs.py --impl kernels.py:{kernel} {words}"


def swept(words, status):
    outcome = invoke(f"{words} --format json")
    assert outcome.exit_code == status, outcome.output
    return json.loads(outcome.stdout, parse_constant=pytest.fail)


def ranges(report):
    return [(row["low"], row["high"], row["count"]) for row in report["ranges"]]


def last_float32_below(limit):
    x = np.float32(float(limit))
    return x if mpmath.mpf(float(x)) < limit else np.nextafter(x, np.float32(0))


def test_one_value_that_is_two_ulp_off_is_found_among_eight_million():
    report = swept(own("growth", "one_wrong", "--dtype float32 --range 1:2 --bounds tight"), 1)
    x = float(np.float32(1.2345678))
    assert (report["checked"], report["failed"], ranges(report)) == (2**23 + 1, 1, [(x, x, 1)])
    assert report["worst"]["x"] == x
    error = abs(report["worst"]["got"] - math.exp(x)) * 2**22
    assert report["max_ulp"] == pytest.approx(error, abs=1e-6)
    assert [row["count"] for row in report["histogram"][:2]] == [2**23, 0]
    assert max(report["profile"], key=lambda point: point[1])[0] == x


def test_the_range_in_which_torch_overflows_early_is_found_exactly():
    pytest.importorskip("torch")
    report = swept("i0 --backend torch --dtype float32 --range 88:93", 1)
    with mpmath.workprec(100):
        overflow = mpmath.mpf(2) ** 128 - 2**103
        # torch multiplies by exp(x), which overflows before i0(x) does.
        low = np.nextafter(last_float32_below(mpmath.log(overflow)), np.float32(99))
        high = last_float32_below(
            mpmath.findroot(lambda x: mpmath.besseli(0, x) / overflow - 1, 92)
        )
    count = int(high.view(np.int32) - low.view(np.int32)) + 1
    assert ranges(report) == [(float(low), float(high), count)]
    assert (report["failed"], report["max_ulp"]) == (count, "inf")


@pytest.mark.parametrize(
    "words",
    [
        "i0 --range 91.5:92.5",
        "i1 --range -1e-42:1e-42",
        "i0e --range 126:128",
        "i1e --range 3.4e38:",
        "i1e --range 1.54:1.55 --check grad",
        "i0e --range 1:1.01 --check grad --mode static",
    ],
)
def test_the_native_kernels_pass_where_their_method_changes(words):
    if "grad" in words:
        pytest.importorskip("torch")
    report = swept(f"{words} --dtype float32", 0)
    assert report["checked"] > 1000
    assert 0 < report["max_ulp"] <= 1


def test_a_16_bit_sweep_takes_in_negative_zero_and_every_nan():
    report = swept(own("half", "half_of_size", "--dtype bfloat16 --bounds tight"), 1)
    assert (report["checked"], report["method"]) == (65536, "exhaustive")
    # Adding 0 takes the sign off -0, which is also half of the least subnormal.
    assert ranges(report) == [(-(2.0**-133), -0.0, 2), ("nan", "nan", 254)]


def test_subnormals_that_a_backend_lacks_are_neither_passed_nor_failed():
    pytest.importorskip("jax")
    report = swept("i1 --backend jax --dtype float32 --range 1e-38:3e-38", 0)
    first, last = np.array([1e-38, 3e-38], np.float32).view(np.int32)
    # i1(x) is x / 2, which is normal from 2^-125 on.
    assert report["unsupported"] == pytest.approx(2**24 - first, abs=1)
    assert report["checked"] == pytest.approx(last - 2**24, abs=1)
    assert invoke("i1 --backend jax --dtype float32 --range 1e-44:1e-43").exit_code == 2


def test_a_search_finds_the_exact_ends_of_a_narrow_range_within_its_budget():
    report = swept(
        own("growth", "early_overflow", "--dtype float64 --range 1:1e9 --budget 3000"), 1
    )
    with mpmath.workprec(100):
        last = float(mpmath.log(mpmath.mpf(2) ** 1024))
        assert mpmath.exp(last) < 2**1024 < mpmath.exp(math.nextafter(last, 999))
    assert [row[:2] for row in ranges(report)] == [(math.nextafter(709.5, 999), last)]
    assert report["method"] == "search"
    assert "search" in report["notes"][0]
    assert report["checked"] <= 3000


def test_a_search_climbs_to_the_largest_error_and_repeats_for_a_seed():
    words = own("half", "worst_at_three", "--dtype float64 --range 1:8 --budget 600")
    report = swept(words, 1)
    # 600 inputs at random would miss this peak by a tenth.
    assert report["max_ulp"] == pytest.approx(1.5 * 2**22, rel=1e-3)
    assert report == swept(words, 1) != swept(f"{words} --seed 1", 1)


def test_a_float64_range_within_the_budget_is_swept_whole():
    report = swept(own("root", "root", "--dtype float64 --range -1e-322:1e-322"), 0)
    assert (report["method"], report["checked"]) == ("exhaustive", 42)


@pytest.mark.parametrize(
    ("kernel", "words", "message"),
    [
        ("crashes", "--range 1.2:1.3", "died of SIGABRT"),
        ("raises", "--range 1.2:1.3", "ZeroDivisionError"),
        ("hangs", "--range 1.25:1.2500002 --timeout 0.5", "hung"),
    ],
)
def test_a_fault_stops_the_sweep_and_is_traced_to_its_input(kernel, words, message):
    report = swept(own("growth", kernel, f"--dtype float32 {words}"), 1)
    assert message in report["stopped"]
    assert report["stopped"].endswith("on x = 1.25")
    assert (report["failed"], ranges(report)) == (1, [(1.25, 1.25, 1)])


def test_a_result_of_the_wrong_dtype_fails():
    outcome = invoke(own("growth", "widens", "--dtype float16 --range 1:1.002"))
    assert outcome.exit_code == 1
    assert "has dtype float64, expected float16" in " ".join(outcome.stdout.split())


def test_a_killed_sweep_resumes_with_the_same_result(files):
    words = own("growth", "logged", "--dtype float32 --range 1.2:1.4 --bounds tight")
    log, state = files / "calls.log", files / "state.json"
    whole, calls = swept(words, 1), len(log.read_text().split())

    (files / "slow").touch()
    command = [sys.executable, "-m", "opcheck.cli", "sweep", "--jobs=1", *words.split()]
    with subprocess.Popen([*command, "--checkpoint", state]) as process:
        while not state.exists() or json.loads(json.loads(state.read_text())["state"])[0] == 0:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    (files / "slow").unlink()
    log.unlink()
    assert swept(f"{words} --checkpoint state.json", 1) == whole
    assert 0 < len(log.read_text().split()) < calls
    assert swept(f"{words} --checkpoint state.json", 1) == whole


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (None, "kernels.py:half", "kernels.py:root", "its function is half, and here it is root"),
        (None, "1:1.01", "1:2", "its range is 1.0:1.01"),
        (None, "float16", "bfloat16", "its dtype is float16"),
        ("kernels.py", "return x / 2\n", "return x * 0.5\n", "its code is"),
        ("specs.py", "x / 2", "x / 3", "its spec is"),
        ("state.json", '"method": "', '"method": "99', "its method is 99"),
        ("state.json", '"version": 1', '"version": 2', "has format version 2"),
        ("state.json", 'failed\\": 0', 'failed\\": 1', "is damaged"),
        ("state.json", "{", "[", "is damaged"),
    ],
)
def test_a_checkpoint_of_anything_else_is_refused_and_kept(files, file, old, new, message):
    words = own("half", "half", "--dtype float16 --range 1:1.01 --checkpoint state.json")
    swept(words, 0)
    if file:
        (files / file).write_text((files / file).read_text().replace(old, new))
    before = (files / "state.json").read_bytes()
    outcome = invoke(words if file else words.replace(old, new))
    assert outcome.exit_code == 2
    assert message in outcome.stderr
    assert (files / "state.json").read_bytes() == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ormqr --dtype float32", "only elementwise operators of one array"),
        ("i0", "Missing option '--dtype'"),
        ("i0 --dtype flaot32", "Did you mean 'float32'?"),
        ("i0 --dtype float16 --dtype float32", "takes one --dtype"),
        ("i0 --dtype float32 --check invalid", "forward or grad"),
        ("i0 --dtype float32 --budget 10", "a budget is for float64"),
        ("i0 --dtype float64 --budget 10", "does not reach both ends of every binade"),
        ("i0 --dtype float32 --backend scipy --check grad", "NumPy has no gradients"),
        ("i0 --dtype float32 --checkpoint a --output a", "the same file"),
        ("i0 --dtype float32 --output specs.py/report", "cannot write specs.py/report"),
        (own("half", "half", "--dtype float32 --check grad"), "half has no gradient"),
        (own("half", "hlaf", "--dtype float32"), "Did you mean 'half'?"),
        (own("half", "declines", "--dtype float32"), "no such kernel"),
    ],
)
def test_what_cannot_be_swept_is_refused_with_the_reason(words, message):
    outcome = invoke(words)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr
