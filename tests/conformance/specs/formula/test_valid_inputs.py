"""A formula's cases are inputs that its author would pass, and leave its example's accidents."""

import random
import runpy
import time
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.engine.suite.suite import plan_cases

ROWS, R, T, causal_conv, conv_by_taps = itemgetter("ROWS", "R", "T", "causal_conv", "conv_by_taps")(
    runpy.run_path(str(Path(__file__).with_name("accidents.py")))
)
attention_inputs, offsets_of, varlen_attention = itemgetter(
    "attention_inputs", "offsets_of", "varlen_attention"
)(runpy.run_path(str(Path(__file__).with_name("serving.py"))))


def only(spec, families):
    kept = ("example", *families.split())
    return replace(spec, families=tuple(f for f in spec.families if f.__name__ in kept))


def drawn(formula, args, families="both_signs lengths ragged parted_axes", **options):
    spec = only(from_formula(formula, args, **options), families)
    return [p.case for p in plan_cases(spec, spec.defaults["dtypes"], 0, "quick")]


@pytest.mark.parametrize("name", ROWS)
def test_the_sound_kernel_passes_and_its_wrong_twin_fails(name, shares):
    row = ROWS[name]
    spec = only(from_formula(row.formula, row.args, differentiate=[]), row.families)
    kernels = {"sound": row.sound, "wrong": row.wrong}
    found = shares(spec, kernels, spec.defaults["dtypes"][0], level="standard")
    assert found["sound"] <= 1 < found["wrong"]


def segment_sums(x, offsets):
    totals = F.pad(x.cumsum(0), (0, 0, 1, 0))
    return totals[offsets[1:]] - totals[offsets[:-1]]


def scaled_by_sequence(x, offsets):
    return x * torch.searchsorted(offsets[1:], torch.arange(len(x)), right=True)[:, None]


@pytest.mark.parametrize("formula", [segment_sums, scaled_by_sequence])
def test_offsets_are_known_in_a_formula_that_has_no_loop(formula):
    cases = drawn(formula, (R(12, 4), T([0, 4, 8, 12])))
    for x, offsets in (case.arrays for case in cases):
        assert (offsets[0], offsets[-1]) == (0, len(x))
        assert (np.diff(offsets) >= 0).all()
    assert {0, 1} <= {n for case in cases for n in np.diff(case.arrays[1])}


def prefill(q, cache, query_lens, kv_lens, table):
    rows = []
    for i, (x, n) in enumerate(zip(q.split(list(map(int, query_lens))), kv_lens, strict=True)):
        rows.append(x + cache[table[i]].flatten(0, 1)[:n].sum(0))
    return torch.cat(rows)


PREFILL = (R(9, 13), R(20, 4, 13), T([1, 5, 3]), T([11, 6, 9]), torch.arange(9).view(3, 3).flip(1))


def test_there_are_no_more_queries_than_keys_and_no_page_is_shared():
    cases = drawn(prefill, PREFILL)
    for q, cache, query_lens, kv_lens, table in (case.arrays for case in cases):
        assert query_lens.sum() == len(q)
        assert (query_lens <= kv_lens).all()
        assert kv_lens.max() <= table.shape[1] * cache.shape[1]
        assert len(np.unique(table)) == table.size <= len(cache)
    assert len({case.arrays[1].shape[1] for case in cases}) > 4


def test_a_list_of_pages_and_its_last_lengths_stay_as_flashinfer_asks():
    def formula(cache, indptr, pages, last):
        spans = zip(indptr[:-1], indptr[1:], last, strict=True)
        tokens = (
            cache[pages[a:b]].flatten(0, 1)[: (b - a - 1) * len(cache[0]) + n] for a, b, n in spans
        )
        return torch.stack([x.sum(0) for x in tokens])

    example = (R(9, 4, 8), T([0, 2, 3, 6]), T([5, 1, 7, 0, 2, 8]), T([3, 4, 1]))
    cases = drawn(formula, example)
    for cache, indptr, pages, last in (case.arrays for case in cases):
        assert np.diff(indptr).min() >= 1
        assert indptr[-1] == len(pages)
        assert 1 <= last.min() <= last.max() <= cache.shape[1]
    assert len({len(case.arrays[3]) for case in cases}) > 2


def test_max_seqlen_follows_the_offsets():
    example = (*[R(14, 2, 8)] * 3, T([0, 3, 9, 14]), 6)
    cases = drawn(varlen_attention, example, "ragged")
    assert all(case.params["max_seqlen"] == np.diff(case.arrays[3]).max() for case in cases)
    assert len({case.params["max_seqlen"] for case in cases}) > 4


@pytest.mark.parametrize(
    ("formula", "args", "kept"),
    [
        (prefill, (*PREFILL[:2], [1, 5, 3], [11, 6, 9], PREFILL[4]), "query_lens, kv_lens, table"),
        (lambda x, hint: x * 2, (R(3, 7), T([1, 5, 2])), "hint"),
        (lambda x, grid: x.view(*grid.tolist(), -1).sum(0), (R(6, 7), T([2, 3])), "grid"),
    ],
)
def test_what_is_not_understood_stays_with_its_axes_and_the_report_says_so(formula, args, kept):
    (note,) = from_formula(formula, args).notes
    assert note.startswith(f"Kept {kept}, ")
    cases = drawn(formula, args)
    assert {(len(case.arrays[0]), case.arrays[-1].tobytes()) for case in cases} == {
        (len(args[0]), args[-1].numpy().tobytes())
    }
    assert len({case.arrays[0].shape[1] for case in cases}) > 1


def test_integers_that_are_sizes_do_not_grow():
    def histogram(ids):
        return torch.bincount(ids, minlength=64)

    cases = drawn(histogram, (T([3, 60, 7, 7]),), "integer_values lengths")
    assert {case.outputs[0].shape for case in cases} == {(64,)}


def test_a_mask_of_floats_stays_one():
    mask = (R(3, 8) > 0).float()
    cases = drawn(lambda x, mask: x + (1 - mask) * -1e9, (R(3, 8), mask), "both_signs scales")
    assert all(set(np.unique(case.arrays[1])) <= {0, 1} for case in cases)


def test_no_variation_repeats_a_slot_and_a_kernel_may_decline_an_empty_sequence():
    row = ROWS["distinct slots"]
    report = check(only(from_formula(row.formula, row.args), ""), row.sound, jobs=1)
    assert report.ok
    assert not any("slots:expanded" in r.id or "repeated-rows" in r.id for r in report.results)

    def kernel(x, offsets):
        assert offsets.diff().min() > 0
        return torch.stack([part.sum(0) for part in x.split(offsets.diff().tolist())])

    spec = only(from_formula(segment_sums, (R(12, 4), T([0, 3, 8, 12]))), "ragged")
    report = check(spec, kernel, jobs=1, checks="forward", level="quick")
    assert report.ok
    assert report.coverage.declined


def test_a_function_is_called_under_a_seed_and_not_at_lengths_that_it_refuses():
    def inputs(rows=4, width=6):
        assert width % 2 == 0
        extra = random.randint(0, 3) + np.random.randint(0, 3)
        return torch.randn(rows + extra, width), torch.randint(0, 9, (rows + extra,))

    before = random.getstate(), torch.get_rng_state()
    first, second = (drawn(lambda x, n: x * n[:, None], inputs) for _ in range(2))
    assert [x.arrays[1].tolist() for x in first] == [x.arrays[1].tolist() for x in second]
    assert {case.arrays[0].shape[1] % 2 for case in first} == {0}
    assert max(case.arrays[0].shape[1] for case in first) > 100
    assert random.getstate() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])


def test_a_failure_is_shrunk_through_the_parameters_of_the_function():
    def inputs(sequences=2, longest=50):
        return torch.randn(sequences * longest), offsets_of(torch.full((sequences,), longest))

    def formula(x, offsets, most=None):
        return torch.stack([part[:most].sum() for part in x.split(offsets.diff().tolist())])

    spec = only(from_formula(formula, inputs), "")
    report = check(spec, lambda x, offsets: formula(x, offsets, 40), checks="forward", jobs=1)
    assert report.causes[0].threshold == "fails from 41 for longest"


def test_a_function_with_a_large_default_is_scaled_down_through_it():
    def inputs(longest=2**20):
        return attention_inputs(2, longest)

    spec = from_formula(varlen_attention, lambda longest=3000: inputs(longest))
    assert spec.notes[-1].startswith("Scaled the example down")


def test_the_slots_of_a_large_cache_from_get_inputs_are_known_for_such():
    def inputs():
        return torch.zeros(2**11, 4, 2**10), torch.ones(3, 2**10), T([9, 2, 8000])

    spec = from_formula(ROWS["slots in pages"].formula, inputs, fixed=["cache", "x"])
    assert [role.is_layout for role in spec.roles] == [False, False, True]


def test_a_kernel_that_loops_over_taps_is_slow_and_not_hung():
    def kernel(x, w):
        time.sleep(w.shape[-1] * 1e-4)
        return causal_conv(x, w) if w.shape[-1] > 99 else conv_by_taps(x, w)

    spec = only(from_formula(causal_conv, (R(2, 3, 16), R(3, 4))), "long_axes")
    report = check(spec, kernel, checks="forward", timeout=3, jobs=1)
    assert report.ok
    (reason,) = {r.message for r in report.results if r.status == "unavailable"}
    assert "its calls grow slow" in reason
    assert "columns of w" in reason


def test_a_kernel_that_hangs_on_a_long_axis_alone_still_fails():
    def kernel(x):
        time.sleep(60 * (len(x) > 2**16))
        return x + x

    spec = only(from_formula(lambda x: 2 * x, (R(9),)), "long_axes")
    report = check(spec, kernel, checks="forward", timeout=1, jobs=1, fail_fast=True)
    assert [cause.fault.kind for cause in report.causes] == ["hang"]


def test_only_a_formula_that_fails_on_its_example_is_said_to():
    with pytest.raises(UsageError, match="fails on its example"):
        from_formula(lambda x: x @ x, (R(3, 4),))
    with pytest.raises(UsageError, match="the function that makes the example fails: KeyError"):
        from_formula(torch.exp, lambda: {}["x"])

    def particular(x):
        if torch._C._len_torch_dispatch_stack():
            raise ValueError("it cannot be followed step by step")
        return x * 2

    with pytest.raises(UsageError, match="runs on its example, but opcheck cannot"):
        from_formula(particular, (R(3, 4),))


def test_an_optional_argument_that_is_written_to_is_never_left_out():
    def formula(x, state=None):
        return x * 2 if state is None else state.add_(x) * 2

    assert all(case.arrays[1] is not None for case in drawn(formula, (R(3), R(3)), "absent"))
