"""Which gradients of a formula are checked, and what becomes of its writes to arguments."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError, assert_conforms, check, from_formula
from opcheck.conformance.testing.suite import conformance_tests

X, W = torch.linspace(-2, 2, 4 * 6).view(4, 6).sin(), torch.linspace(0.5, 1.5, 6)
QUICK = {"level": "quick", "jobs": 1}


def judge(spec, kernel, **options):
    """On the example, and its variations."""
    return check(replace(spec, families=spec.families[:1]), kernel, **QUICK | options)


def symptoms(report):
    return {problem.symptom for result in report.failures for problem in result.problems}


def graded(report):
    return {result.status for result in report.results if result.check == "grad"}


def differentiated(spec):
    return [role.name for role in spec.roles if role.has_gradient]


def steeper(x):
    """x itself, with twice its gradient."""
    return x + (x - x.detach())


def product(x, w):
    return x * w


def test_assert_conforms_takes_the_keywords_of_from_formula():
    def formula(x, w, power=2):
        return x**power * w

    def kernel(x, w, power=2):
        is_as_said = w.shape == (6,) and ((w >= 1).all() or w.equal(W))
        return x**power * steeper(w) * is_as_said

    report = assert_conforms(
        kernel,
        formula,
        (X, W),
        name="powers",
        shapes=[{"x": (11, 6)}],
        fixed=["w"],
        ranges={"w": (1, 2)},
        params={"power": [3]},
        differentiate=["x"],
        assume="contiguous",
        **QUICK,
    )
    assert report.subjects[0].op == "powers"
    assert graded(report) == {"pass"}
    assert {"named-shapes", "parameters"} <= {result.family for result in report.results}


def test_only_the_tensors_that_require_a_gradient_are_differentiated():
    args = (X.clone().requires_grad_(), W)
    spec = from_formula(product, args)
    assert judge(spec, lambda x, w: x * w.detach()).ok
    assert "wrong gradient of x" in symptoms(judge(spec, lambda x, w: steeper(x) * w))
    assert differentiated(from_formula(product, args, differentiate=["w"])) == ["w"]
    assert differentiated(from_formula(product, (X, W))) == ["x", "w"]


def test_parameters_do_not_switch_off_the_gradients_of_the_inputs():
    layer = torch.nn.Bilinear(6, 6, 2)
    assert differentiated(from_formula(layer, (X, X))) == ["input1", "input2", "weight", "bias"]
    assert differentiated(from_formula(product, (X, torch.nn.Parameter(W)))) == ["x", "w"]
    layer.bias.requires_grad_(False)
    assert differentiated(from_formula(layer, (X, X))) == ["input1", "input2", "weight"]
    marked = (X, X.clone().requires_grad_())
    assert differentiated(from_formula(layer, marked)) == ["input2", "weight"]


def lacking_a_backward_pass(trace):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, cotangent):
            trace.touch()
            raise RuntimeError("inference only")

    return lambda x: Doubled.apply(x)


def test_a_forward_check_never_differentiates_the_formula(tmp_path):
    spec = from_formula(lacking_a_backward_pass(tmp_path / "trace"), (X,))
    report = judge(spec, lambda x: x + x, checks=["forward"])
    assert report.ok
    assert not any("gradient" in note for note in report.notes)
    assert not judge(spec, lambda x: 2.01 * x, checks=["forward"]).ok
    conformance_tests(spec, lambda x: x + x, checks=["forward"])
    assert not (tmp_path / "trace").exists()


def test_a_missing_derivative_is_a_note_unless_grad_is_named(tmp_path):
    spec = from_formula(lacking_a_backward_pass(tmp_path / "trace"), (X,))
    report = judge(spec, lambda x: x + x)
    assert report.ok
    assert not graded(report)
    assert any("gradient of x" in note and "inference only" in note for note in report.notes)
    with pytest.raises(UsageError, match=r"grad was named.*inference only"):
        judge(spec, lambda x: x + x, checks=["forward", "grad"])


def test_assert_conforms_warns_of_a_gradient_that_it_left_out(tmp_path):
    formula = lacking_a_backward_pass(tmp_path / "trace")
    with pytest.warns(UserWarning, match="Left out the gradient of x"):
        assert_conforms(lambda x: x + x, formula, (X,), fixed=["x"], **QUICK)


def test_an_argument_with_no_derivative_leaves_the_others_checked(tmp_path):
    doubled = lacking_a_backward_pass(tmp_path / "trace")
    spec = from_formula(lambda x, w: x * doubled(w), (X, W))
    report = judge(spec, lambda x, w: x * (2 * w.detach()))
    assert report.ok
    assert any("gradient of w" in note for note in report.notes)
    assert "wrong gradient of x" in symptoms(judge(spec, lambda x, w: steeper(x) * 2 * w))


def test_a_parameter_at_which_there_is_no_derivative_is_tried_forward(tmp_path):
    doubled = lacking_a_backward_pass(tmp_path / "trace")

    def formula(x, fast=False):
        return doubled(x) if fast else 2 * x

    spec = from_formula(formula, (X,))
    kept = tuple(f for f in spec.families if f.__name__ in ("example", "parameters"))
    report = check(replace(spec, families=kept), formula, assume="contiguous", **QUICK)
    assert report.ok
    assert graded(report) == {"pass"}
    assert {r.check for r in report.results if r.family == "parameters"} == {"forward"}


def test_an_argument_that_may_not_require_a_gradient_leaves_the_others_checked():
    def loss(x, labels, weight):
        return torch.nn.functional.nll_loss(x, labels, weight)

    assert differentiated(from_formula(loss, (X, torch.tensor([0, 5, 2, 2]), W))) == ["x"]


def caching(x, w, cache):
    cache.copy_(x)
    return x * w, cache


def test_gradients_are_checked_beside_a_cache_that_the_kernel_fills_under_no_grad():
    def kernel(x, w, cache, change=lambda x: x):
        with torch.no_grad():
            cache.copy_(x)
        return change(x) * w, cache

    spec = from_formula(caching, (X, W, torch.zeros(4, 6)))
    report = judge(spec, kernel)
    assert report.ok
    assert graded(report) == {"pass"}
    assert any("gradient of cache" in note for note in report.notes)
    wrong = judge(spec, lambda x, w, cache: kernel(x, w, cache, steeper))
    assert "wrong gradient of x" in symptoms(wrong)


def scaled_in_place(x, w):
    return x.mul_(w)


class Scaling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, slope):
        ctx.save_for_backward(x.clone(), w * slope)
        ctx.mark_dirty(x)
        return x.mul_(w)

    @staticmethod
    def backward(ctx, cotangent):
        x, w = ctx.saved_tensors
        return cotangent * w, (cotangent * x).sum(0), None


def test_an_operator_that_works_in_place_has_the_gradient_of_its_argument_checked(tmp_path):
    spec = from_formula(scaled_in_place, (X, W))
    report = judge(spec, lambda x, w: Scaling.apply(x, w, 1))
    assert report.ok
    assert graded(report) == {"pass"}
    assert "wrong gradient of x" in symptoms(judge(spec, lambda x, w: Scaling.apply(x, w, 2)))


@pytest.mark.parametrize("returned", [lambda x: x, lambda x: x.view(x.shape)])
def test_an_in_place_kernel_need_not_have_a_backward_pass(returned):
    def kernel(x, w):
        x.detach().mul_(w.detach())
        return returned(x)

    spec = from_formula(scaled_in_place, (X, W))
    report = judge(spec, kernel)
    assert report.ok
    assert graded(report) == {"unsupported"}
    assert not judge(spec, kernel, checks=["grad"]).ok


def test_a_kernel_that_overwrites_what_autograd_saved_has_no_backward_pass():
    def kernel(x):
        return x.neg_().exp_().add_(1).reciprocal_()

    spec = from_formula(lambda x: x.sigmoid_(), (X,))
    report = judge(spec, kernel)
    assert report.ok
    assert graded(report) == {"unsupported"}
    assert not judge(spec, kernel, checks=["grad"]).ok


def test_a_written_argument_that_requires_a_gradient_has_it_checked():
    def formula(x, residual):
        residual += x
        return residual.sin(), residual

    def kernel(x, residual):
        y, residual = formula(x, residual)
        return y, steeper(residual)

    spec = from_formula(formula, (X.clone().requires_grad_(), (X / 2).requires_grad_()))
    assert judge(spec, formula).ok
    assert "wrong gradient of residual" in symptoms(judge(spec, kernel))


def test_an_optimizers_step_is_judged_by_its_writes_alone():
    def step(p, grad):
        p.data.sub_(grad, alpha=0.5)

    spec = from_formula(step, (X, X.cos()))
    report = judge(spec, step)
    assert report.ok
    assert not graded(report)
    assert any("gradients of p, grad" in note for note in report.notes)
    assert not judge(spec, lambda p, grad: None).ok


def overwriting(q, k):
    q.mul_(2)
    return q + k


def test_what_is_written_to_scratch_is_no_result():
    def pure(q, k):
        return 2 * q + k

    def spoiling(q, k):
        y = pure(q, k)
        q.detach().zero_()
        return y

    assert not judge(from_formula(overwriting, (X, W)), pure).ok
    for formula in (overwriting, pure):
        spec = from_formula(formula, (X, W), scratch=["q"])
        report = judge(spec, spoiling if formula is pure else pure)
        assert report.ok
        assert graded(report) == {"pass"}
    assert "wrong gradient of q" in symptoms(judge(spec, lambda q, k: pure(steeper(q), k)))
    assert not judge(spec, lambda q, k: (pure(q, k), k.detach().zero_())[0]).ok


def test_scratch_must_name_an_argument_of_a_formula_that_has_other_results():
    with pytest.raises(UsageError, match="unknown argument of overwriting"):
        assert_conforms(overwriting, overwriting, (X, W), scratch=["v"])
    with pytest.raises(UsageError, match="returns nothing"):
        from_formula(lambda q: (q.mul_(2), None)[1], (X,), scratch="q")
    with pytest.raises(UsageError, match="scratch goes with a formula"):
        check("i0", torch.i0, scratch=["x"])


SOURCE = """
import torch

def formula(q, count):
    count += 1
    return q.mul_(2) + 1

def get_inputs():
    return [torch.randn(3), torch.zeros((), dtype=torch.int64)]

def kernel(q, count):
    count += 1
    return q + q + 1 + (q - q.detach())
"""


def test_scratch_from_the_shell_reaches_the_replay_and_its_script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SOURCE)
    words = (
        "run k.py:formula --impl k.py:kernel --scratch q --level quick --fail-fast --format json"
    )
    report = json.loads(CliRunner().invoke(main, words.split()).stdout)
    assert [cause["symptom"] for cause in report["causes"]] == ["wrong gradient of q"]
    replay = ["replay", report["causes"][0]["witness"]["id"], *report["subjects"][0]["replay"]]
    Path("script.py").write_text(CliRunner().invoke(main, [*replay, "--script"]).stdout)
    names = runpy.run_path("script.py")
    assert torch.allclose(names["gradients"][0], 3 * names["cotangents"][0])
