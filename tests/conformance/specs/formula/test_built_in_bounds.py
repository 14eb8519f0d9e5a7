"""The built-in operators that share the formulas' error model: sound kernels, and wrong ones."""

import math

import pytest
import torch
import torch.nn.functional as F

from opcheck.conformance import check
from opcheck.conformance.operators import built_in


def softmax_with(forward=lambda y: y, backward=lambda slope: slope):
    """It computes in float32, and its backward pass reads the saved output."""

    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, axis):
            ctx.axis, y = axis, forward(x.float().softmax(axis)).to(x.dtype)
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            y = ctx.saved_tensors[0].float()
            return backward(y * (g - (y * g).sum(ctx.axis, keepdim=True))), None

    return lambda x, axis: Softmax.apply(x, axis)


def base_2(x, axis):
    scaled = x.float() * math.log2(math.e)
    terms = torch.exp2(scaled - scaled.detach().amax(axis, keepdim=True))
    return (terms / terms.sum(axis, keepdim=True)).to(x.dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_softmax(shares, dtype):
    tiny = torch.finfo(torch.float32).tiny
    sound = {
        "saved output": softmax_with(),
        "flushes": softmax_with(lambda y: y * (y >= tiny)),
        "base 2": base_2,
    }
    wrong = {
        "a tenth more": softmax_with(lambda y: y * (1.1 if y.shape[-1] > 32 else 1)),
        "no gradient": softmax_with(backward=lambda slope: slope * (slope.shape[-1] != 4099)),
    }

    def chosen(planned):
        return planned.size < 20_000

    found = shares(built_in()["softmax"], sound | wrong, dtype, level="standard", chosen=chosen)
    assert {name for name, share in found.items() if share > 1} == set(wrong), found


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, product, a, b):
        ctx.product = product
        ctx.save_for_backward(a, b)
        return product(a.float(), b.float()).to(a.dtype)

    @staticmethod
    def backward(ctx, g):
        a, b, g = (x.float() for x in (*ctx.saved_tensors, g))
        return None, ctx.product(g, b.T), ctx.product(a.T, g)


def tf32(x):
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def three_tf32(a, b):
    return tf32(a - tf32(a)) @ tf32(b) + tf32(a) @ tf32(b - tf32(b)) + tf32(a) @ tf32(b)


def products(shares, dtype, allow=(), **ways):
    def chosen(planned):
        return planned.size < 400_000 and {x.ndim for x in planned.case.arrays} == {2}

    kernels = {name: lambda a, b, way=way: Product.apply(way, a, b) for name, way in ways.items()}
    found = shares(
        built_in()["matmul"], kernels, dtype, level="standard", chosen=chosen, allow=allow
    )
    return {name for name, share in found.items() if share > 1}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_matmul_in_16_bits(shares, dtype):
    def rounds_its_total(a, b):
        total = torch.zeros(len(a), b.shape[1])
        for start in range(0, len(b), 64):
            total += a[:, start : start + 64] @ b[start : start + 64]
            total = total.to(getattr(torch, dtype)).float()
        return total

    failing = products(
        shares,
        dtype,
        sound=torch.mm,
        short=lambda a, b: a @ b * (0.8 if len(b) > 1024 else 1),
        rounds=rounds_its_total,
    )
    assert failing == {"short", "rounds"}


@pytest.mark.parametrize(("allow", "failing"), [((), {"one"}), (("tf32",), set())])
def test_matmul_in_tf32(shares, allow, failing):
    ways = {"three": three_tf32, "one": lambda a, b: tf32(a) @ tf32(b)}
    assert products(shares, "float32", allow, **ways) == failing


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("silu", F.silu),
        ("silu", lambda x: x * torch.sigmoid(x)),
        ("gelu", F.gelu),
        ("gelu", lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))),
    ],
)
def test_the_usual_activations_pass_with_a_notice_and_fail_the_tight_bound(op, kernel):
    options = {"backend": "torch", "dtypes": "float32", "checks": "forward", "level": "quick"}
    options["assume"] = "contiguous"  # torch's gelu has a fault on views.
    report = check(op, kernel, **options)
    assert report.ok, report.causes
    assert any("loses digits" in note for note in report.notes)
    assert not check(op, kernel, bounds="tight", **options).ok


def flushed(x):
    return x * (abs(x) >= 2.0**-126)


@pytest.mark.parametrize(
    ("kernel", "remedy"),
    [
        (lambda x: flushed(x).tanh(), "--allow flush-to-zero"),
        (lambda x: x.tanh() * (1 + 1e-4 * (abs(x) < 1)), "--allow approximate=0.0001"),
        (lambda x: x.tanh() * (1 + 0.1 * x.isfinite()), ""),
    ],
)
def test_an_elementwise_failure_names_the_contract_that_excuses_it(kernel, remedy):
    report = check(
        "tanh", kernel, backend="torch", dtypes="float32", checks="forward", level="quick"
    )
    assert {cause.remedy for cause in report.causes} == {remedy}
