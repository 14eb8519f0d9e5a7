"""With --batch-invariant, a row's bits must not depend on the rest of its batch."""

import runpy
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from opcheck.cli.commands import replay
from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.engine.variations.batches import planning
from opcheck.conformance.operators import built_in
from opcheck.reports.storage import read, to_json
from tests.conformance.engine import batched
from tests.conformance.engine.batched import randn, split_sum, tree_sum

T = torch.tensor
FAMILY = "batch-invariance"


@pytest.fixture(autouse=True)
def few_batches(monkeypatch):
    monkeypatch.setattr(planning, "_MOST_ROWS", 260)
    monkeypatch.setattr(planning, "_TELLING", (4, 4))


@pytest.fixture
def short_rows(monkeypatch):
    monkeypatch.setattr(planning, "_FIRST_KINDS", ("example",))


def of_example(formula, *args, **keywords):
    spec = from_formula(formula, args, **keywords)
    return replace(spec, families=spec.families[:1], axes=None)


def judged(spec, kernel, **options):
    usual = {"level": "quick", "jobs": 1, "checks": ["forward"], "assume": "contiguous"}
    return check(spec, kernel, **usual | {"batch_invariant": True} | options)


def cause_of(report):
    (cause,) = report.causes
    assert cause.fault.kind == "batch-dependent"
    assert {result.family for result in report.failures} == {FAMILY}
    return cause


def row_sums(x):
    return x.sum(-1)


@cache
def sums():
    return of_example(row_sums, randn(4, 48))


def printed_by(script, tmp_path, capsys):
    (path := tmp_path / "reproduction.py").write_text(script)
    capsys.readouterr()
    runpy.run_path(str(path))
    torch.set_printoptions(profile="default")
    return capsys.readouterr().out


def test_a_norm_whose_block_shrinks_at_256_rows_fails_and_its_twin_passes(short_rows):
    spec = of_example(batched.rms_norm, randn(4, 4096).bfloat16(), randn(4096).bfloat16())
    assert judged(spec, batched.tuned_rms_norm, batch_invariant=False).ok
    cause = cause_of(judged(spec, batched.tuned_rms_norm))
    assert cause.threshold == "fails from 256 rows in a batch"
    assert "of x has other bits in a batch of 256 rows than alone" in cause.witness.message
    report = judged(spec, batched.blocked_rms_norm)
    assert report.ok
    assert report.notes[-1].endswith("axis 0 of x (batches of 1 to 260).")


@pytest.mark.parametrize(
    ("splits", "said"),
    [
        (lambda x: 3 if len(x) == 1 else 1, "change between 1 and 2 rows"),
        (lambda x: 3 if len(x) == 48 else 1, "change between 47 and 48 rows"),
        (lambda x: 3 if x.abs().max() > 60 else 1, "beside row"),
    ],
)
def test_a_failure_says_what_changes_the_bits(splits, said, short_rows):
    report = judged(sums(), lambda x: split_sum(x, splits(x))[:, 0])
    assert said in cause_of(report).witness.message
    assert read(to_json(report).encode()).causes[0].fault == report.causes[0].fault


def test_a_plain_sum_shows_its_order_in_16_bits(short_rows):
    def kernel(x):
        return split_sum(x.float(), 1 + (len(x) > 4))[:, 0].to(x.dtype)

    spec = of_example(row_sums, randn(4, 48, dtype=torch.bfloat16))
    assert cause_of(judged(spec, kernel)).threshold == "fails from 5 rows in a batch"


def test_a_rows_place_in_its_batch_must_not_matter(short_rows):
    def kernel(x):
        is_odd = torch.arange(len(x)) % 2 == 1
        return torch.where(is_odd, split_sum(x, 3)[:, 0], split_sum(x, 1)[:, 0])

    assert "at place 1 in a batch of 2 rows" in cause_of(judged(sums(), kernel)).witness.message


@pytest.mark.parametrize(
    ("formula", "kernel", "example", "beside"),
    [
        (
            batched.segment_sums,
            batched.split_segment_sums,
            (randn(14, 8), T([0, 3, 9, 14]), 6),
            "tokens), than alone",
        ),
        (
            batched.paged_sums,
            batched.split_paged_sums,
            (randn(2, 8), randn(7, 4, 8), T([[4, 5, 6], [1, 2, 0]]), T([10, 7])),
            "(lengths = ",
        ),
    ],
    ids=["packed", "paged"],
)
def test_a_split_may_follow_a_sequences_own_length_and_not_the_longest(
    formula, kernel, example, beside, monkeypatch
):
    monkeypatch.setattr(planning, "_MOST_ROWS", 9)
    monkeypatch.setattr("opcheck.conformance.specs.formula.families.pools.MOST_ROWS", 8)
    spec = of_example(formula, *example)
    assert judged(spec, partial(kernel, splits_for=lambda own, _: 1 + own // 1024)).ok
    report = judged(spec, partial(kernel, splits_for=lambda _, longest: 1 + longest // 1024))
    assert beside in cause_of(report).witness.message


def test_what_a_row_writes_to_a_shared_cache_is_compared(short_rows):
    spec = of_example(batched.cache_sums, randn(3, 2, 16), randn(7, 2), T([4, 0, 2]))
    assert judged(spec, batched.split_cache_sums).ok
    wrong = partial(batched.split_cache_sums, splits_for=lambda rows: 2 + (rows > 40))
    cause = cause_of(judged(spec, wrong))
    assert (cause.fault.target, cause.threshold) == ("cache", "fails from 41 rows in a batch")


def test_a_rows_gradient_is_compared_and_a_weights_is_not(short_rows):
    def kernel(x, weight, splits_for):
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, weight):
                ctx.save_for_backward(x, weight)
                return batched.product(x, weight)

            @staticmethod
            def backward(ctx, seed):
                x, weight = ctx.saved_tensors
                return batched.product(seed, weight.T, splits_for(len(x))), x.T @ seed

        return Product.apply(x, weight)

    spec, checks = of_example(lambda a, b: a @ b, randn(4, 8), randn(8, 12)), ["forward", "grad"]
    assert judged(spec, partial(kernel, splits_for=lambda rows: 2), checks=checks).ok
    report = judged(spec, partial(kernel, splits_for=lambda rows: 2 + (rows > 16)), checks=checks)
    assert cause_of(report).fault.target == "gradient of a"


def test_an_output_that_no_row_owns_is_left_out_and_named(short_rows):
    spec = of_example(lambda x: (x @ x.T, x.sum(-1)), randn(4, 8))
    report = judged(spec, lambda x: (x @ x.T, tree_sum(x)[:, 0]))
    assert report.ok
    assert "but for the output 0, which no row owns" in report.notes[-1]


def test_no_batch_is_larger_than_the_formula_takes(short_rows):
    def at_most_256(x):
        return tree_sum(x + torch.zeros(256, 1)[: len(x)])[:, 0]

    report = judged(of_example(at_most_256, randn(4, 8)), at_most_256)
    assert report.ok
    assert "batches of at most 256" in report.notes[0]


def attention(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


def time_major(q, k, v):
    return attention(*(x.permute(1, 2, 0, 3) for x in (q, k, v))).permute(2, 0, 1, 3)


def grouped(x, weights, offsets):
    ends = offsets.tolist()
    return torch.cat([x[ends[i] : ends[i + 1]] @ w for i, w in enumerate(weights)])


@pytest.mark.parametrize(
    ("formula", "example", "axes"),
    [
        (lambda a, b: a @ b.T, (randn(8, 8), randn(8, 8).T), ["axis 0 of a"]),
        (lambda w, x: x @ w.T, (randn(6, 8), randn(4, 8)), ["axis 0 of x"]),
        (lambda x: x.sigmoid(), (randn(2, 3, 8),), ["axis 0 of x", "axis 1 of x"]),
        (attention, tuple(randn(3, 2, 3, 5, 4)), ["axis 0 of q"]),
        (time_major, tuple(randn(3, 5, 2, 3, 4)), ["axis 1 of q"]),
        (grouped, (randn(12, 8), randn(3, 8, 6), T([0, 3, 7, 12])), ["axis 0 of x"]),
    ],
    ids=["product", "weight first", "pointwise", "heads", "time first", "experts"],
)
def test_only_batch_axes_are_taken_for_the_batch(formula, example, axes, short_rows):
    pools = planning.pools(from_formula(formula, example), "float32", 0, "quick")
    assert [planned.variation.axis for planned in pools] == axes


def batch_norm(x):
    return (x - x.mean(0)) / (x.var(0) + 1).sqrt()


def only_four(x):
    assert len(x) == 4
    return tree_sum(x)[:, 0]


@pytest.mark.parametrize(
    ("spec", "kernel", "why"),
    [
        (lambda: of_example(batch_norm, randn(4, 8)), batch_norm, "which is no batch"),
        (lambda: of_example(row_sums, randn(4, 8), fixed=["x"]), row_sums, "as in the example"),
        (sums, only_four, "takes no batch size but 4"),
    ],
    ids=["no independent rows", "fixed shape", "declined"],
)
def test_it_is_no_pass_if_nothing_was_compared(spec, kernel, why, short_rows):
    with pytest.raises(UsageError, match=f"batch invariance was not checked .*{why}"):
        judged(spec(), kernel)


def test_an_operator_of_the_catalogue_is_checked_on_any_backend(short_rows):
    def matmul(a, b, splits_for):
        parts = np.array_split(a[..., None] * b, splits_for(len(a)), -2)
        return sum(part.cumsum(-2)[..., -1, :] for part in parts)

    spec = built_in()["matmul"]

    def one(draw):
        return spec.at_shapes({"a": (3, 8)}, draw)

    few = replace(spec, families=(one,), invalid=())
    options = {"dtypes": "float32", "devices": "cpu", "backend": "scipy"}
    assert judged(few, partial(matmul, splits_for=lambda rows: 2), **options).ok
    report = judged(few, partial(matmul, splits_for=lambda rows: 1 + (rows <= 16)), **options)
    assert cause_of(report).threshold == "fails from 17 rows in a batch"


def test_replay_gives_a_script_that_shows_the_difference(tmp_path, capsys):
    id_ = f"rms_norm/torch/float32/cpu/eager/forward/{FAMILY}/0:0:example"
    named = ["--formula", f"{batched.__file__}:rms_norm", "--batch-invariant", "--script"]
    impl = ["--impl", f"{batched.__file__}:tuned_rms_norm"]
    script = CliRunner().invoke(replay.command, [id_, *named, *impl], catch_exceptions=False).stdout
    assert "# A batch of 256 rows." in script
    assert int(printed_by(script, tmp_path, capsys).partition("that differ:")[2].split()[0]) > 0


def test_in_triton_only_an_autotuners_key_may_change_the_bits(short_rows, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(planning, "_MOST_ROWS", 17)
    spec = of_example(lambda a, b: a @ b, randn(4, 64), randn(64, 16), fixed=["b"])
    kernels = batched.__file__.replace("batched", "batched_triton")
    assert judged(spec, f"{kernels}:keyed_by_width").ok
    assert cause_of(judged(spec, f"{kernels}:keyed_by_rows"))
