"""A function is judged as it was passed: in the state of the process that passed it."""

import contextvars
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from opcheck.conformance import check, from_formula

X = torch.linspace(-2, 2, 12).reshape(3, 4)


def twice(x):
    return 2 * x


def symptoms(report):
    return {cause.symptom for cause in report.causes}


def test_a_function_that_is_wrong_only_when_compiled_fails(judge):
    def kernel(x):
        return x * (3 if torch.compiler.is_compiling() else 2)

    assert judge(kernel, twice, (X,)).ok
    compiled = torch.compile(kernel, backend="eager")
    assert symptoms(judge(compiled, twice, (X,), fail_fast=True)) >= {"wrong output"}


def test_the_ninth_shape_is_compiled_too():
    def wrong_when_wide(graph, inputs):
        is_wide = inputs[0].shape[-1] >= 1024
        return lambda *xs: [y + is_wide for y in graph(*xs)]

    shapes = [{"x": (3, n)} for n in (*range(5, 14), 1024)]
    spec = from_formula(twice, (X,), shapes=shapes, differentiate=[])
    kernel = torch.compile(lambda x: 2 * x, backend=wrong_when_wide, dynamic=False)
    report = check(replace(spec, families=spec.families[-1:]), kernel, jobs=1, fail_fast=True)
    assert [result.shapes for result in report.failures] == [((3, 1024),)]


def test_a_compiled_function_that_has_run_gets_a_verdict_against_its_own_source(judge):
    compiled = torch.compile(twice, backend="aot_eager")
    compiled(X)
    assert judge(compiled, twice, (X,), assume="contiguous", checks="forward").ok
    assert judge(twice, compiled, (X,), assume="contiguous", checks="forward").ok


def test_a_module_that_was_compiled_in_place_stays_so(judge):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight.T + self.bias

    module = Layer(4, 4)
    module.compile(backend=lambda graph, _: lambda *xs: [y + 1 for y in graph(*xs)])
    assert not judge(module, torch.nn.Linear(4, 4), (X,), fail_fast=True).ok


def test_a_patch_of_an_imported_module_is_kept(judge, tmp_path, monkeypatch):
    (tmp_path / "patched.py").write_text("FAST = False\ndef f(x): return x * (2 + FAST)")
    monkeypatch.syspath_prepend(tmp_path)
    import patched

    assert judge(patched.f, twice, (X,)).ok
    monkeypatch.setattr(patched, "FAST", True)
    assert not judge(patched.f, twice, (X,)).ok


def test_a_flag_of_torch_is_kept(judge, monkeypatch):
    def kernel(x):
        return x * (2 + torch.backends.cudnn.allow_tf32)

    assert not judge(kernel, twice, (X,), fail_fast=True).ok
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert judge(kernel, twice, (X,)).ok


def test_tritons_allocator_and_a_kernels_options_are_kept(judge):
    triton = pytest.importorskip("triton")
    from triton.runtime import _allocation

    @triton.jit(do_not_specialize=["count"])
    def launched(count):
        pass

    def kernel(x):
        is_kept = _allocation._allocator.get() is print and launched.params[0].do_not_specialize
        return x * (2 if is_kept else 3)

    def with_allocator():
        triton.set_allocator(print)
        return judge(kernel, twice, (X,), checks="forward")

    assert contextvars.copy_context().run(with_allocator).ok
    assert not judge(kernel, twice, (X,), fail_fast=True).ok


class WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(_, x, w):
        return x @ w

    @staticmethod
    def backward(_, g):
        return g.new_ones(3, 4), g.new_ones(4, 4)


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "default device"],
)
def test_the_callers_mode_changes_no_verdict_and_is_left_as_it_was(judge, mode):
    def state():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return *modes, torch.is_autocast_enabled("cpu"), torch.get_default_device()

    with mode():
        before, args = state(), (X.clone(), torch.ones(4, 4, device="cpu"))
        sound = judge(lambda x, w: x @ w, torch.matmul, args)
        wrong = judge(WrongGradient.apply, torch.matmul, args, fail_fast=True)
        assert state() == before
    assert sound.ok
    assert {result.check for result in sound.results if result.ran} == {"forward", "grad"}
    assert {result.check for result in wrong.failures} == {"grad"}


def test_a_table_that_was_made_in_inference_mode_does_not_fail_the_kernel(judge):
    with torch.inference_mode():
        table = torch.tensor(2.0)
        assert judge(lambda x: x * table, lambda x: x * table, (X,)).ok


def test_a_kernel_may_hold_what_cannot_be_pickled_and_use_the_callers_threads(judge):
    lock, pool, large = threading.Lock(), ThreadPoolExecutor(1), torch.ones(2**20)
    large.exp()  # OpenMP has started its threads.
    pool.submit(abs, 1).result()

    def kernel(x):
        with lock:
            return x * pool.submit(lambda: 2 * float(large.exp().log().max())).result()

    with pool:
        assert judge(kernel, twice, (X,), timeout=10, checks="forward", assume="contiguous").ok


def test_a_caller_that_is_a_fork_itself_gets_a_verdict():
    code = """
import os, torch
from opcheck.conformance import assert_conforms
torch.ones(2**20).exp()
if os.fork() == 0:
    torch.set_num_threads(1)
    assert_conforms(torch.neg, torch.neg, (torch.ones(2),), level="quick", checks="forward")
    os._exit(0)
raise SystemExit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_a_kernel_that_prints_or_changes_its_state_leaves_the_caller_alone(judge, capfd):
    calls = []
    assert judge(lambda x: print(calls.append(1)) or 2 * x, twice, (X,)).ok
    assert (calls, capfd.readouterr()) == ([], ("", ""))


def test_without_fork_it_runs_here_and_a_hang_in_python_costs_one_case(double, monkeypatch):
    monkeypatch.delattr(os, "fork")
    processes = set()

    def kernel(x, *, negate=False):
        processes.add(os.getpid())
        time.sleep(60 * (len(x) == 3))
        return x * (-2 if negate else 2)

    report = check(double, kernel, dtypes="float32", checks="forward", timeout=0.5)
    assert [(r.number, r.problems[0].symptom) for r in report.failures] == [("2", "hangs")]
    assert processes == {os.getpid()}
    assert "Ran in this process, since this system has no fork." in report.notes


def test_ctrl_c_ends_a_run_in_this_process(double, monkeypatch):
    def kernel(x):
        raise KeyboardInterrupt

    monkeypatch.delattr(os, "fork")
    with pytest.raises(KeyboardInterrupt):
        check(double, kernel)


def test_a_process_that_dies_of_a_case_names_it():
    code = """
import os
from opcheck.conformance import check
del os.fork
check("i0", lambda x: os._exit(3), dtypes="float32")
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.returncode == 3
    assert ended.stderr.startswith("opcheck was running i0/scipy/float32/cpu/eager/forward/")


def test_once_jax_has_started_its_kernels_run_here_and_its_settings_stay(judge):
    jax = pytest.importorskip("jax")
    factor, before = jax.numpy.ones(()) * 2, jax.config.jax_enable_x64
    report = judge(lambda x: jax.numpy.multiply(x, factor), twice, (X,), checks="forward")
    assert report.ok
    assert "Ran in this process, since JAX has started." in report.notes
    assert jax.config.jax_enable_x64 == before
    crashed = judge(lambda x: os.abort() or torch.neg(x), twice, (X,), fail_fast=True)
    assert symptoms(crashed) == {"crashes with SIGABRT"}
