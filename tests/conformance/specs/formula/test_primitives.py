"""Each error rule: its exact values against mpmath, and its bound against real runs."""

import math

import mpmath as mp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opcheck.conformance.bounds.rounding.rules import RULES
from opcheck.conformance.bounds.rounding.shadow import Shadow
from opcheck.conformance.bounds.rounding.variances import BACKWARD_MARGIN, MARGIN
from opcheck.conformance.model import Contract

PICKS = torch.tensor([[0, 2, 2, 5, 1, 4]] * 4)
MASK = PICKS > 1


def each(function, arguments=1):
    return np.frompyfunc(function, arguments, 1)


def windows(x, size):
    return np.lib.stride_tricks.sliding_window_view(x, (size, size))


def image(x, rank=2):
    return x.reshape(1, 1, *{1: (24,), 2: (4, 6), 3: (2, 3, 4)}[rank])


def resized(x, rank, mode):
    return F.interpolate(image(x, rank), scale_factor=2, mode=mode)


def padded(x, rank, mode):
    return F.pad(image(x, rank), (1, 1) * rank, mode)


def added(x, y):
    total = y.copy()
    np.add.at(total, (np.arange(4)[:, None], PICKS.numpy()), x)
    return total


# Each entry: the torch form, and the same on arrays of mpmath's numbers. Both arguments are 4 x 6,
# x within ±0.9 and y from 1.1 to 2.9.
COMPUTING = {
    **{
        name: (lambda x, y, name=name: getattr(torch, name)(x), lambda x, y, f=f: each(f)(x))
        for name, f in {
            **{
                n: getattr(mp, n)
                for n in ["exp", "expm1", "log1p", "sigmoid", "tanh", "sin", "cos", "tan"]
            },
            **{
                n: getattr(mp, n)
                for n in ["asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh"]
            },
            **{n: getattr(mp, n) for n in ["erf", "erfc", "erfinv", "floor", "ceil", "sign"]},
            "exp2": lambda x: 2**x,
            "abs": abs,
            "neg": lambda x: -x,
            "sgn": mp.sign,
            "round": mp.nint,
            "relu": lambda x: max(x, 0),
            "nan_to_num": lambda x: x,
        }.items()
    },
    **{
        name: (lambda x, y, name=name: getattr(torch, name)(y), lambda x, y, f=f: each(f)(y))
        for name, f in {
            **{n: getattr(mp, n) for n in ["log", "log10", "sqrt", "acosh"]},
            "log2": lambda y: mp.log(y, 2),
            "rsqrt": lambda y: 1 / mp.sqrt(y),
            "reciprocal": lambda y: 1 / y,
            "trunc": mp.floor,
        }.items()
    },
    **{
        name: (lambda x, y, n=name: getattr(torch, n)(y, x), lambda x, y, f=f: each(f, 2)(y, x))
        for name, f in {
            **dict.fromkeys(["maximum", "fmax", "clamp_min"], max),
            **dict.fromkeys(["minimum", "fmin", "clamp_max"], min),
            **{"add": mp.fadd, "sub": mp.fsub, "mul": mp.fmul, "div": mp.fdiv, "pow": mp.power},
            **{"atan2": mp.atan2, "hypot": mp.hypot, "rsub": lambda y, x: x - y},
            "copysign": lambda y, x: y * mp.sign(x),
            "remainder": lambda y, x: y % x,
            "fmod": lambda y, x: y % abs(x),
        }.items()
    },
    "floor_divide": (lambda x, y: y.detach() // 0.5 * x, lambda x, y: each(mp.floor)(y * 2) * x),
    "clamp": (lambda x, y: x.clamp(-0.5, 0.25), lambda x, y: x.clip(-0.5, 0.25)),
    "hardtanh": (lambda x, y: F.hardtanh(2 * x), lambda x, y: (2 * x).clip(-1, 1)),
    "where": (lambda x, y: x.where(y > 2, y), lambda x, y: np.where(y > 2, x, y)),
    "isnan": (lambda x, y: x.where(~y.isnan(), y), lambda x, y: x),
    "sum": (lambda x, y: x.sum(1), lambda x, y: x.sum(1)),
    "trace": (lambda x, y: x.float().trace(), lambda x, y: x.trace()),
    "cumsum": (lambda x, y: x.cumsum(1), lambda x, y: x.cumsum(1)),
    "prod": (lambda x, y: y.float().prod(1), lambda x, y: y.prod(1)),
    "cumprod": (lambda x, y: y.float().cumprod(1), lambda x, y: y.cumprod(1)),
    "logcumsumexp": (
        lambda x, y: x.float().logcumsumexp(1),
        lambda x, y: each(mp.log)(each(mp.exp)(x).cumsum(1)),
    ),
    "mm": (lambda x, y: x @ y.T, lambda x, y: x @ y.T),
    "bmm": (lambda x, y: torch.einsum("bi,bi->b", x, y), lambda x, y: (x * y).sum(1)),
    "mv": (lambda x, y: x @ y[0], lambda x, y: x @ y[0]),
    "dot": (lambda x, y: x[0] @ y[0], lambda x, y: x[0] @ y[0]),
    "convolution": (
        lambda x, y: F.conv2d(image(x), y[None, None, :3, :3], y[3, :1]),
        lambda x, y: (windows(x, 3) * y[:3, :3]).sum((2, 3)) + y[3, 0],
    ),
    "avg_pool2d": (
        lambda x, y: F.avg_pool2d(image(x), 3, 1),
        lambda x, y: windows(x, 3).sum((2, 3)) / 9,
    ),
    "max_pool2d": (
        lambda x, y: F.max_pool2d(image(x), 3, 1),
        lambda x, y: windows(x, 3).max((2, 3)),
    ),
    "max_pool3d": (
        lambda x, y: F.max_pool3d(image(x.float(), 3), (2, 3, 2)),
        lambda x, y: x.reshape(6, 2, 2).max((0, 2)),
    ),
    "scatter_add": (lambda x, y: y.float().scatter_add(1, PICKS, x.float()), added),
    "amax": (lambda x, y: x.amax(1) - x.amin(1), lambda x, y: x.max(1) - x.min(1)),
    "max": (lambda x, y: x.max(1)[0] - x.min(1)[0], lambda x, y: x.max(1) - x.min(1)),
    "sort": (lambda x, y: x.sort()[0], lambda x, y: np.sort(x)),
    "topk": (lambda x, y: x.topk(2)[0], lambda x, y: np.sort(x)[:, :-3:-1]),
    "median": (lambda x, y: x.median(1)[0] + x.kthvalue(3)[0], lambda x, y: 2 * np.sort(x)[:, 2]),
    "cummax": (lambda x, y: x.cummax(1)[0], lambda x, y: np.maximum.accumulate(x, 1)),
    "cummin": (lambda x, y: x.cummin(1)[0], lambda x, y: np.minimum.accumulate(x, 1)),
    "softmax": (
        lambda x, y: x.softmax(0),
        lambda x, y: each(mp.exp)(x) / each(mp.exp)(x).sum(0),
    ),
    "layer_norm": (
        lambda x, y: F.layer_norm(x.T, (4,), eps=0).T,
        lambda x, y: (x - x.sum(0) / 4) / each(mp.sqrt)(((x - x.sum(0) / 4) ** 2).sum(0) / 4),
    ),
    "gelu": (lambda x, y: F.gelu(x), lambda x, y: x * each(mp.ncdf)(x)),
}
# These are linear in x, with weights that float64 holds. Unit vectors read the weights off.
LINEAR = {
    "cat": lambda x: torch.stack([torch.cat([x, x.flip(0)]), x.roll(1).repeat(2, 1)]),
    "tril": lambda x: x.tril() - x.triu(1) + torch.diag_embed(x.diagonal())[:, :1],
    "index": lambda x: x[:, PICKS[0]] + x.index_select(1, PICKS[0]) + x.gather(1, PICKS),
    "take": lambda x: x.take(PICKS) + x.masked_select(MASK)[0],
    "embedding": lambda x: F.embedding(PICKS, x.float().T),
    "pad": lambda x: F.pad(x, (1, 2))[1:3, 2],
    "scatter": lambda x: x.scatter(1, PICKS[:, :2], x[:, 2:4]).index_copy(0, PICKS[0, :2], x[:2]),
    "masked_scatter": lambda x: x.masked_scatter(MASK, x.flip(1)),
    "slice_scatter": lambda x: x.slice_scatter(x[:1], 0, 2, 3).select_scatter(x[0], 0, 1),
    "diagonal_scatter": lambda x: x.diagonal_scatter(x[0, :4]),
    "index_add": lambda x: x.float().index_add(1, PICKS[0], x.float()),
    "index_put": lambda x: x.float().index_put((PICKS[0, :3],), x[:3].float(), accumulate=True),
    "unfold": lambda x: x.float().unfold(1, 3, 1),
    "im2col": lambda x: F.unfold(image(x.float()), 2),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x.view(1, 4, 2, 3), 2),
    "avg_pool3d": lambda x: F.avg_pool3d(image(x.float(), 3), 2, 1),
    "adaptive2d": lambda x: F.adaptive_avg_pool2d(image(x), (2, 4)),
    "adaptive3d": lambda x: F.adaptive_avg_pool3d(image(x.float(), 3), (1, 2, 2)),
    **{
        f"{mode}{rank}": lambda x, rank=rank, mode=mode: padded(x.float(), rank, mode)
        for rank in (1, 2, 3)
        for mode in ("reflect", "replicate")
    },
    **{
        f"{mode}{rank}": lambda x, rank=rank, mode=mode: resized(x.float(), rank, mode)
        for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1)
        for mode in ("nearest", linear)
    },
}


def by_weights(function):
    def exact(x, y):
        rows = [function(unit.view(4, 6)).flatten().double() for unit in torch.eye(24)]
        return x.ravel() @ torch.stack(rows).numpy().astype(object)

    return lambda x, y: function(x), exact


PRIMITIVES = COMPUTING | {name: by_weights(function) for name, function in LINEAR.items()}


def run(function, dtype, seed):
    """The arguments; then for the result and each gradient, a real run and its estimate."""
    torch.manual_seed(seed)
    x = (torch.randperm(24).view(4, 6) + torch.rand(4, 6) / 2 - 11.75) * 0.075
    args = [v.to(dtype).requires_grad_() for v in (x, 1.1 + 1.8 * torch.rand(4, 6))]
    shadow, own = Shadow(Contract()), function(*args)
    cotangent = torch.rand(own.shape).to(own.dtype)
    for tensor in (*args, cotangent):
        shadow.disturb(tensor, "float32")
    with shadow.running(backward=False):
        result = function(*args)
    with shadow.running(backward=True):
        slopes = torch.autograd.grad(result, args, cotangent, materialize_grads=True)
    own_slopes = torch.autograd.grad(own, args, cotangent, materialize_grads=True)
    pairs = zip((own, *own_slopes), map(shadow.read, (result, *slopes)), strict=True)
    return args, cotangent, list(pairs)


def wide(tensor):
    return each(mp.mpf)(tensor.detach().double().numpy())


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_reference_and_its_gradient_are_those_of_mpmath(name):
    function, exact = PRIMITIVES[name]
    args, cotangent, ((_, result), *slopes) = run(function, torch.float32, 0)
    with mp.workprec(160):
        points, step = [wide(x) for x in args], mp.mpf(2) ** -60
        value = np.ravel(exact(*points))
        np.testing.assert_allclose(result.value.detach().ravel(), value.astype(float), 1e-12, 1e-14)
        directions = [wide(torch.rand(4, 6)) for _ in args]
        moved = np.ravel(exact(*(x + d * step for x, d in zip(points, directions, strict=True))))
        along = ((moved - value) / step) @ np.ravel(wide(cotangent))
        ours = sum((wide(s.value) * d).sum() for (_, s), d in zip(slopes, directions, strict=True))
    # Some of torch's backward formulas hold a constant, such as log 2, as a double.
    assert math.isclose(ours, along, rel_tol=1e-11, abs_tol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_bound_holds_a_real_run_and_is_not_idle(name, dtype):
    _, _, pairs = run(PRIMITIVES[name][0], dtype, 1)
    for (own, estimate), margin in zip(pairs, (MARGIN, *[BACKWARD_MARGIN] * 2), strict=True):
        allowed = margin * estimate.variances.sqrt()
        assert ((own.double() - estimate.value).abs() <= allowed).all()
        size = estimate.value.abs().max() + 1e-3
        assert allowed.median() <= 200 * torch.finfo(dtype).eps * size


def test_every_rule_that_computes_a_number_is_tried(monkeypatch):
    tried = set()
    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, lambda step, n=name, f=rule: tried.add(n) or f(step))
    for function, _ in PRIMITIVES.values():
        run(function, torch.float32, 0)
    making = "arange eye full linspace new_ ones_like"
    deciding = "all any argm bitwise_ __lshift__ __rshift__ isinf isneginf isposinf logical_"
    # Other names for rules that are tried, and the catalogue's own steps.
    aliases = "_index_put_impl _logcumsumexp _unsafe_index_put running_"
    exempt = tuple(f"{making} {deciding} {aliases}".split())
    assert not [name for name in RULES.keys() - tried if not name.startswith(exempt)]
