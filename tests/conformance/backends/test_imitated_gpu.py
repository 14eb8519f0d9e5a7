"""What must hold on a GPU, with each framework's behaviour there imitated on the CPU."""

import os
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from opcheck.conformance import Argument, Case, Output, backends, workers
from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.scipy.dense import SciPy
from opcheck.conformance.engine import execute
from opcheck.conformance.model import Call, Cell
from opcheck.conformance.timing import stopwatch
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.process import DeviceFault

CALL = Call(
    op="double",
    roles=(Argument("x"),),
    backend="scipy",
    cell=Cell("cuda", "eager", "forward"),
    dtype="float64",
    case=Case((np.ones(2),)),
    outputs=(Output((2,), "float64"),),
)


class LateFaults(SciPy):
    """A kernel's fault shows only when the device is waited for, or else when it is next read."""

    faulted = False
    shows_on_reading = False

    def skip(self, cell):
        return None

    def __init__(self):
        self.gpu = gpu.Gpu()
        self.gpu.has_failed = lambda: self.faulted

    def to_value(self, array, device):
        if self.faulted and self.shows_on_reading:
            raise RuntimeError("an illegal memory access was encountered")
        return super().to_value(array, device)


@pytest.fixture
def device(monkeypatch):
    device = LateFaults()
    monkeypatch.setattr(backends, "load", lambda *_, **__: device)
    return device


@pytest.mark.parametrize("check", ["forward", "invalid"])
@pytest.mark.parametrize("shows_on_reading", [False, True])
@pytest.mark.parametrize("faults", [False, True])
def test_the_case_that_faults_is_blamed(device, monkeypatch, check, shows_on_reading, faults):
    def kernel(x):
        device.faulted, device.shows_on_reading = faults, shows_on_reading
        return 2 * x

    monkeypatch.setattr(execute, "subject_function", lambda *_: kernel)
    outcome = execute.execute(replace(CALL, cell=replace(CALL.cell, check=check)))
    assert outcome.device_fault == faults
    assert [problem.symptom for problem in outcome.problems] == ["device fault"] * faults


def test_a_fault_in_a_timed_call_is_no_timing(device, monkeypatch):
    monkeypatch.setattr(stopwatch, "_prepared", {})
    calls = []

    def kernel():
        calls.append(None)
        device.faulted = len(calls) == 3

    stopwatch.set_up("key", "scipy", CALL.case, "cuda", lambda x: kernel)
    with pytest.raises(DeviceFault):
        stopwatch.fastest_call("key", 60)
    assert len(calls) == 3


def test_a_backend_that_does_not_name_its_gpu_has_the_driver_do_so(device, monkeypatch):
    def get_name(buffer, length, number):
        buffer.value = b"NVIDIA H100"
        return 0

    driver = SimpleNamespace(cuInit=lambda _: 0, cuDeviceGet=lambda *_: 0, cuDeviceGetName=get_name)
    monkeypatch.setattr(gpu.ctypes, "CDLL", lambda _: driver)
    assert stopwatch.describe("native")["gpu"] == "NVIDIA H100"
    assert "gpu" not in SciPy().whole_environment()


@pytest.mark.parametrize("survives", [True, False])
def test_a_framework_that_starts_cuda_on_import_is_imported_by_each_worker(
    tmp_path, monkeypatch, survives
):
    (tmp_path / "framework.py").write_text(
        f"import os\nPID = os.getpid()\nSURVIVES_FORK = {survives}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    server = f"imitation {survives}"
    workers.preload(server, ["framework"])
    with closing(workers.Supervisor(server)) as worker:
        importer = worker.call(eval, "__import__('framework').PID")
        assert (importer != worker.call(os.getpid)) == survives
        assert worker.call(Parcel(7).load) == 7
        # The check that keeps CUDA unstarted in the server would count an unusable GPU here.
        assert worker.call(os.getenv, "PYTORCH_NVML_BASED_CUDA_CHECK") is None


def test_a_driver_too_old_for_torch_leaves_the_cpu_usable(monkeypatch):
    torch = pytest.importorskip("torch")
    from opcheck.conformance.backends.torch import cuda

    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", too_old)
    monkeypatch.setattr(cuda, "why_unusable", cuda.why_unusable.__wrapped__)
    cells = [Cell(device, "eager", "forward") for device in ("cpu", "cuda")]
    found = execute.capabilities_of("torch", "i0", None, cells, "quick")
    assert (found.lacks, list(found.skips)) == (None, cells[1:])
    assert "too old" in found.skips[cells[1]].reason


def run_python(code, **environment):
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)


@pytest.mark.skipif(not backends.is_installed("paddle"), reason="Paddle is not installed")
def test_paddles_gpu_build_is_not_forked_does_not_fall_back_and_states_its_tf32():
    run_python("""
import paddle
paddle.is_compiled_with_cuda = lambda: True
from opcheck.conformance.backends.paddle import dense
assert not dense.SURVIVES_FORK
with dense.BACKEND.settings():
    assert not any(paddle.get_flags("FLAGS_enable_api_kernel_fallback").values())
paddle.device.cuda.device_count = lambda: 1
paddle.device.cuda.get_device_name = lambda: "A100"
paddle.get_flags = lambda flag: {flag: True}
assert dense.BACKEND.environment()["paddle FLAGS_cublas_allow_tf32"] == "True"

from opcheck.conformance.engine import execute
from opcheck.conformance.model import Cell
flags = {}
paddle.set_flags, paddle.get_flags = flags.update, lambda _: flags
found = execute.capabilities_of("paddle", "exp", None, [Cell("cuda", "eager", "forward")], "quick")
assert found.environment["paddle FLAGS_cudnn_allow_tf32"] == "False"
assert found.environment["NVIDIA_TF32_OVERRIDE"] == "0"
""")


@pytest.mark.skipif(not backends.is_installed("jax"), reason="JAX is not installed")
def test_jax_is_held_to_the_device_and_to_subnormals_there():
    run_python(
        f"""
import jax, runpy, numpy as np, pytest
from dataclasses import replace
from opcheck.conformance.backends.jax import dense
call, backend = runpy.run_path({__file__!r})["CALL"], dense.BACKEND
host, second = jax.devices("cpu")
dense._devices = lambda device: [host if device == "cpu" else second]

x = backend.to_framework(np.ones(2), "contiguous", "cuda")
with pytest.raises(dense.BadResult, match="not cuda"):
    backend.to_value(jax.device_put(x, host), "cuda")
_, pullback = backend.vjp(lambda x: -x, [x], call)
assert backend.to_value(pullback([np.ones(2)])[0], "cuda").tolist() == [-1, -1]

from opcheck.conformance.engine import execute
found = execute.capabilities_of("jax", "exp", None, [call.cell], "quick")
assert found.environment["jax matmul precision"] == "highest"

tiny = replace(call, traits=("subnormal",))
assert backend.declines(tiny) is None
assert backend.declines(replace(tiny, cell=replace(call.cell, device="cpu")))
""",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )


def test_a_gpu_that_is_full_is_unavailable_and_leaves_the_cpu_usable(device, monkeypatch):
    def full(*_):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(device.gpu, "using", full)
    monkeypatch.setattr(device.gpu, "has_failed", lambda: True)
    cells = [Cell(name, "eager", "forward") for name in ("cpu", "cuda")]
    assert list(execute.capabilities_of("scipy", "i0", None, cells, "quick").skips) == cells[1:]
    outcome = execute.execute(CALL)
    assert (outcome.skip.status, outcome.problems) == ("unavailable", ())
