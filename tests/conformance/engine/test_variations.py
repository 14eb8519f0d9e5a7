"""Layouts, stray memory, sequences of calls, `out` and sizes, which every spec gets unasked."""

import ctypes
import itertools
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from opcheck.conformance import check, from_formula
from opcheck.conformance.registry import request_for
from opcheck.conformance.triage import replay_case

torch = pytest.importorskip("torch")


def sound(x, w, out=None):
    return torch.mul(x * x, w, out=out)


def failing(report):
    """The names of the variations that fail, and "" for the spec's own cases."""
    return {result.number.rpartition("@")[0] for result in report.failures}


def symptoms(report):
    return {problem.symptom for result in report.failures for problem in result.problems}


def as_packed(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def with_backward(backward, save=lambda ctx, x, w, y: ctx.save_for_backward(x, w)):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            y = x * x * w
            save(ctx, x, w, y)
            return y

    Product.backward = staticmethod(backward)
    return lambda x, w: Product.apply(x, w)


def right(ctx, g):
    x, w = ctx.saved_tensors
    return 2 * x * w * g, x * x * g


def test_a_sound_kernel_passes_every_variation(judge):
    report = judge(sound, level="standard", modes="eager", deterministic=True)
    assert report.ok, report.causes
    names = {result.number.partition("@")[0] for result in report.results}
    layouts = "transposed strided sliced offset interleaved channels-last expanded-rows"
    views = {f"{a}:{b}" for a in ("x", "w", "cotangent") for b in layouts.split()}
    assert names > views | {"w=x", "x:one-row", "out=x", "second-backward", "only:w", "large"}
    assert judge(with_backward(right)).ok


@pytest.mark.parametrize(
    ("is_misread", "names"),
    [
        (lambda w: w.stride(-1) == 1 < w.shape[-1] < w.stride(-2) and w.ndim == 2, {"w:sliced"}),
        (lambda w: w.stride(-1) == 2, {"w:strided"}),
        (lambda w: w.ndim == 4 and w.stride(1) == 1, {"w:channels-last", "all:channels-last"}),
        (lambda w: w.stride(0) == 0, {"w:expanded-rows"}),
    ],
)
def test_a_layout_that_one_argument_alone_is_misread_in(judge, is_misread, names):
    report = judge(lambda x, w: x * x * (as_packed(w) if is_misread(w) else w), checks="forward")
    assert failing(report) == names
    assert {cause.remedy for cause in report.causes} == {"--assume contiguous"}


def test_an_offset_is_tried_even_on_a_kernel_that_assumes_contiguous_inputs(judge):
    def rounds_its_address_down(x, w):
        start = x.storage_offset() - x.data_ptr() % 16 // 4
        return as_packed(x).as_strided(x.shape, x.stride(), start) ** 2 * w

    report = judge(rounds_its_address_down, assume="contiguous", checks="forward")
    assert failing(report) == {"x:offset"}


def test_one_tensor_passed_twice(judge):
    report = judge(lambda x, w: x * x if x.data_ptr() == w.data_ptr() else x * x * w)
    assert failing(report) == {"w=x"}


def test_a_cotangent_that_is_read_as_packed(judge):
    report = judge(with_backward(lambda ctx, g: right(ctx, as_packed(g))))
    assert {"cotangent:expanded", "cotangent:transposed", "cotangent:sliced"} < failing(report)
    assert "" not in failing(report)
    assert "reads outside cotangent" in symptoms(report)


def at(array, place):
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()
    return ctypes.c_float.from_address(address + 4 * place)


@pytest.mark.parametrize("backend", ["torch", "scipy"])
@pytest.mark.parametrize(("side", "words"), [(1, "1 past its end"), (0, "1 before it")])
def test_a_write_through_a_pointer_just_outside_an_input(judge, backend, side, words):
    def kernel(x, w):
        at(w, int(np.prod(w.shape)) if side else -1).value *= 1.5
        return x * x * w

    report = judge(kernel, backend=backend, checks="forward", assume="contiguous")
    assert (report.summary["fail"], symptoms(report)) == (4, {"writes outside w"})
    assert all(words in failure.message for failure in report.failures)


@pytest.mark.parametrize(
    "taint", [lambda v: v * 0, lambda v: float(v > 100)], ids=["times zero", "compared"]
)
def test_a_read_just_past_an_input_is_named(judge, taint):
    report = judge(lambda x, w: x * x * w + taint(at(x, x.numel()).value), assume="contiguous")
    assert symptoms(report) == {"reads outside x"}


@pytest.mark.parametrize("backend", ["torch", "scipy"])
def test_an_entry_that_is_never_written_is_named(judge, backend):
    def kernel(x, w):
        y = (torch if backend == "torch" else np).empty(x.shape, dtype=x.dtype)
        y.reshape(-1)[:-1] = (x * x * w).reshape(-1)[:-1]
        return y

    report = judge(kernel, backend=backend, checks="forward")
    assert (report.summary["pass"], symptoms(report)) == (0, {"uninitialised memory in the output"})


def test_a_small_block_that_was_just_freed_holds_poison_too(judge):
    def with_scratch(written):
        def kernel(x, w):
            libc = ctypes.CDLL(None)
            libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
            for is_first in (True, False):
                block = libc.malloc(200)
                ctypes.memset(block, 0, 200 * (is_first or written))
                total = ctypes.c_float.from_address(block + 100).value
                libc.free(block)
            return x * x * w + total

        return judge(kernel, checks="forward")

    assert with_scratch(written=True).ok
    assert symptoms(with_scratch(written=False)) == {"uninitialised memory in the output"}


def test_the_plan_for_a_packed_array_does_not_hide_a_fault_on_a_view():
    shape, strides = (2, 1, 1, 1, 1, 3), (3, 0, 0, 0, 0, 1)
    example = f"import torch; x = torch.full((6,), 99.0).as_strided({shape}, {strides})"
    example += "; print(torch.nn.functional.gelu(x).equal(x))"
    if subprocess.check_output([sys.executable, "-c", example], text=True) == "True\n":
        pytest.skip("this torch's gelu is right on a view of rank 6")
    options = {"dtypes": "float32", "checks": "forward", "level": "quick", "jobs": 1}
    report = check("gelu", "torch.nn.functional:gelu", backend="torch", **options)
    assert symptoms(report) == {"uninitialised memory in the output"}


def test_a_result_must_survive_the_next_call(judge):
    buffers = {}

    def kernel(x, w):
        return buffers.setdefault(x.shape, torch.zeros(x.shape)).copy_(x * x * w)

    assert symptoms(judge(kernel, checks="forward")) == {"overwrites its output in the next call"}


def test_a_cache_must_not_outlive_the_values_that_it_was_made_from(judge):
    squares = {}

    def kernel(x, w):
        return squares.setdefault(id(x), (x, x * x))[1] * w

    assert failing(judge(kernel, checks="forward")) == {"refilled"}


def spoils_what_it_saved(ctx, g):
    return ctx.slope.mul_(g).clone(), ctx.square * g


def save_products(ctx, x, w, y):
    ctx.slope, ctx.square = 2 * x * w, x * x


def mistakes_who_needs_one(ctx, g):
    return right(ctx, g) if ctx.needs_input_grad[0] else (None, None)


def test_faults_of_the_backward_pass_that_one_plain_call_hides(judge):
    assert failing(judge(with_backward(spoils_what_it_saved, save_products))) == {"second-backward"}
    assert failing(judge(with_backward(mistakes_who_needs_one))) == {"only:w"}
    shared = {}
    kernel = with_backward(
        lambda ctx, g: (shared["slope"] * g, shared["square"] * g),
        lambda ctx, x, w, y: shared.update(slope=2 * x * w, square=x * x),
    )
    assert failing(judge(kernel)) == {"other-call"}


def test_the_backward_pass_may_not_reuse_the_output(judge):
    def save(ctx, x, w, y):
        ctx.save_for_backward(x, w)
        ctx.y = y.detach()

    def backward(ctx, g):
        ctx.y.numpy().fill(0)
        return right(ctx, g)

    report = judge(with_backward(backward, save))
    assert symptoms(report) == {"overwrites its output in the backward pass"}


def test_the_cotangent_is_overwritten_only_by_leave(judge):
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return 2 * x * w * g, g.contiguous().mul_(x * x)

    (cause,) = judge(with_backward(backward)).causes
    assert cause.symptom == "changes its input cotangent"
    assert cause.remedy == "--allow overwrite-cotangent"
    assert judge(with_backward(backward), allow="overwrite-cotangent").ok


def test_bits_that_vary_are_a_notice_unless_the_kernel_promised_otherwise(judge):
    turns = itertools.count()

    def kernel(x, w):
        return x * x * w if next(turns) % 2 else x * (x * w)

    report = judge(kernel, checks="forward")
    assert report.ok
    assert any("different bits" in note for note in report.notes)
    report = judge(kernel, checks="forward", deterministic=True)
    assert symptoms(report) == {"two calls give different bits in the output"}


def packs_into_out(x, w, out=None):
    return x * x * w if out is None else (as_packed(out).copy_(x * x * w), out)[1]


def works_in_out(x, w, out=None):
    return x * x * w if out is None else torch.mul(x, x, out=out).mul_(w)


def adds_to_out(x, w, out=None):
    return x * x * w if out is None else out.copy_(0 * out + x * x * w)


@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        (packs_into_out, {"transposed", "strided", "sliced"}),
        (works_in_out, {"out=w"}),
        (adds_to_out, {"contiguous", "transposed", "strided", "sliced", "offset"}),
        (lambda x, w, **ignored: x * x * w, set()),
    ],
)
def test_a_kernel_with_an_out_parameter_is_called_with_one(judge, kernel, names):
    report = judge(kernel, checks="forward")
    assert failing(report) == names
    assert report.summary["unsupported"] == 0


def test_a_kernel_that_stops_short_fails_from_that_size(judge):
    def kernel(x, w):
        y = x * x * w
        y[1000:] = 0
        return y

    (cause,) = judge(kernel, level="standard", modes="eager", checks="forward").causes
    assert cause.threshold.startswith("fails from 1,001 ")


def test_rows_that_are_no_batch_are_not_repeated_although_a_loose_bound_admits_two_copies():
    def formula(x):
        return x * (1 + 0.03 * len(x))

    example = (torch.arange(256.0).cos().view(4, 64),)
    spec = from_formula(formula, example)
    spec = replace(spec, families=spec.families[:1])
    report = check(spec, formula, modes="eager", checks="forward", allow="approximate=0.1")
    assert report.ok


def test_a_slow_kernel_is_spared_the_large_call_and_told_so(judge):
    def kernel(x, w):
        time.sleep(x.numel() / 500_000)
        return x * x * w

    report = judge(kernel, level="standard", modes="eager", checks="forward", timeout=4)
    (spared,) = [result for result in report.results if not result.ran]
    assert (report.ok, spared.status) == (True, "unavailable")
    assert "would take it about" in spared.message


def test_a_variation_is_replayed_from_its_id_and_its_script_shows_the_fault(
    judge, product, tmp_path
):
    (tmp_path / "k.py").write_text(
        "import numpy as np\n"
        "def f(x, w):\n"
        "    return x * x * (np.lib.stride_tricks.as_strided(w, strides=np.empty_like(x).strides)\n"
        "        if w.strides[0] == 0 else w)\n"
    )
    impl = f"{tmp_path}/k.py:f"
    (failure,) = judge(impl, backend="scipy").failures
    report, script = replay_case(failure.id, {"product": product}, request_for([], impl))
    assert report.results[0].message == failure.message
    assert "nan" in subprocess.check_output([sys.executable, "-c", script], text=True)
