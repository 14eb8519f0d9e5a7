"""What libraries of kernels commonly do, in plain torch: each beside a fault that must show."""

import functools
from dataclasses import replace

import pytest
import torch

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.workers import Impl


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def on(families, kernel, formula, args, **options):
    spec = from_formula(formula, args)
    kept = tuple(family for family in spec.families if family.__name__ in families.split())
    return check(replace(spec, families=kept, axes=None), kernel, jobs=1, level="quick", **options)


def attention(q, k, v):
    return ((q.float() @ k.float().mT / 4).softmax(-1) @ v.float()).to(q.dtype)


def on_tensor_cores(scores=torch.float32):
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            p = (q.float() @ k.float().mT / 4).to(scores).float().softmax(-1)
            y = (p.to(q.dtype).float() @ v.float()).to(q.dtype)
            ctx.save_for_backward(q, k, v, p, y)
            return y

        @staticmethod
        def backward(ctx, dy):
            half = dy.dtype
            dy, q, k, v, p, y = (x.float() for x in (dy, *ctx.saved_tensors))
            ds = (p * (dy @ v.mT - (dy * y).sum(-1, keepdim=True))).to(half).float()
            gradients = ds @ k / 4, ds.mT @ q / 4, p.to(half).float().mT @ dy
            return tuple(x.to(half) for x in gradients)

    return Attention.apply


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_attention_may_round_its_probabilities_but_not_its_scores(dtype):
    args = [randn(2, 24, 16, dtype=dtype, seed=i) for i in range(3)]
    families = "example both_signs scales"
    report = on(families, on_tensor_cores(), attention, args)
    assert report.ok, [cause.witness.message for cause in report.causes]
    assert not on(families, on_tensor_cores(dtype), attention, args, fail_fast=True).ok


def test_a_float32_weight_may_not_be_rounded_beside_16_bit_tokens(judge):
    def router(x, gate):
        return x.float() @ gate.T

    args = randn(4, 32, dtype=torch.bfloat16), randn(8, 32)
    assert judge(router, router, args).ok
    assert not judge(lambda x, gate: x.float() @ gate.bfloat16().float().T, router, args).ok


def test_rotary_angles_may_not_be_rounded_though_they_are_a_product_of_matrices(judge):
    def turned(x, dtype=torch.float32):
        rates = 100.0 ** -torch.linspace(0, 1, x.shape[1])[None].to(dtype).float()
        return (x.float() * ((torch.arange(len(x))[:, None] * 99.0) @ rates).cos()).to(x.dtype)

    args = (randn(9, 16, dtype=torch.bfloat16),)
    assert judge(lambda x: turned(x), lambda x: turned(x), args).ok
    assert not judge(lambda x: turned(x, torch.bfloat16), lambda x: turned(x), args).ok


def recurrence(q, k, v):
    state, results = 0, []
    for t in range(len(q)):
        state = state + k[t, :, None] * v[t, None, :]
        results.append((q[t, :, None] * state).sum(0))
    return torch.stack(results)


def chunked(q, k, v, diagonal=0):
    def cut(x):
        return (x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)

    return cut((cut(q) @ cut(k).T).tril(diagonal)) @ cut(v)


def test_a_recurrence_that_is_done_in_chunks_needs_only_tf32():
    args = [randn(6, 8, seed=i) for i in range(3)]
    report = on("example non_finite", chunked, recurrence, args, checks=["forward"])
    assert {cause.remedy for cause in report.causes} == {
        "--allow tf32",
        "--assume finite",  # A NaN in v meets the zeros of earlier tokens.
    }
    late = functools.partial(chunked, diagonal=-1)
    assert not on("example", late, recurrence, args, checks=["forward"], allow="tf32").ok


def test_a_kernel_that_needs_equal_axes_is_told_the_option():
    def product(a, b):
        return a @ b

    def square(a, b):
        return a @ b if len(a) == len(b) else torch.zeros(len(a), b.shape[1])

    args, families = (randn(4, 4), randn(4, 4, seed=1)), "example parted_axes"
    report = on(families, square, product, args, checks=["forward"])
    assert [cause.remedy for cause in report.causes] == ["--assume equal-axes"]
    assert on(families, square, product, args, checks=["forward"], assume="equal-axes").ok


def test_a_table_is_kept_from_outgrowing_what_it_turns():
    def turn(x, table):
        width = 2 * table.shape[-1]
        assert width <= x.shape[-1]
        return torch.cat([x[..., :width] * table.repeat(2), x[..., width:]], -1)

    report = on(
        "both_signs lengths", turn, turn, (randn(16, 64, 128), randn(64)), checks=["forward"]
    )
    assert report.ok
    assert report.coverage.dropped <= 2


def guarded(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("is_stub", [True, False])
def test_a_backward_pass_that_is_a_stub_declines_behind_a_decorator(judge, is_stub):
    def stub(ctx, dy):
        raise NotImplementedError

    def particular(ctx, dy):
        if dy.ndim:
            raise NotImplementedError
        return 2 * dy

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(guarded(stub if is_stub else particular))

    assert judge(lambda x: Double.apply(x), lambda x: 2 * x, (randn(5),)).ok == is_stub


def test_a_kernel_is_named_by_its_own_file_and_not_its_decorators():
    assert Impl.of(torch.compiler.disable(attention)).label.endswith("library_habits.py:attention")


@pytest.mark.parametrize("factor", [1, 2])
def test_an_out_argument_may_be_for_the_first_of_several_results(judge, factor):
    def kernel(x, out=None):
        return torch.mul(x, 2, out=out), x + factor

    report = judge(kernel, lambda x: (2 * x, x + 1), (randn(3, 5),), checks=["forward"])
    assert report.ok == (factor == 1)


def by_columns(x, weight):
    assert weight.T.is_contiguous()
    return x @ weight.as_strided(weight.shape, (1, len(weight)))


def test_cases_keep_the_order_of_axes_that_the_example_has_in_memory():
    args, families = (randn(3, 5), randn(4, 5).T), "example lengths"
    report = on(families, by_columns, lambda x, weight: x @ weight, args, checks=["forward"])
    assert report.ok
    assert all(result.status == "pass" for result in report.results if result.family == "lengths")


def test_a_kernel_that_ignores_the_examples_strides_fails_on_it(judge):
    def by_rows(x):
        return 2 * x.as_strided(x.shape, (x.shape[1], 1))

    report = judge(by_rows, lambda x: 2 * x, (randn(4, 5).T,), checks=["forward"])
    assert "example" in {result.family for result in report.failures}
    assert "strides (1, 5)" in report.failures[0].witness.forms


def test_beside_a_transposed_example_a_contiguous_argument_is_still_tried(judge):
    def kernel(x, weight):
        return x @ weight.as_strided(weight.shape, (1, len(weight)))

    report = judge(kernel, lambda x, weight: x @ weight, (randn(3, 5), randn(4, 5).T))
    assert any("weight:transposed" in result.id for result in report.failures)
    assert {result.family for result in report.failures} == {"views"}


@pytest.mark.parametrize(
    ("spread", "first"),
    [
        (lambda t: torch.cat([t, t], -1), lambda t: t[..., : t.shape[-1] // 2]),
        (lambda t: t.repeat_interleave(2, -1), lambda t: t[..., ::2]),
    ],
)
def test_a_table_that_has_each_angle_twice_stays_so(spread, first):
    def formula(x, cos):
        return x * cos

    def kernel(x, cos):
        return x * spread(first(cos))

    families, options = "example both_signs non_finite lengths", {"checks": ["forward"]}
    assert on(families, kernel, formula, (randn(3, 8), spread(randn(3, 4))), **options).ok
    assert not on(families, kernel, formula, (randn(3, 8), randn(3, 8, seed=1)), **options).ok


def test_an_operator_on_float8_is_not_blamed_for_what_torch_cannot_compare(judge):
    @torch.library.custom_op("opcheck_tests::widened", mutates_args=())
    def widened(x: torch.Tensor) -> torch.Tensor:
        return x.float()

    widened.register_fake(lambda x: x.float())
    x = randn(3, 4, dtype=torch.float8_e4m3fn)
    assert judge(lambda x: widened(x), lambda x: x.float(), (x,)).ok


class Scaled(torch.Tensor):
    """A quantised tensor as libraries make one, with no memory of its own."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, codes, scale):
        self = torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)
        self.codes, self.scale = codes, scale
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return op(*(x.codes * x.scale if isinstance(x, cls) else x for x in args), **kwargs or {})


def test_a_formula_may_work_through_a_subclass_that_wraps_tensors(judge):
    def formula(x):
        return Scaled(x, 3.0) + 1

    assert judge(lambda x: 3 * x + 1, formula, (randn(3, 4),), checks=["forward"]).ok
    assert not judge(lambda x: 3.001 * x + 1, formula, (randn(3, 4),), checks=["forward"]).ok


@pytest.mark.parametrize(
    ("formula", "x"), [(lambda x: Scaled(x, 3.0), randn(3)), (torch.neg, Scaled(randn(3), 3.0))]
)
def test_such_a_subclass_is_refused_as_an_argument_or_a_result(formula, x):
    with pytest.raises(UsageError, match="Scaled"):
        from_formula(formula, (x,))


@pytest.mark.parametrize("late", [0, 1])
def test_lengths_may_be_unsigned(judge, late):
    def total(x, lengths, late=0):
        return torch.stack([row[: int(n) + late].sum() for row, n in zip(x, lengths, strict=True)])

    args = randn(3, 8), torch.tensor([2, 8, 5], dtype=torch.uint32)
    report = judge(lambda x, n: total(x, n, late), lambda x, n: total(x, n), args, lengths=2)
    assert report.ok != late


def test_logarithms_of_decays_stay_negative_and_the_report_says_so():
    def decayed(gates):
        return gates.cumsum(-1).exp()

    def clamped(gates):
        return gates.cumsum(-1).clamp(max=0).exp()

    families, g = "example both_signs offsets", -randn(4, 8).abs()
    report = on(families, clamped, decayed, (g,), checks=["forward"])
    assert report.ok
    assert any(note.startswith("Kept gates negative") for note in report.notes)
    assert not on(families, clamped, decayed, (g[:1],), checks=["forward"]).ok
    assert not on(families, torch.relu, lambda x: x + 0, (-g,), checks=["forward"]).ok


def test_a_wrapped_kernel_need_not_take_a_flag_that_only_the_formula_has():
    def formula(x, upcast=True):
        return 2 * (x.double() if upcast else x).to(x.dtype)

    def kernel(x, **options):
        return (lambda x: 2 * x)(x, **options)

    report = on("example parameters", kernel, formula, (randn(5),), checks=["forward"])
    assert report.ok
    assert report.coverage.declined == 1


def test_the_lean_of_tf32_adds_up_over_a_chunks_products_and_is_allowed():
    args = [randn(48, 32, seed=i).abs() for i in range(3)]
    options = {"checks": ["forward"], "allow": "tf32"}
    assert on("example", chunked, recurrence, args, **options).ok
    assert not on("example", lambda *x: 0.997 * chunked(*x), recurrence, args, **options).ok


def keep_states(x, states, slots):
    for row, slot in zip(x, slots.tolist(), strict=True):
        states[slot].copy_(row)


def test_a_kernel_that_keeps_slot_0_for_padding_is_told_the_option():
    def kernel(x, states, slots):
        states[slots[slots > 0]] = x[slots > 0]

    def loses_the_last(x, states, slots):
        kernel(x, states, slots * (slots < len(states) - 1))

    args, families = (randn(3, 4), randn(9, 4), torch.tensor([7, 2, 5])), "example ragged lengths"
    report = on(families, kernel, keep_states, args)
    assert [cause.remedy for cause in report.causes] == ["--assume no-slot-0"]
    assert on(families, kernel, keep_states, args, assume="no-slot-0").summary["pass"] > 20
    assert not on(families, loses_the_last, keep_states, args, assume="no-slot-0").ok
    with_0 = (*args[:2], torch.tensor([7, 0, 5]))
    assert not on(families, kernel, keep_states, with_0, assume="no-slot-0").ok


def masked(x, mask):
    return (x + mask).softmax(-1)


def after_a_cache(past, x):
    return torch.cat([past, x]).cumsum(0)


@pytest.mark.parametrize(
    ("assume", "formula", "args"),
    [
        ("finite", masked, (randn(6, 6), torch.full((6, 6), -torch.inf).triu(1))),
        ("non-empty", after_a_cache, (randn(0, 4), randn(3, 4))),
    ],
)
def test_no_assumption_rules_out_what_the_example_has(assume, formula, args):
    def wrong(*given):
        return 1.1 * formula(*given)

    def breaks_on_wide_rows(first, second):
        return formula(first, second[..., :8])

    families = "example lengths empty non_finite"
    assert not any(cause.remedy for cause in on(families, wrong, formula, args).causes)
    assert on(families, wrong, formula, args, assume=assume).summary["fail"] > 10
    assert not on(families, breaks_on_wide_rows, formula, args, assume=assume).ok


def test_beside_a_mask_other_oddities_are_still_assumed_away():
    def relies_on_it(x, mask):
        y = masked(x.nan_to_num(0, 0, 0), mask)
        return y if y.numel() else y[None]

    families = "example lengths empty non_finite"
    args = randn(6, 6), torch.full((6, 6), -torch.inf).triu(1)
    assert not on(families, relies_on_it, masked, args).ok
    assert on(families, relies_on_it, masked, args, assume=["finite", "non-empty"]).ok


def test_an_empty_example_passes_no_kernel():
    with pytest.raises(UsageError, match="nothing was checked"):
        on("example lengths", lambda x: 1.1 * x.sum(0), lambda x: x.sum(0), (randn(0, 4),))


def test_a_masks_infinities_make_no_case_extreme():
    def wrong_on_wide_rows(x, mask):
        return masked(x, mask) * (1 + (x.shape[-1] > 8))

    args = randn(6, 6), torch.full((6, 6), -torch.inf).triu(1)
    report = on("example lengths", wrong_on_wide_rows, masked, args)
    assert {cause.severity for cause in report.causes} == {"shape"}


def test_slots_stay_distinct_where_the_formula_skips_slot_0():
    def formula(x, states, slots):
        keep_states(x[slots.nonzero()[:, 0]], states, slots[slots.nonzero()[:, 0]])

    def backwards(x, states, slots):
        formula(x.flip(0), states, slots.flip(0))

    args = randn(3, 4), randn(9, 4), torch.tensor([7, 2, 5])
    assert on("example indices ragged", backwards, formula, args).ok


def test_an_axis_stays_as_long_as_the_part_that_is_taken_of_it():
    def latent(k):
        return k[..., :40] * k.sum(-1, keepdim=True)

    def kernel(k, columns=None):
        return torch.empty(len(k), 40).copy_(k.narrow(1, 0, 40) * k[:, :columns].sum(1)[:, None])

    families = "example empty lengths remainders parted_axes"
    assert on(families, kernel, latent, (randn(5, 48),), checks=["forward"]).ok
    wrong = functools.partial(kernel, columns=48)
    assert not on(families, wrong, latent, (randn(5, 48),), checks=["forward"]).ok


def test_half_of_an_axis_is_no_fixed_part():
    def gated(x):
        return x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :]

    report = on("lengths", gated, gated, (randn(5, 48),), checks=["forward"])
    assert min(result.shapes[0][1] for result in report.results) == 2


def test_a_kernel_that_is_wrong_on_empty_inputs_alone_is_told_the_option():
    def kernel(x):
        return x.sum(0) if len(x) else x.new_ones(x.shape[1])

    report = on("example empty", kernel, lambda x: x.sum(0), (randn(3, 4),), checks=["forward"])
    assert [cause.remedy for cause in report.causes] == ["--assume non-empty"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_narrower_result_may_overflow_where_its_dtype_has_no_room(sign):
    def kernel(x):
        y = x * 8
        return y.where(y.isfinite(), sign * y)

    args = (torch.tensor([1.0, 3e4, -3e4]).half(),)
    report = on(
        "example", kernel, lambda x: x.float() * 8, args, checks=["forward"], allow="result-dtype"
    )
    assert report.ok == (sign == 1)


def test_a_few_lost_digits_are_not_put_down_to_a_nan_elsewhere():
    def sloppy(x):
        return torch.exp(x) * torch.where(x.isfinite().all(), 1, 1 + 4e-6)

    report = on("example non_finite", sloppy, torch.exp, (randn(4, 9) / 4,), checks=["forward"])
    assert [cause.remedy for cause in report.causes] == ["--allow approximate=1e-05"]


def test_numbers_are_tried_where_the_example_has_none():
    def norm(x, shift=None, group_size=None, cap: float | None = None):
        rows = x.unflatten(-1, (-1, group_size or x.shape[-1]))
        y = (rows - rows.mean(-1, keepdim=True)).flatten(-2) + (0 if shift is None else shift)
        return y if cap is None else cap * torch.tanh(y / cap)

    def without(name):
        def kernel(x, shift=None, group_size=None, cap=None):
            assert shift is None
            return norm(x, **{"group_size": group_size, "cap": cap, name: None})

        return kernel

    families, args = "example more_parameters", (randn(3, 64),)
    assert on(families, without("shift"), norm, args, checks=["forward"]).ok
    for name in ("group_size", "cap"):
        assert not on(families, without(name), norm, args, checks=["forward"]).ok


def decayed(v, gates):
    state, results = 0, []
    for t in range(len(v)):
        state = state * gates[t].exp() + v[t]
        results.append(state)
    return torch.stack(results)


@pytest.mark.parametrize("is_masked_first", [True, False])
def test_strong_decays_show_an_exponential_that_is_masked_too_late(is_masked_first):
    def kernel(v, gates):
        total = gates.double().cumsum(0)
        gaps, is_past = total[:, None] - total[None], torch.ones(len(v), len(v), 1).bool()
        is_past = is_past[..., 0].tril()[..., None]
        gaps = gaps.where(is_past, 0) if is_masked_first else gaps
        return (gaps.float().exp() * is_past * v).sum(1)

    args = randn(6, 3), -randn(6, 3, seed=1).abs() / 16
    assert on("example lengths", kernel, decayed, args, checks=["forward"]).ok
    assert on("strong_decays", kernel, decayed, args, checks=["forward"]).ok == is_masked_first


def test_several_whole_tiles_are_tried_at_the_examples_size_of_a_head():
    def kernel(x):
        assert x.shape[-1] == 24
        assert x.shape[-2] % 64 == 0
        return x[:, :128].sum(1)

    args, total = (randn(2, 64, 24),), lambda x: x.sum(1)
    assert on("example lengths tiles aligned", kernel, total, args, checks=["forward"]).ok
    assert not on("whole_tiles", kernel, total, args, checks=["forward"]).ok


@pytest.mark.parametrize("keys_read", [128, None])
def test_under_a_causal_mask_both_sequences_get_whole_tiles(keys_read):
    def kernel(q, k):
        return (q @ k.mT).tril()[..., :keys_read].sum(-1)

    def causal(q, k):
        return (q @ k.mT).tril().sum(-1)

    args = randn(2, 17, 24), randn(2, 128, 24, seed=1)
    assert on("whole_tiles", kernel, causal, args, checks=["forward"]).ok == (keys_read is None)


def test_a_remedy_is_named_though_the_same_calls_have_another_fault():
    report = on("example", lambda x: x.mul_(3).clone(), lambda x: 2 * x, (randn(9),))
    remedies = {cause.fault.kind: cause.remedy for cause in report.causes}
    assert (remedies["mutation"], remedies["value"]) == ("--allow overwrite-input", "")


def test_a_tile_size_that_multiplies_the_formulas_steps_is_not_tried():
    def scaled(x, tile=256):
        return torch.cat([part / part.abs().amax() + 1 for part in x.split(tile)])

    report = on("more_parameters", scaled, scaled, (randn(1024),), checks=["forward"])
    tried = {trait for result in report.results for trait in result.traits}
    assert "tile=128" in tried
    assert "tile=1" not in tried


def test_a_convolutions_state_stays_one_step_shorter_than_its_window():
    def step(x, state, weight):
        past = torch.cat([state, x], -1)
        state.copy_(past[..., 1:])
        return (past[..., -weight.shape[1] :] * weight).sum(-1)

    def kernel(x, state, weight):
        return step(x, state[..., : weight.shape[1] - 1], weight)

    args, options = (randn(2, 8, 1), randn(2, 8, 3), randn(8, 4)), {"checks": ["forward"]}
    report = on("example empty lengths", kernel, step, args, **options)
    assert report.ok
    assert len({result.shapes[1][-1] for result in report.results}) > 4
