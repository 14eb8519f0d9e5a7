import importlib
import math
import os
from dataclasses import replace

import numpy as np
import pytest

from opcheck.conformance import backends
from opcheck.conformance.model import UsageError
from opcheck.conformance.registry import load_specs
from opcheck.conformance.timing import runner
from opcheck.conformance.timing.benchmark import Contender
from opcheck.conformance.workers import pinning

PEERS = """
import os, time

def slow_and_wrong(function, reflectors, tau, other):
    return lambda: time.sleep(0.02) or other

def not_a_number(function, reflectors, tau, other):
    return lambda: other * float("nan")

def crashes(function, *arrays):
    return os.abort

def declines(function, *arrays):
    raise NotImplementedError("too square")

def tells_its_threads(function, *arrays):
    from opcheck.kernels_native import get_num_threads
    raise NotImplementedError(f"{len(os.sched_getaffinity(0))} {get_num_threads()}")

def tells_its_variables(function, *arrays):
    raise NotImplementedError(" ".join(k for k in os.environ if k.startswith(("GLIBC", "ONEDNN"))))
"""


@pytest.fixture
def peers(tmp_path, monkeypatch):
    (tmp_path / "bench_peers.py").write_text(PEERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(runner, "ROUNDS", 1)
    return importlib.import_module("bench_peers")


def race(*contenders, threads=(1,)):
    benchmark = replace(runner.load_benchmarks()["ormqr"], contenders=contenders)
    return runner.bench([benchmark], dtypes=["float32"], sizes=[16], threads=threads)


def test_each_contender_gets_its_own_time_error_and_status(peers, monkeypatch):
    monkeypatch.setattr(backends, "is_installed", lambda module: module != "jax")
    result = race(
        Contender("native"),
        Contender("scipy", peers.crashes, label="crashes"),
        Contender("scipy", peers.slow_and_wrong, label="wrong", most_items=2),
        Contender("scipy", peers.not_a_number, label="nan"),
        Contender("scipy", peers.declines, label="declines"),
        Contender("jax"),
    )
    native, crashes, wrong, nan, declines, absent = result.timings
    assert (native.status, native.items, result.ratio(native)) == ("timed", 1024, 1)
    assert 0 < native.error <= 5
    assert (crashes.status, crashes.seconds_per_item) == ("fail", None)
    assert "SIGABRT" in crashes.message
    assert wrong.items == 2
    assert wrong.error > 1000
    assert wrong.seconds_per_item >= 0.01
    assert not math.isfinite(nan.error)
    assert (declines.status, declines.message) == ("unsupported", "too square")
    assert (absent.status, result.ratio(absent)) == ("unavailable", None)


@pytest.mark.skipif(not pinning.CAN_PIN, reason="this system cannot pin a process")
def test_workers_are_pinned_to_one_core_and_to_all_and_the_caller_is_not(peers):
    cores = os.sched_getaffinity(0)
    result = race(Contender("scipy", peers.tells_its_threads), threads=())
    assert {t.threads: t.message for t in result.timings} == {
        n: f"{n} {n}" for n in (1, len(cores))
    }
    assert os.sched_getaffinity(0) == cores


def test_timed_workers_keep_the_caches_that_checks_do_without(peers):
    (timing,) = race(Contender("scipy", peers.tells_its_variables)).timings
    assert timing.status == "unsupported"
    assert {x for x in timing.message.split() if x.startswith(("GLIBC", "ONEDNN"))} <= {*os.environ}


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"dtypes": ["flaot32"]}, "Did you mean 'float32'"),
        ({"dtypes": ["float16"]}, "ormqr has no float16"),
        ({"peers": ["troch"]}, "Did you mean 'torch'"),
        ({"threads": [100000]}, "cannot time 100000 threads"),
        ({"sizes": [10**10]}, "cannot build size 10000000000 for ormqr"),
    ],
)
def test_a_choice_that_cannot_be_timed_is_refused(choices, message):
    with pytest.raises(UsageError, match=message):
        runner.bench(runner.find_benchmarks(["ormqr"]), **choices)


@pytest.mark.parametrize(
    "benchmark",
    runner.find_benchmarks([*runner.load_benchmarks()], ["forward", "backward", "call"]),
    ids=lambda b: f"{b.op}-{b.kind}",
)
def test_every_benchmark_is_well_formed(benchmark):
    assert set(benchmark.dtypes) <= set(load_specs()[benchmark.op].dtypes)
    assert [c.backend for c in benchmark.contenders].count("native") == 1
    assert len({c.name for c in benchmark.contenders}) == len(benchmark.contenders)
    dtype = benchmark.dtypes[0]
    workloads = list(benchmark.workloads(dtype, min(benchmark.sizes)))
    assert len({workload.label for workload in workloads}) == len(workloads)
    assert workloads[0].make(np.random.default_rng(0), 4).arrays[0].dtype.name == dtype
