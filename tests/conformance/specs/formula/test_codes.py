"""float8, float4 and short integers: as arguments, as results and inside a formula."""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.engine.references import References
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.model import FLOAT8S, Case, Dtype
from opcheck.conformance.model.arrays.tensors import to_array

KERNELS = runpy.run_path(str(Path(__file__).with_name("quantised.py")))
R, to_fp8, to_fp4, packed = (KERNELS[name] for name in ("R", "to_fp8", "to_fp4", "packed"))
INTEGERS, T = KERNELS["I"], torch.tensor
E4, E5, E8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
F4, U8, I8 = torch.float4_e2m1fn_x2, torch.uint8, torch.int8
E2M1 = torch.cat([KERNELS["E2M1"], -KERNELS["E2M1"]])


def only(spec, *names):
    return replace(spec, families=tuple(f for f in spec.families if f.__name__ in names))


def accepts(formula, example):
    """A function that tells whether these outputs pass on the example."""
    spec = from_formula(formula, example)
    references = References(spec, Case(tuple(map(to_array, example)), grad=False), {})
    return lambda *outputs: all(
        m.error <= 1 for m in references.measure("forward", list(map(to_array, outputs)))
    )


def cases_of(formula, example, *families):
    spec = only(from_formula(formula, example), *families)
    return [p.case.arrays for p in plan_cases(spec, spec.defaults["dtypes"], 0, "quick")]


@pytest.mark.parametrize("name", FLOAT8S)
def test_the_record_of_a_float8_has_its_limits(name):
    ours, theirs = Dtype.of(name), ml_dtypes.finfo(name)
    assert (ours.max, ours.tiny, ours.eps) == (theirs.max, theirs.smallest_normal, theirs.eps)
    assert np.isnan(np.array(ours.nans, np.uint8).view(name)).all()


def test_a_round_trip_through_float8_is_no_truncation():
    spec = only(from_formula(lambda x: x.to(E4).to(x.dtype), (R(4, 33),)), "example", "blocks")
    assert check(spec, lambda x: to_fp8(x).float(), level="quick").ok
    assert check(spec, torch.trunc, fail_fast=True).failures


def test_float8_behind_a_flag_that_the_example_leaves_off():
    def formula(x, narrow=False, to=E4):
        return x.to(to).float() if narrow else x * 1

    spec = only(from_formula(formula, (R(4, 33),), differentiate=[]), "parameters")
    assert check(spec, lambda x, narrow=False: formula(x, narrow), level="quick").ok
    assert check(spec, lambda x, narrow=False: formula(x, narrow, E5), fail_fast=True).failures


def by_rows(x, is_guarded=True):
    scale = x.abs().amax(1, keepdim=True) / 448
    return (x / (scale.where(scale != 0, 1) if is_guarded else scale)).to(E4), scale


def test_a_row_of_zeros_has_the_code_of_zero():
    passes = accepts(lambda x: by_rows(x), (torch.zeros(1, 1),))
    assert passes(T([[0.0]]).to(E4), T([[0.0]]))
    assert not passes(*by_rows(torch.zeros(1, 1), is_guarded=False))
    assert not passes(T([[2.0**-9]]).to(E4), T([[0.0]]))


def test_a_tile_must_take_the_scale_of_each_block():
    def product(a, b, scale):
        return (a.float() * scale.repeat_interleave(128)[: a.shape[1]]) @ b.float()

    example = torch.ones(1, 129).to(E4), torch.ones(129, 1).to(E4), T([1.0, 2.0])
    passes = accepts(product, example)
    assert passes(T([[130.0]]))
    assert not passes(T([[129.0]]))


@pytest.mark.parametrize(
    ("formula", "x", "right", "wrong"),
    [
        (lambda x: x.to(E4), 17.0, [16, 18], [15, 20]),
        (lambda x: x.to(E4), 17.001, [18], [16, 20]),
        (lambda x: x.to(E4), 3 * 2.0**-10, [2.0**-9, 2.0**-8], [0]),
        (lambda x: x.to(E4).float(), 17.0, [16, 18], [14, 15, 20]),
        (lambda x: torch.cat([x.to(E5)]), -9.0, [-8, -10], [-7, -12]),
        (lambda x: x.to(torch.float8_e4m3fnuz), -17.0, [-16, -18], [-15, -20]),
        (lambda x: x.to(E8), 3.0, [2, 4], [1, 8]),
        (lambda x: (x * 2).round().clamp(-127, 127).to(I8), 1.25, [2, 3], [1, 4]),
        (lambda x: ((x * 2).round() + 128).to(U8), 1.25, [130, 131], [129, 132]),
        (lambda x: (x * 1000).round().short(), 2.0004, [2000], [1999, 2001]),
    ],
)
def test_either_neighbour_passes_at_a_boundary_and_no_other(formula, x, right, wrong):
    passes, dtype = accepts(formula, (T([x]),)), formula(T([x])).dtype
    assert [y for y in (*right, *wrong) if passes(T([float(y)]).to(dtype))] == right


def test_codes_may_be_divided_by_a_reciprocal_but_a_power_of_two_is_exact():
    codes, almost = T([41, 41], dtype=U8), 1 - 2.0**-24
    assert accepts(lambda q: q / 41, (codes,))(T([almost, almost]))
    assert not accepts(lambda q: 2 ** (q.float() - 41), (codes,))(T([almost, almost]))


def counted(x):
    codes = (x.abs()[..., None] > (E2M1[1:8] + E2M1[:7]) / 2).sum(-1) + 8 * x.signbit()
    return (codes.unflatten(-1, (-1, 2)) << T([0, 4])).sum(-1).to(U8)


def by_adding(x):
    """For sizes up to 1, where the codes are 0.5 apart."""
    return packed(((x + 2.0**22).view(torch.int32) & 15).to(U8))


@pytest.mark.parametrize(
    "formula", [lambda x: packed(KERNELS["nearest_fp4"](x)), counted, by_adding]
)
def test_each_nibble_has_its_own_candidates(formula):
    passes = accepts(formula, (T([0.25, 0.75]),))
    assert [n for n in range(256) if passes(T([n], dtype=U8))] == [0x10, 0x11, 0x20, 0x21]


def test_the_zeros_of_float4_are_equal():
    passes = accepts(lambda x: packed(KERNELS["nearest_fp4"](x)).view(F4), (T([-0.1, 1.0]),))
    assert [n for n in range(256) if passes(T([n], dtype=U8))] == [0x20, 0x28]


def exponent_by_bits(top):
    return (top.view(torch.int32) >> 23).float() - 127


@pytest.mark.parametrize(
    "exponent_of",
    [lambda top: top.log2().floor(), exponent_by_bits, lambda top: top.frexp().exponent - 1.0],
)
@pytest.mark.parametrize("laid_out", [lambda x: x, lambda x: x.flip(0)])
def test_codes_follow_the_scale_that_the_kernel_gave(exponent_of, laid_out):
    def made(x, exponents, given):
        return (x / exponents.exp2()).to(E4), laid_out((given + 127).to(U8))

    def formula(x):
        exponents = exponent_of(x.abs().amax(1, keepdim=True))
        return made(x, exponents, exponents)

    x = T([[4.0, 1.0], [8.0, 3.0], [5.0, 1.0], [2.0, 0.5]])
    passes, exact = accepts(formula, (x,)), T([[2.0], [3], [2], [1]])
    low, too_low = exact - T([[1.0], [0], [0], [1]]), exact - T([[0.0], [0], [1], [0]])
    assert passes(*made(x, exact, exact))
    assert passes(*made(x, low, low))
    assert not passes(*made(x, exact, low))
    assert not passes(*made(x, low, exact))
    assert not passes(*made(x, too_low, too_low))


def test_codes_follow_a_scale_of_16_bits():
    def codes(x, scale):
        return (x / scale.float()).round().clamp(-127, 127).to(I8)

    def formula(x):
        scale = (x.abs().amax(1, keepdim=True) / 127).bfloat16()
        return codes(x, scale), scale

    x = R(2, 256)
    passes, scale = accepts(formula, (x,)), formula(x)[1]
    next_scale = (scale.view(torch.int16) + 1).view(torch.bfloat16)
    assert passes(codes(x, next_scale), next_scale)
    assert passes(codes(x, x.abs().amax(1, keepdim=True) / 127), scale)
    assert not passes(codes(x, scale.float() * 0.995), next_scale)


def test_a_write_through_a_view_of_another_dtype_is_followed():
    def rows(codes, scale):
        out = torch.empty(len(codes), codes.shape[1] + 4, dtype=U8)
        out[:, :-4].view(E4).copy_(codes)
        out[:, -4:].view(torch.float32)[:] = scale
        return out

    x = R(3, 8)
    passes, (codes, scale) = accepts(lambda x: rows(*by_rows(x)), (x,)), by_rows(x)
    assert passes(rows(codes, scale * (1 + 2**-22)))
    assert not passes(rows(codes, scale * 1.001))
    assert not passes(rows(codes.float().flip(1).to(E4), scale))


def dequantised(codes, factors):
    nibbles = torch.stack([codes.view(U8) & 15, codes.view(U8) >> 4], -1).flatten(1)
    return E2M1[nibbles.long()] * factors.float().repeat_interleave(32, 1)


@pytest.mark.parametrize("dtype", [E4, E5, torch.float8_e5m2fnuz, I8, U8])
def test_arguments_take_every_code_and_scales_stay_positive(dtype):
    example = (R(4, 32) * 40).to(dtype), R(4, 1).exp()
    cases = cases_of(lambda q, As: q.float() * As, example, "codes", "scales", "offsets")
    every = np.arange(256, dtype=np.uint8).view(cases[0][0].dtype)
    finite = set(every[np.isfinite(every)].tobytes())
    assert finite <= set().union(*(q.tobytes() for q, _ in cases))
    assert all((scale > 0).all() for _, scale in cases)


def test_an_example_of_ones_gives_fresh_codes_and_scales():
    example = torch.full((4, 32), 2, dtype=I8) * 20, torch.ones(4, 1)
    (q, scale), *_ = cases_of(lambda q, scale: q * scale, example, "both_signs")
    assert q.min() < 0 < q.max()
    assert len(np.unique(scale)) == len(scale)


def test_scales_of_an_example_that_is_scaled_down_stay_positive():
    def inputs():
        return [torch.randn(4096, 4096).to(E4), torch.rand(4096, 32)]

    cases = cases_of(lambda a, As: a.float() * As.repeat_interleave(128, 1), inputs, "lengths")
    assert all((x > 0).all() and x.shape[1] * 128 == a.shape[1] for a, x in cases)


def test_zero_points_of_four_bits_keep_to_four_bits():
    example = R(4, 8), INTEGERS(16, 4, 8).to(U8)
    assert max(z.max() for _, z in cases_of(lambda x, z: x - z, example, "codes", "lengths")) == 15


def test_scales_follow_their_blocks_to_a_ragged_end():
    problem = KERNELS["PROBLEMS"]["block_product"]
    shapes = [[x.shape for x in xs] for xs in cases_of(problem.formula, problem.example, "lengths")]
    for (m, k), (_, n), a_scale, b_scale in shapes:
        assert (a_scale, b_scale) == ((m, -(-k // 128)), (-(-k // 128), -(-n // 128)))
    assert {1, 129, 257} <= {b[0] for _, b, *_ in shapes} & {b[1] for _, b, *_ in shapes}


@pytest.mark.parametrize("rows", [2, 128, 256])
def test_a_batch_is_not_tied_to_blocks_by_chance(rows):
    example = R(rows, 256).to(E4), R(256, 256).to(E4), R(rows, 2).exp(), R(2, 2).exp()
    cases = cases_of(KERNELS["block_product"], example, "lengths")
    assert any(len(a) == 257 and max(b.shape) < 257 for a, b, *_ in cases)
    assert all(t.shape == tuple(-(-n // 128) for n in b.shape) for _, b, _, t in cases)


def test_blocks_stay_whole_where_the_formula_takes_their_size_from_the_shapes():
    def formula(q, scale):
        return q.float() * scale.repeat_interleave(q.shape[1] // scale.shape[1], 1)

    cases = cases_of(formula, (R(2, 64).to(E4), R(2, 2).exp()), "lengths")
    assert {q.shape[1] / scale.shape[1] for q, scale in cases} == {32}
    assert len({q.shape[1] for q, _ in cases}) > 3


def test_float4_arguments_reach_the_kernel_as_such():
    def kernel(codes, factors, order=(0, 1)):
        assert codes.dtype == F4
        return dequantised(codes, factors).unflatten(1, (-1, 2))[..., order].flatten(1)

    example = INTEGERS(256, 2, 32).to(U8).view(F4), R(2, 2).exp().to(E8)
    spec = only(from_formula(dequantised, example), "example", "codes")
    assert check(spec, lambda *given: kernel(*given), level="quick").ok
    assert check(spec, lambda *given: kernel(*given, (1, 0)), fail_fast=True).failures


def test_scaled_mm_keeps_one_scale_for_each_row():
    formula = partial(torch._scaled_mm, out_dtype=torch.bfloat16)
    example = R(3, 64).to(E4), R(5, 64).to(E4).T, R(3, 1).exp(), R(1, 5).exp()
    spec = only(from_formula(formula, example, name="product"), "example", "lengths")
    assert check(spec, formula, level="quick").ok
    assert check(spec, lambda a, b, s, t: formula(a, b, s, t.flip(1)), fail_fast=True).failures


def test_scaled_mm_takes_scales_for_blocks():
    a, b, *scales = KERNELS["PROBLEMS"]["block_product"].example
    passes = accepts(lambda *x: torch._scaled_mm(*x, out_dtype=torch.bfloat16), (a, b, *scales))
    assert passes(KERNELS["block_product_kernel"](a, b, *scales))
    assert not passes(KERNELS["block_product_kernel"](a, b, *scales, "neighbour's scale"))


def test_scaled_mm_takes_the_tiles_of_mx_scales():
    def tiled(scales):
        out = torch.zeros(512, dtype=U8)
        for row, column in np.ndindex(scales.shape):
            out[row % 32 * 16 + row // 32 * 4 + column] = scales.view(U8)[row, column]
        return out.view(E8)

    def formula(a, b, a_scale, b_scale):
        recipe, swizzle = F.ScalingType.BlockWise1x32, F.SwizzleType.SWIZZLE_32_4_4
        factors = a, b.T, a_scale, recipe, b_scale, recipe, swizzle, swizzle
        return F.scaled_mm(*factors, output_dtype=torch.float32)

    codes = [INTEGERS(256, rows, 32).to(U8).view(F4) for rows in (40, 3)]
    scales = [R(rows, 2).exp().to(E8) for rows in (40, 3)]
    a, b = map(dequantised, codes, scales)
    passes = accepts(formula, (*codes, *map(tiled, scales)))
    assert passes(a @ b.T)
    assert not passes(a.flip(0) @ b.T)


def test_scale_result_is_refused():
    def formula(a, b, one):
        return torch._scaled_mm(a, b, one, one, scale_result=one)

    with pytest.raises(UsageError, match="scale_result"):
        from_formula(formula, (R(2, 16).to(E4), R(16, 2).to(E4), T(1.0)))


def test_int_mm_is_exact():
    a, b = INTEGERS(256, 3, 300).to(I8), INTEGERS(256, 300, 2).to(I8)
    passes, right = accepts(torch._int_mm, (a, b)), (a.long() @ b.long()).int()
    assert passes(right)
    assert not passes(right + 1)


def test_many_ties_may_all_go_one_way_in_a_product(shares):
    def formula(x, w, to=lambda x: x.to(E4)):
        return to(x.float()).float() @ w.float()

    spec = from_formula(lambda x, w: formula(x, w), (R(8, 512).bfloat16(), R(512, 8).to(E4)))
    kernels = {
        "ties up": partial(formula, to=lambda x: to_fp8(x.double() * (1 + 2**-30))),
        "truncation": partial(formula, to=partial(to_fp8, fault="truncation")),
    }
    found = shares(only(spec, "example", "tiles"), kernels, "bfloat16")
    assert found["ties up"] < 1 < found["truncation"]


def on_tensor_cores(a, b, bits=14):
    def cut(x, top):
        step = torch.ldexp(torch.ones_like(top), top.frexp().exponent - bits)
        return (x / step).trunc() * step

    a, b, total = a.double(), b.double(), torch.zeros(len(a), 1, b.shape[1], dtype=torch.float64)
    for k in range(0, len(b), 32):
        terms = torch.cat([a[:, k : k + 32, None] * b[k : k + 32], total], 1)
        total = cut(terms, terms.abs().amax(1, keepdim=True)).sum(1, keepdim=True)
        total = cut(total, total.abs())
    return total[:, 0].float()


@pytest.mark.parametrize("signs", [lambda x: x, torch.abs])
def test_fast_accumulation_allows_14_bits_and_not_8(signs):
    example = tuple((signs(R(*shape)) * 20).to(E4) for shape in ((4, 1024), (1024, 5)))
    spec = only(from_formula(lambda a, b: a.float() @ b.float(), example), "example")
    spec = replace(spec, axes=None, admit=lambda case: None)
    run = partial(check, spec, level="quick")
    (cause,) = run(lambda a, b: on_tensor_cores(a, b)).causes
    assert cause.remedy == "--allow fast-accumulation"
    assert run(lambda a, b: on_tensor_cores(a, b), allow=["fast-accumulation"]).ok
    assert not run(lambda a, b: on_tensor_cores(a, b, 8), allow=["fast-accumulation"]).ok


def test_a_jax_kernel_gets_and_gives_float8():
    pytest.importorskip("jax")

    def formula(q, scale):
        return (q.float() * scale).to(E5)

    spec = only(from_formula(formula, (R(4, 8).to(E4), R(4, 1).exp())), "example")
    run = partial(check, spec, backend="jax", level="quick", fail_fast=True)
    assert run(lambda q, scale: (q.astype("float32") * scale).astype("float8_e5m2")).ok
    assert run(lambda q, scale: (q.astype("float32") * scale * 1.1).astype("float8_e5m2")).failures


def test_a_float16_result_may_overflow_within_its_bound():
    passes = accepts(lambda x, y: x * y, (T([255.875, 3]).half(), T([256.0, 3]).half()))
    assert passes(T([torch.inf, 9]).half())
    assert not passes(T([65504, torch.inf]).half())


def test_a_layout_that_means_something_else_to_the_formula_is_dropped():
    def formula(x):
        return x.sum(0 if x.stride(0) < x.stride(1) else 1)

    spec = only(from_formula(formula, (R(3, 20),), differentiate=[]), "example")
    assert check(spec, formula, level="quick").ok


def test_a_random_formula_may_give_float8():
    def formula(x, p=0.25):
        return F.dropout(x, p).to(E4)

    spec = only(from_formula(lambda x: formula(x), (R(4, 8),)), "example", "repeated_calls")
    assert check(spec, lambda x: formula(x), level="quick").ok
    assert check(spec, lambda x: formula(x * 1.1), fail_fast=True).failures
