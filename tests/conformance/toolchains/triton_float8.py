"""float8 and scaled products, with the results that Triton's compiler should give.

They are run as those of triton_language.py are.
"""

import itertools
import math

import pytest
import torch
import triton
import triton.language as tl

from opcheck.conformance.toolchains import observation

IS_ON_A_GPU = triton.runtime.driver.active.get_active_torch_device().type == "cuda"
DEVICE = "cuda" if IS_ON_A_GPU else "cpu"
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FNUZ = [] if IS_ON_A_GPU else [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
FLOAT8, WIDER = [E4M3, E5M2, *FNUZ], [torch.float32, torch.float16, torch.bfloat16]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


def every(dtype):
    """All 256 or 65,536 codes."""
    bits = {1: torch.uint8, 2: torch.int16}[dtype.itemsize]
    return torch.arange(256**dtype.itemsize, device=DEVICE).to(bits).view(dtype)


def assert_same(got, expected):
    """The signs of zeros too."""
    got, expected = got.double(), expected.double()
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
    assert (got.signbit() == expected.signbit())[got == 0].all()


@triton.jit
def convert(x_ptr, y_ptr, count, HOW: tl.constexpr):
    places = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    x, dtype = tl.load(x_ptr + places, places < count), y_ptr.dtype.element_ty
    if HOW == "to":
        x = x.to(dtype)
    if HOW == "rtz":
        x = x.to(dtype, fp_downcast_rounding="rtz")
    if HOW == "bits":
        x = x.to(dtype, bitcast=True)
    if HOW == "abs":
        x = tl.abs(x)
    if HOW == "square":
        x = x * x
    tl.store(y_ptr + places, x, places < count)


def converted(x, dtype, how="to"):
    y = torch.empty(x.shape, dtype=dtype, device=DEVICE)
    convert[(triton.cdiv(len(x), 4096),)](x, y, len(x), how)
    return y


def ladder(dtype):
    """The finite numbers from zero up."""
    numbers = every(dtype).double()
    return numbers[numbers.isfinite()].abs().unique()


def around_every_code(dtype):
    """Each code and each midpoint, their neighbours in float32, and what lies beyond."""
    steps = ladder(dtype)
    beyond = steps.new_tensor([1.01 * steps[-1], 1.1 * steps[-1], 3e38, 1e-40, math.inf, math.nan])
    x = torch.cat([steps, (steps[1:] + steps[:-1]) / 2, beyond]).float()
    x = torch.cat([x, x.nextafter(2 * x + 1), x.nextafter(torch.zeros_like(x))])
    return torch.cat([x, -x])


def check_every_float8_code_is_widened_exactly():
    for dtype, wide in itertools.product(FLOAT8, WIDER):
        x = every(dtype)
        if IS_ON_A_GPU and (dtype, wide) == (E5M2, torch.bfloat16):
            x = x[:124]  # NVIDIA's cast shifts the bits, which is right for finite numbers alone.
        assert_same(converted(x, wide), x)
        assert_same(converted(x, wide, "on store"), x)


def check_every_float8_code_keeps_its_bits():
    codes = every(torch.uint8)
    for dtype in FLOAT8:
        assert converted(every(dtype), dtype).view(torch.uint8).equal(codes)
        assert converted(every(dtype), torch.uint8, "bits").equal(codes)
        assert converted(codes, dtype, "bits").view(torch.uint8).equal(codes)
    assert converted(every(E4M3), E4M3, "abs").view(torch.uint8).equal(codes & 127)


def check_a_cast_to_float8_rounds_to_even_and_saturates():
    for dtype, wide in itertools.product(FLOAT8, WIDER):
        x = around_every_code(dtype) if wide == torch.float32 else every(wide)
        most = torch.finfo(dtype).max
        expected = x.float().clamp(-most, most).to(dtype).float()
        if dtype in FNUZ:
            expected[x.isinf()] = math.nan
        assert_same(converted(x, dtype), expected)
        assert_same(converted(x, dtype, "on store"), expected)


def check_a_cast_towards_zero_takes_the_code_below():
    for dtype in [E5M2, *WIDER[1:]] if IS_ON_A_GPU else FLOAT8 + WIDER[1:]:
        x, steps = around_every_code(dtype), ladder(dtype)
        below = steps[torch.searchsorted(steps, x.abs().double(), right=True) - 1].copysign(x)
        if dtype in FNUZ:
            expected = torch.where(x.isfinite(), below + 0, math.nan)
        else:
            expected = torch.where(x.isnan() if dtype == E4M3 else ~x.isfinite(), x, below)
        assert_same(converted(x, dtype, "rtz"), expected)


def check_what_the_compiler_refuses_of_float8():
    with pytest.raises(Exception, match=r"no arithmetic on fp8e4nv|PassManager"):
        converted(every(E4M3), torch.float32, "square")
    if not IS_ON_A_GPU:
        with observation.observing(None) as seen:
            converted(torch.ones(2), E5M2, "rtz")
            assert not seen.notices
            converted(torch.ones(2), E4M3, "rtz")
        (notice,) = seen.notices
        assert "casts fp32 to fp8e4nv towards zero" in notice.text


@triton.jit
def fill(x_ptr, y_ptr):
    lanes, dtype = tl.arange(0, 4), x_ptr.dtype.element_ty
    x = tl.load(x_ptr + lanes, lanes < 1, other=2.5)
    x = tl.where(lanes == 2, tl.full([4], -3.0, tl.float32).to(dtype), x)
    tl.store(y_ptr + lanes, tl.where(lanes == 3, tl.zeros([4], dtype), x))


def check_float8_constants():
    for dtype in FLOAT8:
        x = torch.ones(4, device=DEVICE).to(dtype)
        fill[(1,)](x, x)
        assert x.float().tolist() == [1, 2.5, -3, 0]


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def product(a_ptr, b_ptr, y_ptr, M: tl.constexpr, K: tl.constexpr, N: tl.constexpr):
    tl.store(tile(y_ptr, M, N), tl.dot(tl.load(tile(a_ptr, M, K)), tl.load(tile(b_ptr, K, N))))


def multiplied(a, b, dtype):
    y = torch.empty(len(a), b.shape[1], dtype=dtype, device=DEVICE)
    product[(1,)](a, b, y, *a.shape, b.shape[1])
    return y


def in_the_first_column(codes, columns):
    bits = torch.zeros(len(codes), columns, dtype=torch.uint8, device=DEVICE)
    bits[:, 0] = codes.view(torch.uint8)
    return bits.view(codes.dtype)


def check_a_product_of_every_pair_of_codes():
    pairs = [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E5M2), *zip(FNUZ, FNUZ[::-1], strict=True)]
    for left, right in [*pairs, (torch.int8, torch.int8)]:
        a, b = every(left), every(right)
        factors = in_the_first_column(a, 32), in_the_first_column(b, 32).T.contiguous()
        y = multiplied(*factors, torch.float32 if left.is_floating_point else torch.int32)
        assert_same(y + 0, a.double()[:, None] * b.double() + 0)


def check_a_product_of_8_bits_adds_up_in_32():
    a = torch.ones(16, 64, device=DEVICE)
    a[:, 0] = 64
    y = multiplied(a.to(E4M3), a.T.contiguous().to(E4M3), torch.float32)
    assert y.unique().tolist() == [64 * 64 + 63]  # It takes 13 bits.
    a = torch.full((64, 64), -128, dtype=torch.int8, device=DEVICE)
    assert multiplied(a, a, torch.int32).unique().tolist() == [2**20]


@triton.jit
def scaled_product(a_ptr, a_scales, b_ptr, b_scales, y_ptr, A: tl.constexpr, B: tl.constexpr,
                   M: tl.constexpr, K: tl.constexpr, GROUP: tl.constexpr,
                   ALONG_K: tl.constexpr):  # fmt: skip
    """Both factors have M rows and K columns, before they are packed."""
    A_PACK: tl.constexpr = 2 if A == "e2m1" else 1
    B_PACK: tl.constexpr = 2 if B == "e2m1" else 1
    if ALONG_K:
        a, b = tl.load(tile(a_ptr, M, K // A_PACK)), tl.load(tile(b_ptr, M, K // B_PACK))
    else:
        a, b = tl.load(tile(a_ptr, M // 2, K)), tl.load(tile(b_ptr, M // 2, K))
    left = None if a_scales is None else tl.load(tile(a_scales, M, K // GROUP))
    right = None if b_scales is None else tl.load(tile(b_scales, M, K // GROUP))
    ones = tl.full([M, M], 1, tl.float32)
    y = tl.dot_scaled(a, left, A, b.T, right, B, ones, lhs_k_pack=ALONG_K, rhs_k_pack=ALONG_K)
    tl.store(tile(y_ptr, M, M), y)


def factor(form, scale, group, along_k, generator):
    """The codes, their scales, and the numbers that they stand for."""
    picks = torch.randint(16, (32, 128), generator=generator, device="cpu").to(DEVICE)
    numbers = torch.tensor(E2M1, device=DEVICE)[picks]
    if form == "e2m1":
        low, high = (picks[:, ::2], picks[:, 1::2]) if along_k else (picks[::2], picks[1::2])
        codes = (low + 16 * high).to(torch.uint8)
    else:
        numbers = numbers.to({"e4m3": E4M3, "e5m2": E5M2, "bf16": WIDER[2], "fp16": WIDER[1]}[form])
        codes = numbers.view(torch.uint8) if form == "e5m2" else numbers
    if scale is None:
        return codes, None, numbers.double()
    powers = torch.randint(-1, 2, (32, 128 // group), generator=generator, device="cpu").to(DEVICE)
    sizes = 2.0**powers * (1.5 if scale == E4M3 else 1)
    scales = sizes.to(E4M3) if scale == E4M3 else (powers + 127).to(scale)
    return codes, scales, numbers.double() * sizes.repeat_interleave(group, 1)


def assert_scaled_product(left, right, *, group=32, along_k=True):
    generator = torch.Generator().manual_seed(0)
    (a, a_scales, exact_a), (b, b_scales, exact_b) = (
        factor(*side, group, along_k, generator) for side in (left, right)
    )
    y = torch.empty(32, 32, device=DEVICE)
    scaled_product[(1,)](a, a_scales, b, b_scales, y, left[0], right[0], 32, 128, group, along_k)
    assert_same(y, exact_a @ exact_b.T + 1)


def check_a_scaled_product_of_each_pair_of_formats():
    scaled = [(form, torch.uint8) for form in ("e2m1", "e4m3", "e5m2")]
    for left, right in itertools.product(scaled, [*scaled, ("bf16", None), ("fp16", None)]):
        assert_scaled_product(left, right)
        assert_scaled_product(right, left)


def check_scaled_products_that_need_a_recent_gpu():
    if IS_ON_A_GPU and torch.cuda.get_device_capability() < (10, 0):
        pytest.skip("this GPU has no tensor cores for float4")
    assert_scaled_product(("e2m1", E4M3), ("e2m1", E4M3), group=16)
    assert_scaled_product(("e2m1", torch.uint8), ("e2m1", torch.uint8), along_k=False)


def check_every_e8m0_scale():
    """Each meets its reciprocal on the diagonal, where all is within range."""
    ones = in_the_first_column(torch.ones(256, device=DEVICE).to(E4M3), 32)
    scales, y = every(torch.uint8), torch.empty(256, 256, device=DEVICE)
    inverse = (254 - scales.int()).clamp(min=0).to(torch.uint8)
    scaled_product[(1,)](ones, scales, ones, inverse, y, "e4m3", "e4m3", 256, 32, 32, True)
    least = 1 if IS_ON_A_GPU else 0  # Without such tensor cores, 2⁻¹²⁷ is taken for zero.
    assert y.diagonal()[least : 255 - least].unique().tolist() == [2]
    assert y[255].isnan().all()
    assert y[130, 127].item() == 9
