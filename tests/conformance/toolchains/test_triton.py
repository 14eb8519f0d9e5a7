"""These kernels are compiled ones in this process, and are sent to a worker that interprets."""

import subprocess
import sys

import pytest
import torch

from opcheck.conformance import UsageError, check
from opcheck.conformance.model import Call, Case, Cell
from opcheck.conformance.toolchains import observation
from opcheck.reports.views import counts_line

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.language.extra.libdevice import clz, tanh  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="Triton uses the GPU here")
X = torch.linspace(-2, 2, 3 * 40).reshape(3, 40)


@triton.jit
def scaled(x, by):
    return x * by.to(x.dtype)


@triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64)], key=["count"])
@triton.jit
def tanh_kernel(x_ptr, y_ptr, count, by, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, count, tl.num_programs(0) * BLOCK):
        places = start.to(tl.int64) + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + places, mask=places < count + 64 * (FAULT == "reads"))
        y = scaled(tanh(x.to(tl.float32)).to(x.dtype), by)
        if FAULT == "one config" and BLOCK == 64:
            y += 1
        if FAULT == "clz":
            y += clz(places)
        tl.store(y_ptr + places, y, mask=places < count + 64 * (FAULT == "writes"))


def launcher(fault=""):
    def twice_tanh(x):
        assert x.is_cuda
        assert x.is_contiguous()
        y = torch.empty(x.shape, dtype=x.dtype, device="cuda")
        programs = torch.cuda.get_device_properties(x.device).multi_processor_count
        with torch.cuda.device(x.device):
            tanh_kernel[lambda meta: (min(programs, triton.cdiv(x.numel(), meta["BLOCK"])),)](
                x, y, x.numel(), 2.0, fault
            )
        return y

    return twice_tanh


def formula(x):
    return 2 * torch.tanh(x)


def test_a_launcher_written_for_a_gpu_passes_and_the_verdict_names_the_interpreter(judge):
    report = judge(launcher(), formula, (X,), lengths=3, dtypes=["float32", "bfloat16"])
    assert report.ok, [(c.witness.id, c.witness.message) for c in report.causes]
    assert f"{report.summary['pass']} run on the CPU by Triton's interpreter" in counts_line(report)
    assert any("Triton's interpreter" in note for note in report.notes)


@pytest.mark.parametrize("verb", ["reads", "writes"])
def test_a_lane_that_leaves_its_tensor_fails_at_its_line(judge, verb):
    (cause,) = judge(launcher(verb), formula, (X,), checks="forward").causes
    assert cause.symptom == f"{verb} outside its tensors"
    assert cause.witness.message.startswith("tanh_kernel, line ")


def test_each_config_of_an_autotuner_is_tried(judge):
    report = judge(launcher("one config"), formula, (X,), lengths=8, checks="forward")
    assert report.summary["pass"]
    assert report.summary["fail"]


def test_what_the_interpreter_lacks_is_no_pass_and_no_failure(judge):
    with pytest.raises(UsageError, match=r"nothing was checked.*interpreter has no libdevice\.clz"):
        judge(launcher("clz"), formula, (X,), lengths=1)


def test_an_interpreted_call_is_no_pass_on_cuda():
    cell = Cell("cuda", "eager", "forward")
    call = Call(op="f", roles=(), backend="torch", cell=cell, dtype="float32", case=Case(()))
    with observation.observing(call) as seen, pytest.raises(observation.Stopped):
        seen.interpreted_by("an interpreter")
    assert seen.added_to(observation.Outcome(outputs=())).skip.status == "unavailable"


@triton.jit
def copy_kernel(x_ptr, y_ptr):
    tl.store(y_ptr + tl.program_id(0), tl.load(x_ptr + tl.program_id(0)))


def copy(x):
    copy_kernel[(x.numel(),)](x.contiguous(), y := x.new_empty(x.shape))
    return y


def test_a_grid_that_would_take_minutes_is_unavailable_at_once(judge):
    report = judge(copy, torch.clone, (X,), checks="forward", shape="x0=1000x1000")
    (left_out,) = {r.message for r in report.results if r.status == "unavailable"}
    assert "too large for Triton's interpreter" in left_out
    assert report.ok, [(c.witness.id, c.witness.message) for c in report.causes]


SOURCE = """
import torch, triton, triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()

@triton.jit
def kernel(x_ptr, y_ptr, count, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(y_ptr + lanes, tl.exp(tl.load(x_ptr + lanes, lanes < count)) - 1, lanes < count)

def expm1(x):
    assert x.device == DEVICE and x.ndim == 1 and x.is_contiguous() and x.numel()
    y = torch.empty_like(x)
    kernel[(1,)](x, y, len(x), triton.next_power_of_2(len(x)))
    return y
"""


def test_against_the_catalogue_it_needs_no_backend_and_its_assert_is_a_refusal(tmp_path):
    (file := tmp_path / "k.py").write_text(SOURCE)
    report = check(
        "expm1", f"{file}:expm1", dtypes="float32", checks="forward", level="quick", jobs=1
    )
    assert {cause.symptom.kind for cause in report.causes} <= {"value", "special-value"}
    assert any(result.declined for result in report.results)
    (script := tmp_path / "script.py").write_text(report.causes[0].witness.script)
    assert "result: tensor(" in subprocess.check_output([sys.executable, script], text=True)
