"""Kinds of fault from public bug reports, each planted beside a sound twin."""

from dataclasses import replace

import numpy as np
import pytest

from opcheck.conformance import UsageError, check
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.engine.variations import choice
from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.operators import built_in
from opcheck.conformance.registry import request_for

torch = pytest.importorskip("torch")
USUAL = {"backend": "torch", "dtypes": "float32", "devices": "cpu", "modes": "eager", "jobs": 1}


def judge(op, kernel, **options):
    # A copy is no built-in spec, which spares the second opinion.
    spec = replace(built_in()[op], invalid=())
    return check(spec, kernel, **USUAL | {"checks": "forward"} | options)


def softmax_with(change):
    def kernel(x, axis=-1):
        y = torch.softmax(x, axis)
        if x.ndim == 2 and axis == -1 and x.numel():
            change(x, y)
        return y

    return kernel


def matmul_with(change):
    def kernel(a, b):
        y = a @ b
        if a.ndim == b.ndim == 2:
            change(a, b, y)
        return y

    return kernel


def unscaled_tail(x, y):
    if x.shape[1] % 8 == 1 and x.shape[1] > 8:
        y[:, -1] = (x[:, -1] - x.amax(1)).exp()


def packed(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def stale_if_empty(a, b):
    return torch.empty((a @ b).shape) if not a.shape[-1] else a @ b


def softmax_into_packed(x, axis=-1, out=None):
    y = torch.softmax(x, axis)
    return y if out is None else (packed(out).copy_(y), out)[1]


def stops_at(count):
    def kernel(x):
        y = torch.tanh(x).clone(memory_format=torch.contiguous_format)
        y.view(-1)[count:] = 0
        return y

    return kernel


@pytest.mark.parametrize(
    ("op", "twin"),
    [
        (
            "softmax",
            lambda x, axis=-1, out=None: (
                torch.softmax(x, axis) if out is None else out.copy_(torch.softmax(x, axis))
            ),
        ),
        ("matmul", lambda a, b: a @ b),
        ("tanh", stops_at(2**40)),
    ],
)
def test_the_sound_twins_pass(op, twin):
    assert judge(op, twin, checks=["forward", "grad"]).ok


@pytest.mark.parametrize(
    ("op", "kernel", "words"),
    [
        ("softmax", softmax_with(unscaled_tail), ""),
        ("softmax", softmax_into_packed, ""),
        ("softmax", softmax_with(lambda x, y: y.mul_(1 + 0.01 * (x.shape[1] > 2**16))), "65,537"),
        ("softmax", softmax_with(lambda x, y: y[1024:].zero_()), "fails from 1,025 rows"),
        ("matmul", stale_if_empty, ""),
        ("matmul", matmul_with(lambda a, b, y: a.stride(0) or y.zero_()), ""),
        ("matmul", matmul_with(lambda a, b, y: y.copy_(a[:, :8192] @ b[:8192])), "8,193"),
        ("matmul", matmul_with(lambda a, b, y: y[128:256, 128:256].neg_()), "from 129 rows"),
        ("matmul", matmul_with(lambda a, b, y: len(a) % 64 or len(b) % 64 or y.mul_(1.01)), ""),
        ("tanh", stops_at(2**20), "fails from 1,048,577"),
    ],
)
def test_a_fault_of_size_or_layout_fails_at_the_default_level(op, kernel, words):
    report = judge(op, kernel)
    assert not report.ok
    assert any(words in cause.threshold for cause in report.causes), report.causes


def test_a_cotangent_of_stride_0_that_is_read_as_packed():
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, axis):
            ctx.axis, y = axis, torch.softmax(x, axis)
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            (y,), g = ctx.saved_tensors, packed(g) if 0 in g.stride() else g
            return y * (g - (y * g).sum(ctx.axis, keepdim=True)), None

    report = judge(
        "softmax", lambda x, axis=-1: Softmax.apply(x, axis), checks="grad", level="quick"
    )
    assert {r.number.partition("@")[0] for r in report.failures} >= {"cotangent:expanded"}


def test_level_deep_passes_two_to_the_31_entries():
    """The call itself takes 8 GiB, and docs/verdicts.md has its result."""
    silu = built_in()["silu"]
    bases = [Base(silu, p.case, "bfloat16") for p in plan_cases(silu, ["bfloat16"], 0, "quick")]
    (vast,) = [v for v in choice.variations_of(silu) if v.name == "vast"]
    fitted, _ = vast.applied(max((b for b in bases if vast.applied(b)), key=vast.prefers))
    assert (vast.level, fitted.length > 2**31) == ("deep", True)


def test_a_write_past_the_output_that_the_launcher_allocated():
    def kernel(x, more=1):
        y = torch.empty(x.shape).copy_(torch.tanh(x))
        if x.numel():
            address = y.data_ptr() + 4 * (y.numel() - 1 + more)
            np.ctypeslib.as_array((np.ctypeslib.ctypes.c_float * 1).from_address(address))[0] += 0
        return y

    (cause,) = judge("tanh", kernel, level="quick").causes
    assert cause.symptom == "writes outside an array that it allocated"
    assert judge("tanh", lambda x: kernel(x, 0), level="quick").ok


def test_a_second_derivative_that_is_nan_far_from_the_diagonal():
    def sound(x, y):
        is_first = (x > y) | x.isnan()
        high, low = torch.where(is_first, x, y), torch.where(is_first, y, x)
        return high + (low - high).clamp(min=-1000).exp().log1p()

    options = {"checks": "grad2", "dtypes": "float64", "level": "quick"}
    assert judge("logaddexp", sound, **options).ok
    report = judge("logaddexp", torch.logaddexp, **options)
    assert {cause.fault.kind for cause in report.causes} == {"nan"}


@pytest.mark.parametrize("op", ["tanh", "softmax", "eigvalsh"])
def test_a_backward_pass_that_is_cut_off_from_the_graph_has_a_wrong_second_derivative(op):
    sound = {"tanh": torch.tanh, "softmax": lambda x, axis=-1: x.softmax(axis)}.get(
        op, torch.linalg.eigvalsh
    )

    def detaching(x, **params):
        class Once(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return sound(x, **params)

            @staticmethod
            def backward(ctx, g):
                with torch.enable_grad():
                    leaf = x.detach().requires_grad_()
                    return torch.autograd.grad(sound(leaf, **params), leaf, g)

        return Once.apply(x)

    options = {"checks": "grad2", "dtypes": "float64", "level": "quick"}
    assert "wrong second derivative of x" in {
        c.symptom for c in judge(op, detaching, **options).causes
    }
    own = judge(op, sound, **options)
    assert not [r for r in own.failures if r.problems[0].fault.kind == "value"]


def test_mixed_dtypes_must_give_the_wider_one_at_its_accuracy():
    options = {"checks": "promotion", "dtypes": "float64", "level": "quick"}
    assert judge("atan2", torch.atan2, **options).ok
    report = judge("atan2", lambda y, x: torch.atan2(y, x).to(y.dtype), **options)
    assert "wrong dtype of the output" in {p.symptom for r in report.failures for p in r.problems}
    assert not judge("atan2", lambda y, x: torch.atan2(y, x.to(y.dtype)).double(), **options).ok
    with pytest.raises(UsageError, match="nothing was checked"):
        judge("tanh", torch.tanh, **options)


def test_naming_static_mode_on_torch_asks_for_inductor():
    tanh = [built_in()["tanh"]]
    assert request_for(tanh, modes="static").compiler_level("torch") == "deep"
    assert request_for(tanh).compiler_level("torch") == "standard"


def test_the_static_sample_has_each_flag_with_each_squareness_and_rank():
    cases = [p for p in plan_cases(built_in()["ormqr"], ["float32"], 0, "standard") if p.valid]

    def pairs(chosen):
        forms = [(p.case.params.get("left", True), p.case.arrays[0].shape) for p in chosen]
        forms = [(left, shape) for left, shape in forms if 0 not in shape]
        squares = {(left, shape[-1] == shape[-2]) for left, shape in forms}
        return squares, {(left, min(len(shape), 4)) for left, shape in forms}

    assert pairs(p for p in cases if p.static) == pairs(cases)
