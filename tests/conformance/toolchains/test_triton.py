"""These kernels are compiled ones in this process, whose fork interprets them."""

import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from opcheck.conformance import Argument, Output, UsageError, check, toolchains, workers
from opcheck.conformance.engine import execute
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
        assert not torch._C._cuda_getCurrentRawStream(torch.cuda.device(0).idx)
        with torch.cuda.device(x.device):
            ran = tanh_kernel[lambda meta: (min(programs, triton.cdiv(x.numel(), meta["BLOCK"])),)](
                x, y, x.numel(), 2.0, fault
            )
        assert (ran.name, ran.metadata.num_warps) == ("tanh_kernel", 4)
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


@pytest.mark.parametrize("more", [0, 1])
def test_a_backward_pass_is_held_to_the_end_of_a_tensor_that_was_saved_for_it(judge, more):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(torch.empty(x.shape).copy_(x))
            return x * x

        @staticmethod
        def backward(ctx, dy):
            copy_kernel[(dy.numel() + more,)](*ctx.saved_tensors, x := torch.empty(dy.numel() + 1))
            return 2 * dy * x[:-1].view(dy.shape)

    report = judge(lambda x: Square.apply(x), lambda x: x * x, (X[:, :2].clone(),))
    assert [cause.symptom for cause in report.causes] == ["reads outside its tensors"] * more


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


@triton.jit
def row_kernel(x_ptr, y_ptr, COLUMNS: tl.constexpr, CHECKS: tl.constexpr):
    tl.static_assert(COLUMNS == 32 or not CHECKS)
    places = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    tl.store(y_ptr + places, tl.load(x_ptr + places))


@pytest.mark.parametrize("checks", [True, False])
def test_a_static_assert_declines_and_tritons_own_error_fails(judge, checks):
    def copy_rows(x):
        row_kernel[(len(x),)](x.contiguous(), y := x.new_empty(x.shape), x.shape[1], checks)
        return y

    report = judge(copy_rows, torch.clone, (X[:, :32].clone(),), lengths=3, checks="forward")
    assert report.ok == any(result.declined for result in report.results) == checks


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
    assert {cause.fault.kind for cause in report.causes} <= {"value", "special-value"}
    assert any(result.declined for result in report.results)
    (script := tmp_path / "script.py").write_text(report.causes[0].witness.script)
    assert "result: tensor(" in subprocess.check_output([sys.executable, script], text=True)


CHECKS = {
    name: file
    for file in map(Path(__file__).with_name, ["triton_language.py", "triton_float8.py"])
    for name in re.findall(r"^def check_(\w+)", file.read_text(), re.M)
}


@pytest.fixture(scope="module")
def worker():
    with closing(workers.Supervisor("torch")) as supervisor:
        yield supervisor


def run_in(worker, target):
    """Calls FILE.py:FUNC as a kernel is called."""
    code = "__import__(toolchains, fromlist=['']).load_kernel(impl)()"
    names = {"toolchains": toolchains.__name__, "impl": workers.Impl.of(target)}
    return worker.call(eval, code, names)


@pytest.mark.parametrize("name", CHECKS)
def test_the_interpreter_gives_what_a_gpu_does(worker, name):
    run_in(worker, f"{CHECKS[name]}:check_{name}")


@triton.jit
def product_kernel(a_ptr, b_ptr, y_ptr, PRECISION: tl.constexpr):
    places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    a, b = tl.load(a_ptr + places), tl.load(b_ptr + places)
    tl.store(y_ptr + places, tl.dot(a, b, input_precision=PRECISION))


@pytest.mark.parametrize(("precision", "remedies"), [(None, {"--allow tf32"}), ("ieee", set())])
def test_a_float32_product_gets_the_verdict_that_it_would_on_a_gpu(judge, precision, remedies):
    def product(a, b):
        assert a.shape == b.shape == (32, 32)
        product_kernel[(1,)](a.contiguous(), b.contiguous(), y := a.new_empty(32, 32), precision)
        return y

    a, b = torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0))
    report = judge(product, lambda a, b: a @ b, (a, b), checks="forward")
    assert {cause.remedy for cause in report.causes} == remedies


TUNED = """
import torch, triton, triton.language as tl

def tuned(**hooks):
    @triton.autotune([triton.Config({"N": n}) for n in (1, 128, 256)], key=[], **hooks)
    @triton.jit
    def add_to(x_ptr, y_ptr, count, N: tl.constexpr):
        tl.static_assert(N > 1)
        places = tl.program_id(0) * N + tl.arange(0, N)
        x = tl.load(x_ptr + places, places < count)
        tl.atomic_add(y_ptr + places, x + (N == WRONG_AT), places < count)

    def copy(x):
        y, count = x.new_zeros(x.shape), x.numel()
        add_to[lambda meta: (triton.cdiv(count, meta["N"]),)](x.contiguous(), y, count)
        return y

    return copy

sound, unreset = tuned(reset_to_zero=["y_ptr"]), tuned()
WRONG_AT = tl.constexpr(%d)
"""


def test_an_autotuner_passes_over_an_unusable_config_and_must_undo_its_trials(judge, tmp_path):
    (file := tmp_path / "k.py").write_text(TUNED % 0)
    report = judge(f"{file}:sound", torch.clone, (X,), lengths=6, checks="forward")
    assert (report.ok, report.summary["unsupported"]) == (True, 0)
    (failure,) = judge(f"{file}:unreset", torch.clone, (X,), checks="forward").failures
    assert "/twice@" in failure.id


def test_a_script_takes_the_config_that_failed(judge, tmp_path):
    (file := tmp_path / "k.py").write_text(TUNED % 256)
    report = judge(f"{file}:sound", lambda x: x + 0, (torch.ones(5),), lengths=6, checks="forward")
    (script := tmp_path / "script.py").write_text(
        f"{report.causes[0].witness.script}\nassert (result - x).min() > 0.5"
    )
    subprocess.run([sys.executable, script], check=True, capture_output=True)


ASKS = """
import torch, triton

def is_hopper():
    return torch.cuda.get_device_capability()[0] == 9

IS_HOPPER, STREAM = is_hopper(), torch.cuda.current_stream().cuda_stream

def double(x):
    if not (torch.cuda.is_available() and torch.cuda.device_count()):
        return None
    return x * torch.full((), 2.0, device=torch.cuda.current_device())

def formula(x):
    return 2 * x

def get_inputs():
    return [torch.ones(3)]
"""


def test_the_stand_in_answers_a_module_as_it_is_imported(tmp_path):
    (file := tmp_path / "k.py").write_text(ASKS)
    words = f"run {file}:formula --impl {file}:double --level quick --check forward --jobs 1"
    subprocess.run([sys.executable, "-m", "opcheck.cli", *words.split()], check=True)


def test_flash_linear_attention_is_imported_in_a_worker(tmp_path):
    if not find_spec("fla"):
        pytest.skip("fla-core is not installed")
    (file := tmp_path / "k.py").write_text("import fla.ops\ndef f(): return fla.utils.IS_NVIDIA")
    with closing(workers.Supervisor("torch")) as worker:
        assert run_in(worker, f"{file}:f")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("triton.__version__ = '3.5.1'", "Triton is 3.5.1, and opcheck supports 3.6 to 3.9"),
        ("del interpreter.ReduceOps", "cannot work with this build of Triton 3."),
    ],
)
def test_another_triton_is_named_and_no_kernel_is_blamed(tmp_path, change, words):
    (file := tmp_path / "k.py").write_text(f"{SOURCE}\ndef plain(x): return x.expm1()")
    x = np.ones(3, np.float32)

    def outcome(name):
        call = Call(
            op="expm1",
            roles=(Argument("x"),),
            backend="torch",
            impl=workers.Impl.of(f"{file}:{name}"),
            cell=Cell("cpu", "eager", "forward"),
            dtype="float32",
            case=Case((x,)),
            outputs=(Output(x.shape, "float32"),),
        )
        return worker.call(execute.execute, call)

    with closing(workers.Supervisor("torch")) as worker:
        worker.call(exec, f"import triton, triton.runtime.interpreter as interpreter; {change}", {})
        assert outcome("plain").outputs[0] == pytest.approx(np.e - 1)
        refused = outcome("expm1")
    assert (refused.skip.status, refused.problems) == ("unavailable", ())
    assert words in refused.skip.reason


def test_a_torch_kernel_is_captured_though_torch_imports_triton(double):
    def kernel(x, negate):
        return x * (-2 if negate else 2)

    options = {"dtypes": "float32", "checks": "forward", "jobs": 1}
    report = check(
        replace(double, families=double.families[1:]), kernel, backend="torch", **options
    )
    assert {r.status for r in report.results if (r.mode, r.device) == ("static", "cpu")} == {"pass"}
