"""These start a real scheduler and workers, on loopback."""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError
from opcheck.conformance.engine.request import Request
from opcheck.conformance.registry import load_specs
from opcheck.conformance.runner import run
from opcheck.conformance.workers import cluster
from opcheck.conformance.workers.implementation import Impl

distributed = pytest.importorskip("distributed")

SPEC = """
import mpmath
from opcheck.conformance import elementwise
cube_root = elementwise("cube_root", exact=mpmath.cbrt, domain=(0, float("inf")))
"""
# Once a file GATE exists, the first call for x >= 3 says which worker it is on, and waits.
KERNEL = """
import os, time
import numpy as np

def cube_root(x):
    if x.size and x.flat[0] >= 3 and os.path.exists(GATE):
        os.rename(GATE, GATE + "." + os.environ["WORKER_NAME"])
        time.sleep(25)
    y = np.cbrt(np.where(x < 0, np.nan, x))
    return np.where((x > 2.5) & (x < 3.5), y * x.dtype.type(1.01), y)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        file = folder / "scheduler.json"
        self._start("scheduler", "scheduler", "--port=0", f"--scheduler-file={file}")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False, timeout=60)

    def _start(self, name, *arguments, **environment):
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        self.processes[name] = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *local],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def names(self):
        return {worker["name"] for worker in self.client.scheduler_info()["workers"].values()}

    def add_workers(self, *names, **environment):
        for name in names:
            options = [f"--name={name}", "--no-nanny", "--nthreads=1", "--local-directory=."]
            self._start(name, "worker", self.address, *options, WORKER_NAME=name, **environment)
        wait_for(lambda: self.names() >= set(names))

    def kill(self, name):
        process = self.processes.pop(name)
        process.send_signal(signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    started = Dask(tmp_path_factory.mktemp("dask"))
    try:
        started.add_workers("a", "b")
        yield started
    finally:
        started.client.close()
        for name in list(started.processes):
            started.kill(name)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "spec.py").write_text(SPEC)
    (tmp_path / "kernel.py").write_text(f"GATE = {str(tmp_path / 'gate')!r}\n{KERNEL}")
    return tmp_path


def test_a_sweep_that_loses_a_worker_gives_the_result_of_a_local_one(dask, files):
    def sweep(name, *options):
        subject = [f"--spec={files}/spec.py", f"--impl={files}/kernel.py:cube_root"]
        report = ["--format=json", f"--output={files / name}"]
        arguments = ["sweep", "cube_root", "--dtype=float32", "--range=2:4", *subject, *report]
        outcome = CliRunner().invoke(main, [*arguments, *options])
        assert outcome.exit_code == 1, outcome.output
        return json.loads((files / name).read_text())

    local = sweep("local.json", "--jobs=1")
    (files / "gate").touch()
    with ThreadPoolExecutor(1) as thread:
        remote = thread.submit(sweep, "remote.json", f"--scheduler={dask.address}")
        wait_for(lambda: remote.done() or list(files.glob("gate.*")))
        assert not remote.done(), remote.result()
        dask.kill(next(files.glob("gate.*")).suffix[1:])
        assert remote.result() == local
    assert (local["checked"], local["failed"]) == (2**23 + 1, 2**22 - 1)


def test_a_run_gives_the_results_of_a_local_one_from_files_that_only_the_client_read(dask, files):
    request = Request(
        specs=[load_specs([files / "spec.py"])["cube_root"]],
        impl=Impl.of(f"{files}/kernel.py:cube_root"),
        dtypes=["float32"],
        level="quick",
        jobs=1,
    )
    local = run(request)
    for file in files.glob("*.py"):
        file.unlink()
    with cluster.connect(dask.address, frameworks=["scipy"]) as distribute:
        remote = run(request, distribute=distribute)
    assert local.failures
    assert repr(remote.results) == repr(local.results)


def test_the_run_command_takes_a_scheduler(dask, files):
    subject = [f"--spec={files}/spec.py", f"--impl={files}/kernel.py:cube_root"]
    options = ["--dtype=float32", "--level=quick", f"--scheduler={dask.address}"]
    with distributed.get_task_stream(dask.client) as stream:
        outcome = CliRunner().invoke(main, ["run", "cube_root", *subject, *options])
    assert (outcome.exit_code, "FAIL wrong output" in outcome.stdout) == (1, True)
    assert stream.data


def test_an_error_in_a_task_names_its_worker(dask):
    with (
        cluster.connect(dask.address, frameworks=[]) as distribute,
        pytest.raises(UsageError, match=r"worker '[ab]' \(tcp://127.0.0.1:\d+\) .*domain"),
    ):
        list(distribute(math.sqrt, [(4,), (-1,)]))


def test_a_worker_with_another_version_is_refused_by_name_whenever_it_joins(dask, tmp_path):
    def install(name, version):
        (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    install("scipy", "0.1")
    with cluster.connect(dask.address, frameworks=["scipy"]) as distribute:
        results = distribute(time.sleep, [(0.05,)] * 1000)
        next(results)
        dask.add_workers("old", PYTHONPATH=str(tmp_path))
        with pytest.raises(UsageError, match=r"worker 'old' .* refused: it has scipy 0\.1, where"):
            list(results)
    install("opcheck", "0.0.1")
    with (
        cluster.connect(dask.address, frameworks=[]) as distribute,
        pytest.raises(UsageError, match=r"worker 'old' .* refused: it has opcheck 0\.0\.1, where"),
    ):
        list(distribute(abs, []))
    dask.kill("old")


def test_losing_every_worker_and_then_the_scheduler_are_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0.2)
    empty = Dask(tmp_path)
    empty.client.close()
    try:
        with cluster.connect(empty.address, frameworks=[]) as distribute:
            with pytest.raises(UsageError, match="has had no worker"):
                list(distribute(abs, [(1,)]))
            monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
            empty.kill("scheduler")
            with pytest.raises(UsageError, match="lost the scheduler"):
                list(distribute(abs, [(1,)]))
    finally:
        for name in list(empty.processes):
            empty.kill(name)


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_does_not_answer_is_an_error(listens, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        outcome = CliRunner().invoke(
            main, ["sweep", "i0", "--dtype=float16", "--scheduler", address]
        )
    assert outcome.exit_code == 2
    assert f"no Dask scheduler answers at {address}" in outcome.stderr
