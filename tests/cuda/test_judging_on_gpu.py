"""Judging users' kernels on a GPU. test_imitation.py also runs these on an imitation of one."""

import os
import re
import subprocess
import sys
import textwrap
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError, check, conformance_tests, from_formula
from opcheck.conformance.engine import pool
from opcheck.conformance.registry import formula_spec

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ROOT = Path(__file__).parents[2]
X = torch.linspace(-2, 2, 3 * 40).reshape(3, 40)


def double(x):
    return 2 * x


def devices(report):
    return {result.device for result in report.results if result.ran}


def symptoms(report):
    return [(cause.symptom, cause.witness.message) for cause in report.causes]


@pytest.fixture
def written(tmp_path):
    def written(source):
        (file := tmp_path / "problem.py").write_text("import torch\n" + textwrap.dedent(source))
        return file

    return written


def test_the_triton_example_runs_on_the_gpu_and_a_wrong_one_fails(judge_spec, tmp_path):
    pytest.importorskip("triton")
    folder = ROOT / "examples" / "triton"
    spec = formula_spec(f"{folder}/formulas.py:log_softmax")
    report = judge_spec(spec, f"{folder}/kernels.py:log_softmax", lengths=2)
    assert (symptoms(report), devices(report)) == ([], {"cuda"})
    assert not any(result.interpreter for result in report.results)
    assert "though the example is on the CPU" in report.notes[0]
    source = (folder / "kernels.py").read_text().replace('-float("inf")', "0.0")
    (wrong := tmp_path / "wrong.py").write_text(source)
    report = judge_spec(spec, f"{wrong}:log_softmax", lengths=2, checks="forward")
    assert {result.device for result in report.failures} == {"cuda"}


KERNELBENCH = """
    class Model(torch.nn.Module):
        def forward(self, x):
            return 2 * x

    class ModelNew(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("two", torch.full((1,), 2.0))

        def forward(self, x):
            assert x.is_cuda
            return self.two * x

    def get_inputs():
        return [torch.randn(3, 8)]
"""


def test_only_a_kernel_that_needs_the_gpu_gets_it_from_a_cpu_example(judge_spec, written):
    file = written(KERNELBENCH)
    spec = formula_spec(f"{file}:Model")
    for name, device in (("ModelNew", "cuda"), ("Model", "cpu")):
        report = judge_spec(spec, f"{file}:{name}", checks="forward")
        assert (symptoms(report), devices(report)) == ([], {device})
    assert not judge_spec(spec, f"{file}:ModelNew", checks="forward", devices="cpu").ok
    (mark,) = conformance_tests(spec, f"{file}:ModelNew").pytestmark
    assert {cell.device for cell in mark.args[1]} == {"cuda"}


def test_a_cuda_library_that_takes_host_pointers_without_a_word_gets_the_gpu(judge, written):
    file = written("""
        import ctypes
        ctypes.CDLL(__file__ + ".so")

        def kernel(x):
            return 2 * x if x.is_cuda else torch.zeros_like(x)
    """)
    source = '__attribute__((section(".nv_fatbin"))) char device_code[] = "sm_90";'
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{file}.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    report = judge(f"{file}:kernel", double, (X,), checks="forward")
    assert (symptoms(report), devices(report)) == ([], {"cuda"})


TRITON = """
    import triton, triton.language as tl

    launches = []
    configs = [triton.Config({"N": 128}, n, pre_hook=launches.append) for n in (1, 2, 4, 8)]

    @triton.autotune(configs, key=["count"])
    @triton.jit
    def scale(x_ptr, y_ptr, count, by, N: tl.constexpr):
        places = tl.program_id(0) * N + tl.arange(0, N)
        tl.store(y_ptr + places, tl.load(x_ptr + places, places < count) * by, places < count)

    def double(x, by=2):
        launches.clear()
        y = x.new_empty(x.shape)
        scale[(triton.cdiv(x.numel(), 128),)](x.contiguous(), y, x.numel(), by)
        return y if len(launches) <= 2 else y + 1

    def wrong_but_for_its_fallback(x):
        return double(x, 3) if x.is_cuda else 2 * x
"""


def test_a_fallback_for_the_cpu_does_not_hide_the_gpu_code(judge, written):
    pytest.importorskip("triton")
    report = judge(f"{written(TRITON)}:wrong_but_for_its_fallback", double, (X,), checks="forward")
    assert devices(report) == {"cpu", "cuda"}
    assert {result.device for result in report.failures} == {"cuda"}


def test_a_run_does_not_autotune_each_shape(judge, written):
    pytest.importorskip("triton")
    report = judge(f"{written(TRITON)}:double", double, (X.cuda(),), lengths=3, checks="forward")
    assert (symptoms(report), devices(report)) == ([], {"cuda"})


def test_a_large_example_runs_on_its_device():
    def get_inputs():
        return [torch.randn(2**14, 2**14, device="cuda")]

    assert from_formula(double, get_inputs).defaults["devices"] == ("cuda",)


def test_the_second_gpu_is_used_or_is_an_error(judge):
    def on_the_second(x):
        return x * (2 if x.device.index == 1 else 3)

    def get_inputs():
        return [torch.randn(3, 8, device="cuda:1")]

    if torch.cuda.device_count() > 1:
        assert judge(on_the_second, double, get_inputs, checks="forward").ok
    with pytest.raises(UsageError, match="the example is on cuda:99, and the last GPU is"):
        judge(double, double, lambda: [torch.randn(3, 8, device="cuda:99")])


def test_what_the_example_has_on_the_cpu_stays_there(judge):
    def kernel(x, rows):
        return x[rows] if x.is_cuda and rows.is_cpu else None

    example = (X.cuda(), torch.tensor([2, 0]))
    assert symptoms(judge(kernel, lambda x, rows: x[rows], example, checks="forward")) == []


def test_a_formula_may_name_the_gpu_and_use_a_table_that_is_there(judge_spec, written):
    file = written("""
        TABLE = torch.linspace(1, 2, 4096, device="cuda")

        def formula(x):
            ramp = torch.arange(x.shape[1], device="cuda") + torch.ones(1).cuda()
            return x * TABLE[: x.shape[1]] + ramp.to("cuda", x.dtype)

        def wrong(x):
            return formula(x) * 1.001

        def get_inputs():
            return [torch.randn(3, 8).cuda()]
    """)
    spec = formula_spec(f"{file}:formula")
    report = judge_spec(spec, f"{file}:formula", lengths=2)
    assert (symptoms(report), devices(report)) == ([], {"cuda"})
    assert not judge_spec(spec, f"{file}:wrong", checks="forward").ok


def test_guard_zones_do_not_keep_a_large_scratch_buffer(judge):
    def kernel(x):
        scratch = weakref.ref(torch.empty(2**26, dtype=torch.int, device="cuda").untyped_storage())
        return 2 * x if scratch() is None else None

    report = judge(kernel, double, (X[0, :1].cuda(),), checks="forward", assume="contiguous")
    assert symptoms(report) == []


def test_a_run_has_no_more_jobs_than_the_gpu_has_room_for(judge, monkeypatch, tmp_path):
    def kernel(x):
        (tmp_path / str(__import__("os").getpid())).touch()
        return 2 * x

    monkeypatch.setattr(pool, "available_cores", lambda: 4)
    monkeypatch.setattr(pool, "_GPU_BYTES_FOR_A_JOB", torch.cuda.mem_get_info()[1])
    assert judge(kernel, double, (X.cuda(),), lengths=8, checks="forward", jobs=None).ok
    assert len(list(tmp_path.iterdir())) == 1


def test_running_out_of_memory_is_neither_a_refusal_nor_a_fault(judge):
    def kernel(x):
        torch.empty(1 if x.shape == X.shape else 2**44, device="cuda")
        return 2 * x

    report = judge(kernel, double, (X.cuda(),), lengths=3, checks="forward")
    others = [result for result in report.results if result.family == "some-lengths"]
    assert {(result.status, result.declined) for result in others} == {("unavailable", False)}
    assert report.ok


class _LeavesAnError(torch.autograd.Function):
    """As after a launch with an empty grid, CUDA's last error is set, and the GPU still works."""

    @staticmethod
    def forward(ctx, x, when):
        ctx.when = when
        return _LeavesAnError.double(x, when == "forward")

    @staticmethod
    def backward(ctx, dy):
        return _LeavesAnError.double(dy, ctx.when == "grad"), None

    @staticmethod
    def double(x, fails):
        y = 2 * x
        if fails and x.shape == X.shape:
            torch.cuda.cudart().cudaHostUnregister(4096)
        return y


@pytest.mark.parametrize("when", ["forward", "grad"])
def test_a_launch_that_fails_is_blamed_on_its_own_case(judge, when):
    def kernel(x):
        return _LeavesAnError.apply(x, when)

    report = judge(kernel, double, (X.cuda(),), lengths=3, checks=when)
    assert [cause.symptom for cause in report.causes] == ["a launch fails unnoticed"]
    assert {result.family for result in report.failures} == {"example"}
    assert not any(result.declined for result in report.results)


class _OnTheDefaultStream(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.fault = fault
        return _OnTheDefaultStream.double(x, fault)

    @staticmethod
    def backward(ctx, dy):
        return _OnTheDefaultStream.double(dy, "always" if ctx.fault == "backward" else ""), None

    @staticmethod
    def double(x, fault):
        if fault in ("", "backward"):
            return 2 * x
        if fault == "after waiting":  # As reading a length does.
            torch.cuda.current_stream().synchronize()
        with torch.cuda.stream(torch.cuda.default_stream()):
            y = 2 * x
        if fault == "before waiting":
            torch.cuda.synchronize()
        return y


@pytest.mark.parametrize("fault", ["", "after waiting", "before waiting", "backward"])
def test_a_kernel_that_ignores_the_current_stream_fails(judge, fault):
    report = judge(lambda x: _OnTheDefaultStream.apply(x, fault), double, (X.cuda(),))
    assert report.ok == (not fault)
    assert {result.family for result in report.failures} <= {"call-sequences"}
    assert not fault or any("the current stream is not" in text for _, text in symptoms(report))


def test_the_script_of_a_stream_fault_shows_it(judge, written, tmp_path):
    file = written("""
        def kernel(x):
            with torch.cuda.stream(torch.cuda.default_stream()):
                y = x + 2
            torch.cuda.synchronize()
            return y
    """)
    ones = torch.ones(2).cuda()
    report = judge(f"{file}:kernel", lambda x: x + 2, (ones,), checks="forward")
    (script := tmp_path / "script.py").write_text(report.causes[0].witness.script)
    assert "tensor([2.0000" in subprocess.check_output([sys.executable, script], text=True)


@pytest.mark.parametrize("error", [1.0, 2.0**-23])
def test_a_large_case_is_repeated_and_its_worst_call_is_judged(written, error):
    file = written(f"""
        from collections import Counter
        calls = Counter()

        def kernel(x):
            calls[x.shape] += 1
            y = 2 * x
            if x.numel() > 2**15 and calls[x.shape] % 250 == 0:
                y[-1] *= 1 + {error}
            return y
    """)
    spec = from_formula(double, (torch.linspace(1, 2, 40_000).cuda(),))
    report = check(
        replace(spec, families=spec.families[:1], axes=None),
        f"{file}:kernel",
        checks="forward",
        assume="contiguous",
        fail_fast=True,
        jobs=1,
    )
    (repeated,) = (result for result in report.results if "many-calls" in result.traits)
    assert report.failures == (repeated,) * (error == 1)
    assert ("the mark of a race" in repeated.message) == (error == 1)


@pytest.mark.parametrize(("op", "dtype"), [("conv1d", "float32"), ("matmul", "bfloat16")])
def test_torchs_own_operators_take_no_shortcuts(op, dtype):
    options = {"devices": "cuda", "dtypes": dtype, "checks": "forward", "level": "quick"}
    report = check(op, backend="torch", jobs=1, **options)
    assert symptoms(report) == []
    assert report.environment["torch TF32 in cuDNN"] != "tf32"


def test_a_users_kernel_keeps_its_own_settings(judge):
    def kernel(x):
        return 2 * x if torch.backends.cudnn.allow_tf32 else None

    assert judge(kernel, double, (X.cuda(),), checks="forward").ok


def test_the_manuals_command_with_a_frameworks_baseline_exits_with_0(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8")
    (command,) = re.findall(r"^opcheck (run .*?) +# exits with 0", page, re.MULTILINE)
    result = CliRunner().invoke(main, [*command.split(), "--level", "quick"])
    assert result.exit_code == 0, result.output


def test_once_cuda_has_started_a_function_runs_here_and_leaves_the_settings(judge, monkeypatch):
    x, processes = X.cuda(), set()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)

    def kernel(x, by=2):
        processes.add(os.getpid())
        return x * by

    report = judge(kernel, double, (x,))
    assert (symptoms(report), devices(report), processes) == ([], {"cuda"}, {os.getpid()})
    assert "Ran in this process, since CUDA has started." in report.notes
    assert torch._C._is_multithreading_enabled()
    assert not judge(lambda x: kernel(x, 3), double, (x,), checks="forward").ok
