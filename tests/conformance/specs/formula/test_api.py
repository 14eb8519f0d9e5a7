"""A formula as its author meets it: from Python, from the shell, and in a pytest suite."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError, assert_conforms, check, from_formula

KERNELBENCH = Path(__file__).resolve().parents[5] / "shared" / "kernelbench"
X, W = torch.linspace(-2, 2, 4 * 24).view(4, 24).sin(), torch.linspace(0.5, 1.5, 24)


def rms_norm(x, weight, *, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def few(spec, *families):
    """The spec with its example and these families alone."""
    kept = [f for f in spec.families if f.__name__ in ("example", *families)]
    return replace(spec, families=tuple(kept))


def judge(spec, kernel, *families, **options):
    return check(few(spec, *families), kernel, **{"level": "quick", "jobs": 1} | options)


def test_one_line_passes_a_sound_kernel_and_says_where_a_wrong_one_fails():
    def fused(x, weight, eps=1e-6):
        return F.rms_norm(x, x.shape[-1:], weight, eps)

    def loses_a_column(x, weight, eps=1e-6):
        y = fused(x, weight, eps)
        return torch.cat([y[:, :-1], 0 * y[:, -1:]], 1) if x.shape[1] > 200 else y

    args, options = (X.bfloat16(), W.bfloat16()), {"level": "quick", "checks": "forward"}
    report = assert_conforms(fused, rms_norm, args, {"eps": 1e-5}, **options)
    assert {(r.dtype, r.mode, r.device) for r in report.results} == {("bfloat16", "eager", "cpu")}
    with pytest.raises(AssertionError) as raised:
        assert_conforms(loses_a_column, rms_norm, args, {"eps": 1e-5}, **options)
    for words in ("fails from 201 columns of x", "the last column", "eps=1e-05", "allowed ±"):
        assert words in str(raised.value)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: torch.poisson(x.abs()), "cannot follow the random numbers"),
        (lambda x: x @ x, "fails on its example"),
        (lambda x: 3, "tensors are expected"),
    ],
)
def test_a_formula_that_gives_no_bound_gives_no_verdict(formula, words):
    with pytest.raises(UsageError, match=words):
        from_formula(formula, (X,))


def test_several_outputs_and_integer_boolean_and_optional_arguments():
    def formula(x, picks, mask, bias=None):
        y = x.masked_fill(mask, 0) if bias is None else x.masked_fill(mask, 0) + bias
        return y.gather(1, picks), y.sum(1)

    def needs_a_bias(x, picks, mask, bias=None):
        return formula(x, picks, mask, 1.0 if bias is None else bias)

    spec = from_formula(formula, (X, torch.tensor([[0, 5, 23]] * 4), X > 0.5, W))
    assert judge(spec, formula, "indices", "absent").ok
    assert {r.family for r in judge(spec, needs_a_bias, "absent").failures} == {"absent"}


class Scale(torch.nn.Module):
    def __init__(self, width, held=False):
        super().__init__()
        self.gain, self.held = torch.nn.Parameter(torch.rand(width)), held

    def forward(self, x):
        return x * (self.gain.detach() if self.held else self.gain)


def test_a_module_gets_the_formulas_weights_and_their_gradients_are_judged():
    spec = from_formula(Scale(24), (X,))
    assert judge(spec, Scale(24)).ok
    assert [c.symptom for c in judge(spec, Scale(24, True)).causes] == ["wrong gradient of gain"]


def test_an_exception_is_a_refusal_on_any_shape_but_the_examples():
    def only(width):
        def kernel(x, weight):
            assert x.shape[1] == width
            return rms_norm(x, weight)

        return kernel

    spec = from_formula(rms_norm, (X, W))
    report = judge(spec, only(24), "aligned")
    assert report.ok
    assert any(result.declined for result in report.results)
    assert {r.family for r in judge(spec, only(16), "aligned").failures} == {"example"}


def test_a_named_shape_is_tried_and_may_not_be_refused():
    def kernel(x, weight):
        assert x.shape[1] != 777
        return rms_norm(x, weight)

    (failure,) = judge(
        from_formula(rms_norm, (X, W)), kernel, shape="x=3x777", checks="forward"
    ).failures
    assert failure.shapes == ((3, 777), (777,))


def test_a_failure_names_the_contract_under_which_it_would_pass():
    def tf32(a, b):
        return torch.mm(
            *((x.contiguous().view(torch.int32) & ~0x1FFF).view(x.dtype) for x in (a, b))
        )

    spec = from_formula(lambda a, b: a @ b, (X, X.T[:, :3].contiguous()))
    assert {c.remedy for c in judge(spec, tf32, checks="forward").causes} == {"--allow tf32"}
    assert judge(spec, tf32, checks="forward", allow="tf32").ok


def test_a_nan_must_reach_what_depends_on_it_unless_inputs_are_assumed_finite():
    def swallows(x, weight):
        return rms_norm(x, weight).nan_to_num(0)

    spec, options = from_formula(rms_norm, (X, W)), {"checks": "forward"}
    assert {c.remedy for c in judge(spec, swallows, "non_finite", **options).causes} == {
        "--assume finite"
    }
    assert judge(spec, swallows, "non_finite", assume="finite", **options).ok


SOURCE = """
import torch

def centre(x):
    return x - x.mean(-1, keepdim=True)

def get_inputs():
    return [torch.randn(2**15, 2**18)]

def kernel(x):
    return x - x[:, :128].mean(-1, keepdim=True)
"""


def test_from_the_shell_a_vast_example_is_scaled_down_and_a_failure_replays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SOURCE)
    words = "run k.py:centre --impl k.py:kernel --level quick --check forward --format json"
    result = CliRunner().invoke(main, words.split())
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert any("Scaled the example down" in note for note in report["notes"])
    replay = ["replay", report["causes"][0]["witness"]["id"], *report["subjects"][0]["replay"]]
    assert CliRunner().invoke(main, replay).exit_code == 1, shlex.join(replay)


@pytest.mark.skipif(not KERNELBENCH.is_dir(), reason="the KernelBench problems are absent")
def test_a_kernelbench_problem_is_read_as_it_stands():
    (problem,) = sorted(KERNELBENCH.glob("level1/*RMSNorm*.py"))
    report = check(f"{problem}:Model", f"{problem}:Model", level="quick", checks="forward")
    assert report.ok
