"""Formulas that draw random numbers. SEEDS=20 runs whole checks on 20 seeds."""

import math
import os
import random
import runpy
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from opcheck.conformance import UsageError, check, from_formula
from opcheck.conformance.model import family_name

CORPUS = runpy.run_path(str(Path(__file__).with_name("drawing.py")))
PROBLEMS, R, kept = CORPUS["PROBLEMS"], CORPUS["R"], CORPUS["kept"]
SEEDS = range(int(os.environ.get("SEEDS", "0")))
X = R(6, 40)


def narrowed(spec, repeated=(0,), others="example"):
    """With these cases of `repeated-calls`, and these other families."""
    (family,) = (f for f in spec.families if family_name(f) == "repeated-calls")

    def repeated_calls(draw):
        cases = list(islice(family(draw), max(repeated) + 1))
        return [cases[i] for i in repeated]

    rest = (f for f in spec.families if family_name(f) in others.split())
    return replace(spec, families=(*rest, *[repeated_calls] * bool(repeated)))


def kinds(spec, kernel, checks=("forward",), **options):
    options |= {"jobs": 1, "fail_fast": True, "assume": "contiguous"}
    report = check(spec, kernel, checks=checks, **options)
    return {problem.fault.kind for result in report.failures for problem in result.problems}


@cache
def spec_of(name):
    problem = PROBLEMS[name]
    spec = from_formula(problem.formula, problem.example)
    return narrowed(spec, (1,), "example many-draws")


@pytest.mark.parametrize("name", ["dropout", "top-p"])
def test_sound_kernels_pass(name):
    first, second = PROBLEMS[name].sound
    assert not kinds(spec_of(name), first, ()) | kinds(spec_of(name), second)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *(("dropout", fault) for fault in PROBLEMS["dropout"].faults),
        *(("top-p", f) for f in ("one more", "one fewer", "one draw for all rows")),
    ],
)
def test_a_wrong_kernel_fails_with_its_symptom(name, fault):
    problem, checks = PROBLEMS[name], ["grad" if fault == "new mask" else "forward"]
    assert problem.faults[fault] in kinds(spec_of(name), problem.wrong(fault), checks)


def test_where_no_result_shows_the_mask_many_calls_are_compared():
    problem, example = PROBLEMS["attention"], (R(1, 8, 12), R(1, 8, 12).flip(1), R(1, 8, 16), 0.25)
    spec = narrowed(from_formula(problem.formula, example, differentiate=["q"]))
    report = check(spec, problem.sound[1], jobs=1, checks=["grad"], assume="contiguous")
    assert report.ok
    assert report.coverage.free == 1
    assert all(0 < share < 0.2 for share in report.coverage.resolution.values())
    assert "the draws were not recovered" in report.notes[0]
    assert kinds(spec, problem.wrong("new mask"), ["grad"]) == {"other-draw"}
    assert "same-draw" in kinds(spec, problem.wrong("never advances"), ["grad"])


def gumbel(logits):
    return (logits - (-torch.rand_like(logits).log()).log()).argmax(-1)


def test_a_sampler_must_give_the_last_token():
    def sampler(logits, last=1):
        weights = logits.double().softmax(-1)
        weights[:, -1] *= last
        return torch.multinomial(weights, 1)[:, 0]

    spec = narrowed(from_formula(gumbel, (R(6, 200),), fixed=["logits"]), (2,), "")
    assert not kinds(spec, sampler)
    assert kinds(spec, lambda logits: sampler(logits, 1e-30)) == {"frequency"}


def top_5(logits, k=5):
    least = (logits := logits / 0.7).topk(min(k, logits.shape[-1])).values[:, -1:]
    return torch.multinomial(logits.masked_fill(logits < least, -math.inf).softmax(-1), 1)


def by_rank(logits, k=5):
    values, tokens = (logits.double() / 0.7).topk(min(k, logits.shape[-1]))
    return tokens.gather(1, torch.multinomial(values.softmax(-1), 1))


def with_mask(x, p=0.25):
    keep = torch.rand_like(x) > p
    return F.layer_norm(x * keep, x.shape[-1:]), keep


def by_row(x, p=0.25):
    return x * x.new_empty(len(x), 1).bernoulli_(1 - p) / (1 - p)


def rounded(x):
    return (x + torch.rand_like(x)).floor()


@pytest.mark.parametrize(
    ("formula", "sound", "wrong"),
    [
        (lambda x: top_5(x), lambda x: by_rank(x), lambda x: by_rank(x, 7)),
        (lambda x: by_rank(x), lambda x: top_5(x), lambda x: top_5(x, 7)),
        (with_mask, with_mask, lambda x: (with_mask(x)[0], with_mask(x)[1])),
        (by_row, lambda x: x * kept((len(x), 1), 0.25) / 0.75, lambda x: F.dropout(x, 0.25)),
        (rounded, lambda x: x.floor() + (torch.rand_like(x) < x % 1), lambda x: rounded(x + 0.5)),
        (
            lambda x: F.dropout(F.gelu(x + 1), 0.25) + x,
            lambda x: x + torch.where(kept(x.shape, 0.25), F.gelu(x + 1) / 0.75, 0),
            lambda x: F.dropout(F.gelu(x + 1, approximate="tanh"), 0.25) + x,
        ),
    ],
    ids=["threshold", "rank", "returned mask", "drop path", "rounding", "fused"],
)
def test_one_call_must_give_what_the_formula_can(formula, sound, wrong):
    spec = narrowed(from_formula(formula, (R(48, 12),)), (), "example")
    assert kinds(spec, wrong) == {"value"}
    with pytest.raises(UsageError, match=r"frequencies of .* were not judged"):  # And none fails.
        kinds(spec, sound)


def drawn_by(x, p, seed):
    generator = torch.Generator().manual_seed(seed)
    return x * (torch.rand(x.shape, generator=generator) > p) / (1 - p)


def with_offset(x, philox_seed, philox_offset, p):
    assert philox_offset % 4 == 0
    return drawn_by(x, p, philox_seed + philox_offset)


OWN = np.random.default_rng(0)


@cache
def small_dropout():
    return narrowed(from_formula(PROBLEMS["dropout"].formula, (X, 0.25)))


@pytest.mark.parametrize(
    "kernel",
    [
        with_offset,
        lambda x, p, seed: drawn_by(x, p, seed.item() + random.getrandbits(9)),
        lambda x, p, generator: x * (torch.rand(x.shape, generator=generator) > p) / (1 - p),
    ],
    ids=["seed and offset", "tensor", "generator"],
)
def test_a_seed_repeats_a_kernel_wherever_it_draws_from(kernel):
    assert not kinds(small_dropout(), kernel, deterministic=True)


def test_a_generator_of_its_own_is_no_fault_and_is_said():
    def kernel(x, p):
        return drawn_by(x, p, int(OWN.integers(2**31)))

    report = check(
        small_dropout(), kernel, jobs=1, checks=["forward"], deterministic=True, assume="contiguous"
    )
    assert report.ok
    assert any("a seed does not repeat its draws" in note for note in report.notes)
    assert 0 < float(report.notes[0].partition("is below ")[2].rstrip(".")) < 1e-9


def test_the_formulas_seed_is_new_on_each_call():
    def formula(x, p, seed):
        return drawn_by(x, p, int(seed))

    spec = narrowed(from_formula(formula, (X, 0.25, torch.tensor([7]))))
    assert not kinds(spec, formula)
    assert kinds(spec, lambda x, p, seed: drawn_by(x, p, 7)) == {"same-draw"}


def test_a_run_repeats_by_its_seed_and_leaves_the_generators_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    def message(seed):
        spec = narrowed(from_formula(PROBLEMS["dropout"].formula, (X, 0.25)), ())
        wrong = PROBLEMS["dropout"].wrong("no rescaling")
        return check(spec, wrong, jobs=1, seed=seed, fail_fast=True).failures[0].message

    before = states()
    assert message(1) == message(1) != message(2)
    assert states() == before


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, p=0.0: F.dropout(x, p) * 2,
        lambda x, training=False: F.dropout(x, 0.5, training) * 2,
        lambda x, p=0.0: x * (torch.rand_like(x) >= p) * 2,
        lambda x, std=0.0: 2 * x + std * torch.randn_like(x),
    ],
)
def test_a_draw_with_no_effect_is_judged_exactly(formula):
    spec = from_formula(formula, (X,))
    assert spec.randomness is None
    spec = replace(spec, families=spec.families[:1])
    assert not kinds(spec, lambda x: x + x)
    assert kinds(spec, lambda x: x * 2.001) == {"value"}


def test_at_a_rate_of_zero_the_rest_of_the_formula_is_judged_exactly():
    def formula(x, p, eps=1e-5):
        return F.layer_norm(F.dropout(x, p), x.shape[-1:], eps=eps)

    spec = narrowed(from_formula(lambda x, p: formula(x, p), (X, 0.25)), (), "no-draws")
    assert kinds(spec, lambda x, p: formula(x, p, 1e-3)) == {"value"}


def test_a_dropped_nan_may_be_zero_and_a_kept_one_may_not():
    spec = narrowed(from_formula(PROBLEMS["dropout"].formula, (X, 0.25)), (), "non-finite")
    assert kinds(spec, lambda x, p: F.dropout(x.nan_to_num(1, 1, 1), p)) <= {
        "special-value",
        "value",
    }
    with pytest.raises(UsageError, match="were not judged"):
        kinds(spec, PROBLEMS["dropout"].sound[0])


def test_probabilities_keep_their_sum():
    spec = from_formula(lambda probs: torch.multinomial(probs, 1), (X.softmax(-1),))

    def kernel(probs):
        assert torch.allclose(probs.sum(-1), torch.ones(()))
        return torch.multinomial(probs, 1)

    with pytest.raises(UsageError, match="were not judged"):
        kinds(narrowed(spec, (), "example both-signs lengths"), kernel)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: x * (random.random() > 0.5), "Python's generator"),
        (lambda x: x + np.random.rand(), "NumPy's generator"),
        (lambda x: drawn_by(x, 0.5, 0), "the same numbers on each call"),
        (lambda x: x[torch.rand_like(x) > 0.5], "decide the shape"),
    ],
)
def test_what_cannot_be_judged_is_refused(formula, words):
    with pytest.raises(UsageError, match=words):
        from_formula(formula, (X,))


@pytest.mark.skipif(not SEEDS, reason="it takes hours: set SEEDS=20")
@pytest.mark.parametrize("name", PROBLEMS)
def test_whole_checks_on_each_seed(name):
    problem = PROBLEMS[name]
    spec = from_formula(problem.formula, problem.example)
    for seed in SEEDS:
        for kernel in problem.sound:
            assert check(spec, kernel, seed=seed).ok
        for fault in problem.faults:
            assert not check(spec, problem.wrong(fault), seed=seed, fail_fast=True).ok, fault
