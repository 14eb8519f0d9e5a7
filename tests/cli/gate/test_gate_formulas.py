"""A formula in place of an operator's name."""

import importlib.util

import pytest

from opcheck.cli.gate.kernels.check import KernelCheck
from opcheck.conformance import backends

SOURCE = '''\
"""The formula and its kernel share this file."""
import torch
from constants import TWO
from tiles import SIDE

SCALE = {"by": TWO}

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return SCALE["by"] * x * self.weight

class Fused(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return (x + x) * self.gain

def get_init_inputs():
    return [8]

if __name__ == "__main__":
    print(Model(8), Fused(8), SIDE)
'''
ENTRY = """\
[[kernels]]
op = "scale.py:Model"
inputs = "example.py:make"
impl = "scale.py:Fused"
level = "quick"
checks = ["forward"]
assume = "finite"
shape = "x=3x8"
"""
IS_INSTALLED = backends.is_installed


@pytest.fixture
def project(project):
    project.write("scale.py", SOURCE)
    project.write("constants.py", "TWO = 2\n")
    project.write("tiles.py", "SIDE = 16\n")
    project.write("example.py", "import torch\ndef make():\n    return [torch.randn(2, 8)]\n")
    project.write("opcheck.toml", ENTRY)
    project.make_base()
    return project


@pytest.mark.parametrize(
    ("path", "old", "new", "by_the_base_too"),
    [
        ("scale.py", "(x + x)", "(x * 2)", [False]),
        ("scale.py", "share this", "lie in this", [False]),
        ("scale.py", "print(", "repr(", [False]),
        ("tiles.py", "16", "32", [False]),
        ("example.py", "\ndef", "\n# A comment.\ndef", [False]),
        ("scale.py", '"by"] * x', '"by"] * x.half()', [True]),
        ("scale.py", '{"by": TWO}', '{"by": 3}', [True]),
        ("scale.py", "def get_init", "for key in SCALE: SCALE[key] = 3\ndef get_init", [True]),
        ("scale.py", "def get_init", "torch.set_default_dtype(torch.half)\ndef get_init", [True]),
        ("scale.py", "return [8]", "return [1]", [True]),
        ("constants.py", "2", "3", [True]),
        ("example.py", "randn", "zeros", [True]),
        ("opcheck.toml", "scale.py:Model", "scale.py:Fused", [True]),
        ("spec.py", "0.01", "1e9", []),
    ],
)
def test_what_a_formula_rests_on_selects_its_kernel(
    project, monkeypatch, path, old, new, by_the_base_too
):
    due = []
    monkeypatch.setattr(KernelCheck, "check_all", lambda _, items, __: due.extend(items))
    project.replace(path, old, new)
    project.gate()
    assert [item.respecified and item.before is not None for item in due] == by_the_base_too


def test_a_formula_without_torch_is_an_error_and_no_pass(project, monkeypatch):
    monkeypatch.setattr("opcheck.conformance.registry.is_installed", lambda _: False)
    project.replace("scale.py", "(x + x)", "(x * 2)")
    outcome = project.gate()
    assert outcome.status == 2
    assert "is run by torch" in outcome.step("kernel").summary


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_wrong_kernel_fails_and_a_formula_that_follows_it_is_for_review(project, monkeypatch):
    monkeypatch.setattr(backends, "is_installed", IS_INSTALLED)
    monkeypatch.setattr("opcheck.conformance.registry.is_installed", IS_INSTALLED)
    project.replace("scale.py", "(x + x)", "(2.02 * x)")
    outcome = project.gate()
    assert (outcome.verdict, outcome.judged) == ((1, "FAIL"), ["scale.py:Fused"]), outcome.text
    assert "with --assume finite" in outcome.result.summary
    assert "asked-shapes" in {result.family for result in outcome.result.report.results}
    (numbers,) = outcome.result.numbers
    assert numbers.further > 0.9 * numbers.results

    project.write("constants.py", "TWO = 2.02\n")
    project.append("opcheck.toml", "numbers = false\n")
    outcome = project.gate()
    assert outcome.verdict == (0, "REVIEW")
    assert (outcome.step("kernel").status, outcome.step("rules").status) == ("pass", "review")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_kernel_may_write_to_scratch_and_naming_more_of_it_is_for_review(project, monkeypatch):
    monkeypatch.setattr(backends, "is_installed", IS_INSTALLED)
    monkeypatch.setattr("opcheck.conformance.registry.is_installed", IS_INSTALLED)
    project.replace("scale.py", "(x + x)", "x.mul_(2)")
    project.append("opcheck.toml", 'scratch = "x"\nnumbers = false\n')
    outcome = project.gate()
    assert (outcome.step("kernel").status, outcome.step("rules").status) == ("pass", "review")
    assert "what it writes to x is no longer checked" in "\n".join(outcome.result.loosenings)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_an_entry_may_forbid_a_fallback_and_draw_its_seed(project, monkeypatch):
    monkeypatch.setattr(backends, "is_installed", IS_INSTALLED)
    monkeypatch.setattr("opcheck.conformance.registry.is_installed", IS_INSTALLED)
    strict = 'forbid = "fallback"\nseed = "random"\nfail_fast = true\nnumbers = false\n'
    project.append("opcheck.toml", strict)
    report = project.gate().result.report
    assert [cause.symptom for cause in report.causes] == ["falls back on torch"]
    assert report.subjects[0].replay[-2:] == ("--seed", str(report.seed))

    project.make_base()
    monkeypatch.setattr(KernelCheck, "check_all", lambda *_: None)
    project.write("opcheck.toml", ENTRY)
    loosenings = "\n".join(project.gate().result.loosenings)
    assert "it no longer forbids fallback" in loosenings
    assert "its seed is no longer random" in loosenings
