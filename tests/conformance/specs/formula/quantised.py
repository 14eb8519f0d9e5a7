"""Quantising kernels, in plain torch: for each formula two sound ones and five wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

FP8, U8 = torch.float8_e4m3fn, torch.uint8
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def R(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + len(shape)))


def I(below, *shape):  # noqa: E743
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(sum(shape)))


@dataclass(frozen=True)
class Problem:
    formula: Callable
    example: tuple
    kernel: Callable
    """It is sound, unless it is given the name of a fault."""
    other: Callable
    faults: tuple[str, ...]

    @property
    def sound(self):
        return {"kernel": self.kernel, "other": self.other}

    @property
    def wrong(self):
        return {fault: partial(self.kernel, fault=fault) for fault in self.faults}


def to_fp8(x, fault=""):
    """By arithmetic, as a kernel does it on hardware that has no such cast."""
    if fault != "no saturation":
        x = x.clamp(-448, 448)
    step = torch.ldexp(torch.ones_like(x), torch.frexp(x).exponent.clamp(min=-5) - 4)
    y = (torch.trunc if fault == "truncation" else torch.round)(x / step) * step
    if fault == "no subnormals":
        y = y * (y.abs() >= 2**-6)
    return y.masked_fill(y.abs() > 448, torch.nan).to(FP8)


def to_fp4(x, fault=""):
    """The codes. Ties go to the even one."""
    size = x.abs() if fault == "no saturation" else x.abs().clamp(max=6)
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1, 2))
    steps = (torch.trunc if fault == "truncation" else torch.round)(size / step)
    codes = (steps + torch.where(size < 2, 0, torch.where(size < 4, 2, 4))).nan_to_num(0)
    return (codes.clamp(max=15).to(U8) | x.signbit().to(U8) << 3) & 15


def nearest_fp4(x):
    codes = (x.abs().clamp(max=6)[..., None] - E2M1).abs().argmin(-1)
    return (codes + 8 * (x < 0)).to(U8)


def packed(codes, fault=""):
    low, high = codes[..., ::2], codes[..., 1::2]
    return low << 4 | high if fault == "swapped nibbles" else low | high << 4


def in_blocks(x, size):
    return x.float().unflatten(-1, (x.shape[-1] // size, size))


# float8, with a scale for each token.


def per_token(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x.float() / scale).clamp(-448, 448).to(FP8), scale


def per_token_kernel(x, fault=""):
    x = x.float()
    top = (x if fault == "no abs" else x.abs()).amax(-1, keepdim=True)
    scale = top.clamp(min=0 if fault == "zero scale" else 1e-12) * (1 / 448)
    used = scale.roll(1, 0) if fault == "neighbour's scale" else scale
    return to_fp8(x * (1 / used), fault), scale


def per_token_in_float64(x):
    top = x.double().abs().amax(-1, keepdim=True).clamp(min=1e-12)
    return to_fp8(x.double() * (448 / top)), (top / 448).float()


# float8, with a power of two for each 128 entries. The last block may be short.


def per_block(x):
    blocks = in_blocks(F.pad(x, (0, -x.shape[1] % 128)), 128)
    scale = (blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448).log2().ceil().exp2()
    return (blocks / scale).to(FP8).flatten(1)[:, : x.shape[1]].contiguous(), scale[..., 0]


def per_block_kernel(x, fault=""):
    pad = 1.0 if fault == "padded with ones" else 0.0
    blocks = in_blocks(F.pad(x, (0, -x.shape[1] % 128), value=pad), 128)
    top = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4)
    bits = (top * (1 / 448)).view(torch.int32)
    scale = (bits + 0x7FFFFF * (fault != "scale rounded down") & 0x7F800000).view(torch.float32)
    scale = scale.where(top == top, top)
    used = scale.roll(1, 1) if fault == "neighbour's scale" else scale
    return to_fp8(blocks / used, fault).flatten(1)[:, : x.shape[1]].contiguous(), scale[..., 0]


def per_block_with_room(x):
    """Where the maximum would be 448 exactly, it takes the next scale, and its codes follow."""
    blocks = in_blocks(F.pad(x, (0, -x.shape[1] % 128)), 128).double()
    top = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4)
    scale = ((top / 448 * (1 + 2**-30)).log2().ceil()).exp2()
    return to_fp8(blocks / scale).flatten(1)[:, : x.shape[1]].contiguous(), scale[..., 0].float()


# MXFP4.


def mxfp4(x):
    blocks = in_blocks(x, 32)
    exponent = (blocks.abs().amax(-1, keepdim=True).log2().floor() - 2).clamp(-127, 127)
    return packed(nearest_fp4(blocks / 2**exponent).flatten(1)), (exponent[..., 0] + 127).to(U8)


def mxfp4_kernel(x, fault=""):
    blocks = in_blocks(x, 32)
    top = blocks.abs().amax(-1, keepdim=True)
    biased = ((top.view(torch.int32) >> 23 & 255) - 2).clamp(min=0)
    used = biased.roll(1, 1) if fault == "neighbour's scale" else biased
    codes = to_fp4(blocks * (127.0 - used).exp2(), fault)
    if fault == "another scale than it gives":  # Each by itself is within rounding.
        biased = biased - ((top.view(torch.int32) & 0x7FFFFF == 0) & (biased > 0)).int()
    return packed(codes.flatten(1), fault), biased[..., 0].to(U8)


def mxfp4_with_a_low_logarithm(x):
    blocks = in_blocks(x, 32).double()
    top = blocks.abs().amax(-1, keepdim=True) * (1 - 2**-30)
    exponent = (top.log2().floor() - 2).clamp(-127, 127)
    return packed(to_fp4(blocks / 2**exponent).flatten(1)), (exponent[..., 0] + 127).to(U8)


# NVFP4: a float8 scale for each 16 entries, under one for the tensor.


def nvfp4(x, global_scale):
    blocks = in_blocks(x, 16)
    scale = (blocks.abs().amax(-1, keepdim=True) / 6 * global_scale).clamp(max=448).to(FP8)
    scaled = torch.where(scale.float() == 0, 0, blocks * global_scale / scale.float())
    sizes = torch.bucketize(scaled.abs(), (E2M1[1:] + E2M1[:-1]) / 2)
    return packed((sizes + 8 * (scaled < 0)).to(U8).flatten(1)), scale[..., 0]


def nvfp4_kernel(x, global_scale, fault=""):
    blocks = in_blocks(x, 16)
    wide = global_scale * (blocks.abs().amax(-1, keepdim=True) * (1 / 6))
    scale = to_fp8(wide, fault if fault == "no saturation" else "")
    used = wide.clamp(max=448) if fault == "unrounded scale" else scale.float()
    used = used.roll(1, 1) if fault == "neighbour's scale" else used
    scaled = torch.where(used == 0, 0, blocks * (global_scale / used))
    return packed(to_fp4(scaled, fault).flatten(1), fault), scale[..., 0]


def nvfp4_with_ties_up(x, global_scale):
    blocks = in_blocks(x, 16).double()
    scale = to_fp8(blocks.abs().amax(-1, keepdim=True) * global_scale / 6 * (1 + 2**-26))
    scaled = torch.where(scale.double() == 0, 0, blocks * global_scale / scale.double())
    return packed(to_fp4(scaled * (1 + 2**-26)).flatten(1)), scale[..., 0]


# A float8 product, with scales for 1 × 128 and 128 × 128 entries.


def block_product(a, b, a_scale, b_scale):
    k, n = b.shape
    left = a.float() * a_scale.repeat_interleave(128, 1)[:, :k]
    right = b.float() * b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:k, :n]
    return (left @ right).bfloat16()


def block_product_kernel(a, b, a_scale, b_scale, fault=""):
    (k, n), total = b.shape, torch.zeros(len(a), b.shape[1])
    assert a_scale.shape == (len(a), -(-k // 128))
    assert b_scale.shape == (-(-k // 128), -(-n // 128))
    a, b = a.float(), b.float()
    if fault == "no subnormals":
        a = a * (a.abs() >= 2**-6)
    columns = torch.arange(n) // 128 * (fault != "first column's scale")
    for i in range(k // 128 if fault == "no ragged end" else -(-k // 128)):
        j = max(i - 1, 0) if fault == "neighbour's scale" else i
        part = a[:, 128 * i : 128 * i + 128] @ b[128 * i : 128 * i + 128]
        total = total + part * (a_scale[:, j, None] * b_scale[i, columns])
        total = total.bfloat16().float() if fault == "16-bit total" else total
    return total.bfloat16()


def block_product_in_float64(a, b, a_scale, b_scale):
    depth, columns = (torch.arange(n) // 128 for n in b.shape)
    return ((a.double() * a_scale[:, depth]) @ (b.double() * b_scale[depth][:, columns])).bfloat16()


# A product with 4-bit weights and zero points, both packed eight to a word.

SHIFTS = torch.arange(0, 32, 4, dtype=torch.int32)


def int4_product(x, qweight, qzeros, scales):
    codes = (qweight[:, None] >> SHIFTS[:, None] & 15).flatten(0, 1)
    zeros = (qzeros[..., None] >> SHIFTS & 15).flatten(1)
    weight = (codes - zeros.repeat_interleave(32, 0)) * scales.repeat_interleave(32, 0)
    return x @ weight


def int4_kernel(x, qweight, qzeros, scales, fault=""):
    """The zero points come off after each group's sum."""
    assert x.shape[1] == 8 * len(qweight) == 32 * len(scales) == 32 * len(qzeros)
    shifts = SHIFTS ^ 4 if fault == "swapped nibbles" else SHIFTS
    codes = qweight[:, None] >> shifts[:, None]
    codes = torch.where(shifts[:, None] == 28, codes, codes & 15) if fault == "sign" else codes & 15
    zeros = (qzeros[..., None] >> SHIFTS & 15).flatten(1).float()
    zeros = zeros + 1 if fault == "zero point off by one" else zeros
    zeros = torch.full_like(zeros, 8) if fault == "symmetric" else zeros
    groups, codes = in_blocks(x, 32), codes.flatten(0, 1).float().unflatten(0, (len(scales), 32))
    sums = torch.einsum("mgk,gkn->mgn", groups, codes) - groups.sum(-1, keepdim=True) * zeros
    used = scales.roll(1, 0) if fault == "neighbour's scale" else scales
    exact = torch.einsum("mgk,gkn->mgn", groups, codes - zeros[:, None])
    return (sums.where(sums.isfinite(), exact) * used.float()).sum(1).to(x.dtype)


def int4_by_bytes(x, qweight, qzeros, scales):
    def nibbles(words):
        pairs = words.flatten().clone(memory_format=torch.contiguous_format).view(U8).int()
        return torch.stack([pairs % 16, pairs // 16], -1).view(len(words), 8 * words.shape[1])

    groups = torch.arange(x.shape[1]) // 32
    weight = (nibbles(qweight.T).T - nibbles(qzeros)[groups]).to(x.dtype) * scales.float()[groups]
    return (x.float() @ weight.to(x.dtype).float()).to(x.dtype)


# A norm with a float8 result.


def norm(x, weight, scale):
    wide = x.float()
    y = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight.float()
    return (y / scale).clamp(-448, 448).to(FP8)


def norm_kernel(x, weight, scale, fault=""):
    x = x.float()
    count = x.shape[-1] - (fault == "n - 1")
    inverse = 1 / (x.flip(-1).square().sum(-1, keepdim=True) / count + 1e-6).sqrt()
    y = x * (inverse / scale) * weight
    return to_fp8(y.bfloat16().float() if fault == "rounded twice" else y, fault)


def norm_in_float64(x, weight, scale):
    return to_fp8(F.rms_norm(x.double(), x.shape[-1:], weight.double(), 1e-6) / scale)


PROBLEMS = {
    "per_token": Problem(
        per_token,
        (R(8, 96).bfloat16(),),
        per_token_kernel,
        per_token_in_float64,
        ("truncation", "no abs", "zero scale", "neighbour's scale", "no subnormals"),
    ),
    "per_block": Problem(
        per_block,
        (R(4, 256).bfloat16(),),
        per_block_kernel,
        per_block_with_room,
        (
            *("truncation", "padded with ones", "scale rounded down"),
            *("neighbour's scale", "no subnormals"),
        ),
    ),
    "mxfp4": Problem(
        mxfp4,
        (R(4, 128).bfloat16(),),
        mxfp4_kernel,
        mxfp4_with_a_low_logarithm,
        (
            *("truncation", "no saturation", "swapped nibbles"),
            *("neighbour's scale", "another scale than it gives"),
        ),
    ),
    "nvfp4": Problem(
        nvfp4,
        (R(4, 64).bfloat16(), torch.tensor(512.0)),
        nvfp4_kernel,
        nvfp4_with_ties_up,
        ("truncation", "no saturation", "swapped nibbles", "neighbour's scale", "unrounded scale"),
    ),
    "block_product": Problem(
        block_product,
        ((R(4, 256) * 90).to(FP8), (R(256, 128) * 90).to(FP8), R(4, 2).exp(), R(2, 1).exp() / 99),
        block_product_kernel,
        block_product_in_float64,
        (
            *("neighbour's scale", "first column's scale", "no ragged end"),
            *("no subnormals", "16-bit total"),
        ),
    ),
    "int4_product": Problem(
        int4_product,
        (R(4, 64).half(), I(2**32, 8, 16).int(), I(2**32, 2, 2).int(), R(2, 16).exp().half() / 64),
        int4_kernel,
        int4_by_bytes,
        ("swapped nibbles", "sign", "zero point off by one", "symmetric", "neighbour's scale"),
    ),
    "norm": Problem(
        norm,
        (R(8, 96).bfloat16(), R(96).bfloat16(), torch.tensor(0.05)),
        norm_kernel,
        norm_in_float64,
        ("truncation", "no saturation", "n - 1", "rounded twice", "no subnormals"),
    ),
}
