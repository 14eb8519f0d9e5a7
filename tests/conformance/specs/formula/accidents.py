"""Formulas whose examples mislead, each with kernels that are sound and kernels that are wrong."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import nn

T = torch.tensor
INF = math.inf


def R(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


@dataclass(frozen=True)
class Row:
    formula: object
    args: tuple
    sound: object
    wrong: object
    """It is right on the example."""
    families: str
    """Those in which a test looks: the first catches the wrong kernel."""
    options: dict = field(default_factory=dict)


def segment_sums(x, start, n):
    return torch.stack([x[s : s + k].sum(0) for s, k in zip(start, n, strict=True)])


def sums_row_by_row(x, start, n, least=0):
    """It raises on a row that does not exist."""
    spans = (torch.arange(s, s + max(k, least)) for s, k in zip(start, n, strict=True))
    return torch.stack([x[rows.clamp(max=len(x) - 1) if least else rows].sum(0) for rows in spans])


def by_expert(a, b, ids):
    out = a.new_zeros(len(a), b.shape[-1])
    for e in range(len(b)):
        out[ids == e] = a[ids == e] @ b[e]
    return out


def by_group(a, b, ids):
    rows = [a[i] @ b[g] if g >= 0 else a.new_zeros(b.shape[-1]) for i, g in enumerate(ids.tolist())]
    return torch.stack(rows)


def row_by_row(a, b, ids):
    return torch.einsum("mk,mkn->mn", a, b[ids])


def write_last_first(cache, slots, new):
    out = cache.clone()
    for i in reversed(range(len(slots))):
        out[slots[i]] = new[i]
    return out


def write_pages(cache, x, slots):
    for i, s in enumerate(slots.tolist()):
        cache[s // 4, s % 4] = x[i]


def write_flat(cache, x, slots):
    cache[slots // 4, slots % 4] = x


def write_cells(cache, x, pages, places):
    for i in range(len(x)):
        cache[pages[i], places[i]] = x[i]


def write_cells_last_first(cache, x, pages, places):
    write_cells(cache, *(y.flip(0) for y in (x, pages, places)))


def solve_by_steps(lu, pivots, b, is_pivoted=True):
    order = list(range(len(b)))
    for i, j in enumerate(pivots.tolist() if is_pivoted else ()):
        order[i], order[j - 1] = order[j - 1], order[i]
    y = torch.linalg.solve_triangular(
        lu.double(), b[order].double(), upper=False, unitriangular=True
    )
    return torch.linalg.solve_triangular(lu.double(), y, upper=True).float()


def causal_conv(x, w):
    return F.conv1d(F.pad(x, (w.shape[-1] - 1, 0)), w[:, None], groups=len(w))


def conv_by_taps(x, w):
    padded, out = F.pad(x, (w.shape[-1] - 1, 0)).double(), 0
    for k in range(w.shape[-1]):
        out = out + padded[..., k : k + x.shape[-1]] * w[:, k, None]
    return out.float()


class Norm(nn.Module):
    def __init__(self, fault="", training=True):
        super().__init__()
        self.bn, self.fault = nn.BatchNorm1d(3).train(training), fault

    def forward(self, x):
        bn = self.bn
        statistics = (bn.running_mean, bn.running_var)
        if self.fault == "never updates":
            statistics = (None, None)
        if self.fault == "ignores":
            statistics = (torch.zeros(3), torch.ones(3))
        return F.batch_norm(x, *statistics, bn.weight, bn.bias, bn.training)


class Average(nn.Module):
    """It assigns a new buffer, or else writes to the old."""

    def __init__(self, rate=0.25, in_place=False):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))
        self.rate, self.in_place = rate, in_place

    def forward(self, x):
        y, new = x - self.mean, self.mean.lerp(x.detach().mean(0), self.rate)
        if self.in_place:
            self.mean.copy_(new)
        else:
            self.mean = new
        return y


def affine(x, bias=None, relu=False):
    y = x if bias is None else x + bias
    return y.relu() if relu else y * 1


def merge(a, a_lse, b, b_lse, is_aware=True):
    """Of two partial attentions. A part with no keys has a log-sum-exp of infinity."""
    if is_aware:
        a_lse, b_lse = (torch.where(s == INF, -INF, s) for s in (a_lse, b_lse))
    weights = torch.stack([a_lse, b_lse]).softmax(0)[..., None]
    return weights[0] * a + weights[1] * b


def windowed_decode(q, k_cache, v_cache, table, lengths, window, weighs_all=False):
    rows = []
    for i, n in enumerate(lengths.tolist()):
        first = max(n - window, 0)
        k, v = (cache[table[i]].flatten(0, 1)[:n] for cache in (k_cache, v_cache))
        weights = (k[first:] @ q[i]).softmax(0)
        rows.append(F.pad(weights, (first, 0)) @ v if weighs_all else weights @ v[first:])
    return torch.stack(rows)


def masked_tail(x):
    return 2 * x * (torch.arange(x.shape[1]) < 2**16)[:, None]


def fused_softmax(x, scale):
    """The product is rounded for the maximum, and fused in the subtraction."""
    terms = (x.double() * scale - (x * scale).amax(-1, True).double()).float().exp()
    return terms / terms.sum(-1, keepdim=True)


def causal(q, k, v, from_the_end=False):
    seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(from_the_end * (len(k) - len(q)))
    return (q @ k.T).masked_fill(~seen, -INF).softmax(-1) @ v


def on(function, **fixed):
    return lambda *args: function(*args, **fixed)


LU, PIVOTS = torch.linalg.lu_factor(R(4, 4) + 3 * torch.eye(4).roll(1, 0))
GROUPS = (R(6, 4), R(3, 4, 5), T([0, 2, 1, 2, 0, 1]))
FORWARD = {"checks": "forward"}
ROWS = {
    # The integers are kept valid.
    "starts and counts": Row(
        segment_sums,
        (R(9, 4), T([0, 4]), T([4, 5])),
        sums_row_by_row,
        on(sums_row_by_row, least=1),
        "ragged lengths",
    ),
    "ids of experts": Row(
        by_expert,
        GROUPS,
        row_by_row,
        lambda a, b, ids: row_by_row(a, b, ids.clamp(max=2)),
        "lengths ragged indices",
    ),
    "distinct slots": Row(
        lambda cache, slots, new: cache.index_copy(0, slots, new),
        (R(7, 4), T([5, 0, 2]), R(3, 4)),
        write_last_first,
        lambda cache, slots, new: write_last_first(cache, slots.clamp(max=5), new),
        "ragged lengths indices",
    ),
    "slots in pages": Row(
        write_pages,
        (R(5, 4, 8), R(3, 8), T([17, 2, 9])),
        write_flat,
        lambda cache, x, slots: write_flat(cache, x, slots % 20),
        "lengths ragged",
    ),
    "pages and places": Row(
        write_cells,
        (R(5, 4, 8), R(3, 8), T([4, 1, 4]), T([1, 1, 3])),
        write_cells_last_first,
        lambda cache, x, pages, places: write_cells(cache, x, pages, places % 4),
        "lengths ragged indices",
    ),
    "a step": Row(
        lambda x, step: x * (1 / (1 - 0.9 ** step.item())),
        (R(3, 8), T(3)),
        lambda x, step: (x / (1 - 0.9 ** step.double())).float(),
        lambda x, step: x / (1 - 0.9**3),
        "integer_values lengths",
    ),
    "a divisor": Row(
        lambda a, b: a // b,
        (T([7, 9, 20, 3]), T([2, 3, 6, 5])),
        lambda a, b: (a - a % b) // b,
        lambda a, b: a.div(b, rounding_mode="trunc"),
        "integer_values lengths",
    ),
    "pivots": Row(
        torch.linalg.lu_solve,
        (LU, PIVOTS, R(4, 2)),
        solve_by_steps,
        lambda lu, pivots, b: solve_by_steps(lu, PIVOTS if len(b) == 4 else pivots, b),
        "both_signs lengths ragged",
        FORWARD,
    ),
    "int8 along a long axis": Row(
        lambda x, w: x * w.float(),
        (R(3, 300), (torch.arange(300) % 100).to(torch.int8)),
        lambda x, w: w * x,
        lambda x, w: x * w.view(torch.uint8),
        "lengths",
    ),
    "uint8 into a long axis": Row(
        lambda table, codes: table[codes.long()],
        (R(300, 4), T([3, 100, 7], dtype=torch.uint8)),
        lambda table, codes: table.index_select(0, codes.int()),
        lambda table, codes: table[codes.to(torch.int8).long()],
        "both_signs lengths",
    ),
    "sorted boundaries": Row(
        lambda x, edges: torch.bucketize(x, edges),
        (R(3, 8), T([-1.0, 0.0, 0.5, 2.0])),
        lambda x, edges: (x[..., None] > edges).sum(-1),
        lambda x, edges: (x[..., None] >= edges).sum(-1),
        "small_integers both_signs lengths",
    ),
    # The accidents of an example are left.
    "a square": Row(
        lambda x: x.mean(-1),
        (R(32, 32),),
        lambda x: x.sum(-1) / x.shape[1],
        lambda x: x.sum(-1) / x.shape[0],
        "parted_axes",
    ),
    "a batch of 1": Row(
        lambda x, residual, w: (x + residual) * w,
        (R(1, 3, 8), R(1, 3, 8).flip(1), R(8)),
        lambda x, residual, w: (x + residual.view_as(x)) * w,
        lambda x, residual, w: (x + residual[:1]) * w,
        "parted_axes",
    ),
    "a bias that is broadcast": Row(
        lambda x, bias: x + bias,
        (R(1, 3, 4, 5), R(1, 3, 1, 1)),
        lambda x, bias: x + bias.reshape(x.shape[1], 1, 1),
        lambda x, bias: (x[:1] + bias).expand_as(x).clone(),
        "parted_axes",
    ),
    "as many heads of queries as of keys": Row(
        lambda q, k: q * k.repeat_interleave(q.shape[1] // k.shape[1], 1),
        (R(5, 4, 8), R(5, 4, 8).flip(0)),
        lambda q, k: q * k[:, torch.arange(q.shape[1]) // (q.shape[1] // k.shape[1])],
        lambda q, k: q * k[:, torch.arange(q.shape[1]) % k.shape[1]],
        "parted_axes",
    ),
    "one sequence": Row(
        lambda x, offsets: torch.cat([y.cumsum(0) for y in x.tensor_split(offsets[1:-1].tolist())]),
        (R(9, 4), T([0, 9])),
        lambda x, offsets: torch.cat([y.cumsum(0) for y in x.split(offsets.diff().tolist())]),
        lambda x, offsets: x.cumsum(0),
        "ragged parted_axes",
    ),
    "k": Row(
        lambda x, k: x.topk(k).values,
        (R(3, 32), 4),
        lambda x, k: x.sort(descending=True).values[:, :k],
        lambda x, k: x.topk(4).values,
        "more_parameters",
        FORWARD,
    ),
    "negative words": Row(
        lambda w: w >> 28 & 15,
        (T([3 << 28, 12345, 7 << 28, 1 << 30], dtype=torch.int32),),
        lambda w: (w >> 28) % 16,
        lambda w: w >> 28,
        "integer_values",
    ),
    "int64": Row(
        lambda a, b: a * b + a,
        (T([7, 9, 20, 3]), T([2, 3, 6, 5])),
        lambda a, b: a * (b + 1),
        lambda a, b: (a.int() * b.int() + a.int()).long(),
        "integer_values",
    ),
    "statistics that are updated": Row(
        nn.Sequential(nn.BatchNorm1d(3)), (R(6, 3),), Norm(), Norm("never updates"), "buffers"
    ),
    "statistics that are read": Row(
        nn.Sequential(nn.BatchNorm1d(3)).eval(),
        (R(6, 3),),
        Norm(training=False),
        Norm("ignores", training=False),
        "buffers",
    ),
    "a buffer that is assigned": Row(
        Average(), (R(6, 4),), Average(in_place=True), Average(0.5), "buffers"
    ),
    "two options": Row(
        affine,
        (R(3, 8), R(8)),
        lambda x, bias=None, relu=False: affine(x, bias, relu),
        lambda x, bias=None, relu=False: affine(x, bias, relu and bias is not None),
        "option_pairs parameters absent",
    ),
    "an empty sum of one row": Row(
        torch.matmul,
        (R(2, 3, 4), R(2, 4, 5)),
        lambda a, b: torch.einsum("bmk,bkn->bmn", a, b),
        lambda a, b: a @ b + (a.shape == (1, 1, 0)),
        "empty_axes empty",
    ),
    "an infinity that is singled out": Row(
        on(merge),
        (R(5, 4), R(5), R(5, 4).flip(0), R(5).flip(0)),
        lambda *args: merge(*(x.double() for x in args)).float(),
        on(merge, is_aware=False),
        "singled_out",
    ),
    "an id that is singled out": Row(
        lambda table, ids: torch.where((ids == -1)[:, None], 0, table[ids]),
        (R(7, 4), T([3, 0, 6])),
        lambda table, ids: table[ids.clamp(min=0)] * (ids >= 0)[:, None],
        lambda table, ids: table[ids],
        "ragged indices",
    ),
    # From public reports.
    "vllm#30887": Row(
        lambda q, k, v, table, lengths, window: windowed_decode(q, k, v, table, lengths, window),
        (R(2, 8), R(7, 4, 8), R(7, 4, 8).flip(0), T([[4, 1, 6], [3, 2, 0]]), T([10, 7]), 1),
        lambda q, k, v, table, lengths, window: windowed_decode(q, k, v, table, lengths, window),
        lambda q, k, v, table, n, window: windowed_decode(q, k, v, table, n, window, True),
        "unread",
    ),
    "DeepGEMM#38": Row(
        by_group,
        GROUPS,
        lambda a, b, ids: row_by_row(a, b, ids) * (ids >= 0)[:, None],
        lambda a, b, ids: row_by_row(a, b, ids.clamp(min=0)),
        "ragged",
    ),
    "flash-linear-attention#906": Row(
        lambda x: 2 * x, (R(2, 6, 4),), lambda x: x + x, masked_tail, "longest_axes"
    ),
    "pytorch#163932": Row(
        lambda x, scale: (x * scale).softmax(-1),
        (R(3, 8), 0.125),
        lambda x, scale: ((x - x.amax(-1, True).detach()) * scale).softmax(-1),
        fused_softmax,
        "large_factors",
    ),
    "onnxruntime#29020": Row(
        lambda q, k, v: causal(q, k, v),
        (R(6, 4), R(6, 4).flip(0), R(6, 4).flip(1)),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1.0),
        on(causal, from_the_end=True),
        "parted_axes",
    ),
}
