"""Formulas on which the bound is hard to get right, each with sound kernels and wrong ones."""

from dataclasses import dataclass, field

import pytest

from opcheck.conformance import from_formula
from opcheck.conformance.operators import built_in

torch = pytest.importorskip("torch")
F = torch.nn.functional


def R(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def two(*shape):
    return R(2, *shape).unbind()


def B(*shape):
    return R(*shape).bfloat16()


def in_float64(formula):
    def kernel(*args):
        y = formula(*(x.double() if x.is_floating_point() else x for x in args))
        return y.to(args[0].dtype) if y.is_floating_point() else y

    return kernel


@dataclass
class Row:
    formula: object
    args: tuple
    sound: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    families: tuple = ()
    """The only ones tried, beside the typical cases."""
    allow: tuple = ()


def newton_schulz(x, steps=5):
    x = x / x.norm()
    for _ in range(steps):
        a = x @ x.mT
        x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
    return x


def sinkhorn(x, rounds=20):
    p = (3 * x).exp()
    for _ in range(rounds):
        p = p / p.sum(-1, True)
        p = p / p.sum(-2, True)
    return p


def transformer(x, w, activation=F.silu):
    for q, k, v, up, down in w.chunk(4):
        h = F.rms_norm(x, x.shape[-1:], eps=1e-6)
        x = x + ((h @ q) @ (h @ k).mT / x.shape[-1] ** 0.5).softmax(-1) @ (h @ v)
        x = x + activation(F.rms_norm(x, x.shape[-1:], eps=1e-6) @ up) @ down
    return x


def quantised(x, top=127):
    return (x / x.abs().amax(-1, True) * top).round().to(torch.int8)


def last_maximum(x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1)


def on_ties(x, index):
    return torch.where((x == x.amax(-1, True)).sum(-1) > 1, index, x.argmax(-1))


def attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def rms(x):
    return (x.pow(2).mean(-1, True) + 1e-6).sqrt()


def fused_twice(x, temperature=1e-6):
    """The sum rounds the scaled scores, and the numerator does not."""
    scaled = x * (1 / temperature)
    peak = scaled.amax(-1, True).detach()
    return (x.double() / temperature - peak).float().exp() / (scaled - peak).exp().sum(-1, True)


def in_parts(a, b, count):
    parts = zip(a.tensor_split(count, -1), b.tensor_split(count, -2), strict=True)
    return sum(x @ y for x, y in parts)


def bilinear(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear")


def experts(x, router, w, shift=0):
    chosen, y = (x @ router).argmax(-1), torch.zeros_like(x)
    for e in range(len(w)):
        (rows,) = torch.where(chosen == e)
        y = y.index_add(0, rows, x[rows] @ w[(e + shift) % len(w)])
    return y


def sorted_and_back(x, ids, **options):
    order = ids.argsort(**options)
    return torch.empty_like(x).index_copy(0, order, x[order].tanh())


def rotary(x, angles, sign=1):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), sign * angles)).flatten(
        -2
    )


def rotary_by_parts(x, angles):
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)


def by_fft(x, w):
    n = 2 * x.shape[-1]
    return torch.fft.irfft(torch.fft.rfft(x, n) * torch.fft.rfft(w, n), n)[..., : x.shape[-1]]


def directly(x, w):
    return F.conv1d(F.pad(x, (len(w) - 1, 0))[:, None], w.flip(0)[None, None])[:, 0]


VALUES = ("scales", "offsets", "outliers", "constant-rows", "small-integers", "non-finite")
IDS = (R(40).abs() * 2).long()
ROWS = {
    "a doubtful index frees no other entry": Row(
        lambda v, s: v[s.argsort()],
        two(8192),
        sound=[lambda v, s: v.flip(0)[s.flip(0).argsort()]],
        wrong=[lambda v, s: v[s.argsort()] * (torch.arange(len(v)) < len(v) / 2)],
        families=("small-integers",),
    ),
    "Newton-Schulz": Row(
        newton_schulz,
        (B(16, 32),),
        wrong=[lambda x: newton_schulz(x, 0), lambda x: newton_schulz(x, 4)],
    ),
    "Sinkhorn": Row(sinkhorn, (R(8, 12),), wrong=[lambda x: sinkhorn(x, 10)]),
    "transformer": Row(
        transformer,
        (B(12, 32), B(20, 32, 32) / 32**0.5),
        wrong=[lambda x, w: transformer(x, w, F.gelu)],
    ),
    "a rounded integer is a neighbour": Row(
        quantised,
        (B(4, 32),),
        sound=[lambda x: quantised(x.float())],
        wrong=[lambda x: quantised(x, 128)],
        families=VALUES,
    ),
    "an index is one of its rivals": Row(
        lambda x: x.argmax(-1),
        (R(4, 300),),
        sound=[last_maximum],
        wrong=[lambda x, n=n: on_ties(x, n) for n in (-1, 300, 0)],
        families=VALUES,
    ),
    "rivals go through integer steps": Row(
        lambda x: (x.argmax(-1).int() * 2 + 1)[:, None].repeat(1, 2),
        (R(4, 30),),
        sound=[lambda x: (last_maximum(x).int() * 2 + 1)[:, None].repeat(1, 2)],
        wrong=[lambda x: (on_ties(x, 7).int() * 2 + 1)[:, None].repeat(1, 2)],
        families=VALUES,
    ),
    "a stable sort keeps ties": Row(
        lambda ids: ids.argsort(stable=True),
        (IDS,),
        wrong=[lambda ids: len(ids) - 1 - ids.flip(0).argsort(stable=True)],
    ),
    "another sort need not": Row(
        lambda ids: ids.argsort(),
        (IDS,),
        sound=[lambda ids: len(ids) - 1 - ids.flip(0).argsort(stable=True)],
        wrong=[lambda ids: ids.argsort().roll(1)],
    ),
    "tied indices are each taken once": Row(
        lambda x: x.topk(3).indices.int(),
        (R(4, 30),),
        sound=[lambda x: (x.shape[-1] - 1 - x.flip(-1).topk(3).indices).int()],
        wrong=[lambda x: (x[:, None] == x.topk(3).values[..., None]).int().argmax(-1).int()],
        families=("small-integers",),
    ),
    "an order that is undone does not count": Row(
        sorted_and_back,
        (R(40, 6), IDS),
        sound=[lambda x, ids: x.tanh()],
        wrong=[lambda x, ids: x.tanh() * 1.001],
    ),
    "a NaN goes through a softmax": Row(
        lambda x: x.softmax(-1),
        (R(4, 64),),
        wrong=[lambda x: x.softmax(-1).nan_to_num()],
        families=("non-finite",),
    ),
    "a NaN goes through attention": Row(
        attention,
        R(3, 2, 9, 16).unbind(),
        wrong=[lambda q, k, v: (q @ k.mT / 4).softmax(-1).nan_to_num() @ v],
        families=("non-finite",),
    ),
    "a small bias shows in all entries together": Row(
        lambda x, w: x / rms(x) * w,
        (B(4, 64), B(64)),
        sound=[lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), lambda x, w: x * w * (1 / rms(x))],
        wrong=[lambda x, w: (x.float() / rms(x.float()) * w * 1.01).bfloat16()],
    ),
    "a softmax at a tiny temperature": Row(
        lambda x: (x / 1e-6).softmax(-1),
        (torch.tensor([[3.3, 0.0]]),),
        sound=[lambda x: (x / 1e-6 - (x / 1e-6).logsumexp(-1, True)).exp()],
        wrong=[fused_twice, lambda x: (x / 1e-6).softmax(-1) * 0.953],
        families=("constant-rows",),
    ),
    "lerp": Row(
        lambda m, g: m * 0.99 + g * 0.01,
        two(4, 64),
        sound=[lambda m, g: (m - g) * 0.99 + g, lambda m, g: m.lerp(g, 0.01)],
        wrong=[
            lambda m, g: m * 0.99 + g * 0.0101,
            lambda m, g: (m * 0.99 + g * 0.01).nan_to_num(torch.nan),
        ],
        families=(*VALUES, "masks"),
    ),
    "lerp in place, of a square": Row(
        lambda v, g: v.clone().mul_(0.999).addcmul_(g, g, value=0.001),
        two(4, 64),
        sound=[lambda v, g: (v - g * g) * 0.999 + g * g],
        wrong=[lambda v, g: v * 0.999 + g * g * 0.00101],
        families=VALUES[:3],
    ),
    "lerp by a tensor": Row(
        lambda a, b: a * b.sigmoid() + (1 - b.sigmoid()) * b,
        two(4, 64),
        sound=[lambda a, b: (a - b) * b.sigmoid() + b],
        wrong=[lambda a, b: (a - b) * b.sigmoid() + b * 1.0001],
        families=VALUES[:3],
    ),
    "three terms in another order": Row(
        lambda x, y, b: x + y - b,
        (*(x.bfloat16() for x in two(16, 64)), B(64)),
        sound=[lambda x, y, b: x + (y - b), lambda x, y, b: x - b + y],
        wrong=[lambda x, y, b: x + y - b * 1.05],
        families=VALUES,
    ),
    "a mask of floats is exact": Row(
        lambda x, mask: (x + (1 - mask.to(x.dtype)) * -1e9).softmax(-1) + x * (mask == 1),
        (B(6, 16), (R(6, 16) > 0).float()),
        wrong=[
            lambda x, mask: (x * 1.2 + (1 - mask.to(x.dtype)) * -1e9).softmax(-1) + x * (mask == 1)
        ],
    ),
    "labels of floats are exact": Row(
        lambda x, labels: torch.where(labels == 1, x, x * (labels == -1) * 2),
        (R(6, 16), R(6, 16).sign()),
        wrong=[lambda x, labels: torch.where(labels == 1, x, x * (labels == -1) * 2.001)],
    ),
    "sigmoid": Row(
        lambda x: 1 / (1 + (-x).exp()),
        (R(4, 64),),
        sound=[torch.sigmoid],
        wrong=[lambda x: (x * 1.0001).sigmoid()],
        families=VALUES,
    ),
    "factors that underflow in another order": Row(
        lambda x, w: x / rms(x) * w,
        (R(4, 64), R(64)),
        sound=[lambda x, w: x * w / rms(x)],
        wrong=[lambda x, w: x * (x.abs() > 1.2e-38) / rms(x) * w],
        families=VALUES,
    ),
    "a number that Python holds": Row(
        lambda x: x - x.mean().item(),
        (R(4, 64),),
        sound=[lambda x: x - (x.flip(0).sum(0).sum() / x.numel()).item()],
        wrong=[lambda x: x - x[:, 1:].mean().item()],
        families=VALUES,
    ),
    "a branch that Python takes": Row(
        lambda x: x + 1 if (x / 3).sum() > 0 else x - 1,
        (torch.tensor([1.0, 2.0, 4.0, -7.0]),),
        sound=[
            lambda x: x + 1 if x.sum() >= 0 else x - 1,
            lambda x: x + 1 if x.sum() > 0 else x - 1,
        ],
        wrong=[lambda x: x + 1],
    ),
    "zero meets an infinity": Row(
        bilinear,
        (R(1, 2, 5, 6).double(),),
        wrong=[lambda x: bilinear(x).nan_to_num()],
        families=("non-finite", "masks"),
    ),
    "split-k is not sound by default": Row(
        torch.matmul, (B(8, 512), B(512, 12)), wrong=[lambda a, b: in_parts(a, b, 4)]
    ),
    "split-k": Row(
        torch.matmul,
        (B(8, 512), B(512, 12)),
        sound=[lambda a, b, n=n: in_parts(a, b, n) for n in (2, 4, 16)],
        wrong=[lambda a, b: in_parts(a, b, 512)],
        families=(*VALUES, "aligned"),
        allow=("split-k",),
    ),
    "a mask decides the shape": Row(
        lambda x: x[x > x.mean()].sum(),
        (B(4, 64),),
        wrong=[lambda x: x[x > 0.2].sum()],
        families=VALUES,
    ),
    "experts": Row(
        experts,
        (B(24, 16), B(16, 3), B(3, 16, 16)),
        wrong=[lambda x, router, w: experts(x, router, w, 1)],
    ),
    "rotary": Row(
        rotary,
        (R(5, 16), R(5, 8)),
        sound=[rotary_by_parts],
        wrong=[lambda x, angles: rotary(x, angles, -1), lambda *a: rotary(*a) * 1.0001],
        families=VALUES[:5],
    ),
    "FFT": Row(
        by_fft,
        (R(3, 50), R(50)),
        sound=[directly],
        wrong=[lambda x, w: by_fft(x, w) * 1.0001, lambda x, w: directly(x.nan_to_num(), w)],
        families=("non-finite", "parted-axes"),
    ),
    "solve": Row(
        lambda a, b: torch.linalg.solve(a, b),
        (R(6, 6) + 4 * torch.eye(6), R(6, 3)),
        sound=[lambda a, b: torch.linalg.lstsq(a, b, driver="gels").solution],
        wrong=[lambda a, b: torch.linalg.solve(a.half().float(), b)],
        families=VALUES[:3],
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_sound_kernels_pass_and_wrong_ones_fail(name, worst_errors):
    row = ROWS[name]
    sound = dict(enumerate([row.formula, in_float64(row.formula), *row.sound]))
    worst = worst_errors(
        from_formula(lambda *args: row.formula(*args), row.args, name="formula"),
        sound | {f"wrong {i}": kernel for i, kernel in enumerate(row.wrong)},
        str(row.args[0].dtype).removeprefix("torch."),
        chosen=lambda planned: planned.case.is_typical or planned.family in row.families,
        allow=row.allow,
    )
    assert not {name: one for name, one in worst.items() if (one.share > 1) == (name in sound)}


def test_the_catalogues_attention_demands_a_nan_too(shares):
    def sound(*arrays, **options):
        wide = (x.double() for x in arrays)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(*wide, **options).float()

    def wrong(query, key, *rest, **options):
        return sound(*(x.where(~x.isnan(), 0) for x in (query, key)), *rest, **options)

    found = shares(
        built_in()["scaled_dot_product_attention"],
        {"sound": sound, "wrong": wrong},
        "float32",
        chosen=lambda planned: planned.family == "non-finite",
    )
    assert found["sound"] <= 1 < found["wrong"]
