"""`opcheck new --test` and `opcheck replay --test`."""

import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError
from opcheck.conformance.authoring.quoted import quoted
from opcheck.conformance.authoring.unit_tests.trial import WRONG, trial_of

REFERENCE = '''\
import math, os
import numpy as np
from scipy import special

ROOT = math.sqrt(2)
UNUSED = os.sep

def cdf(x):
    return (1 + special.erf(x / ROOT)) / 2

def ref_gelu(x: "Unheard"):
    """Costs $5 {each}, 核."""
    return x * cdf(x)

def in_torch(x):
    import torch
    return torch.sin(x)

def get_inputs():
    return [np.linspace(-2, 2, 12).reshape(3, 4)]
'''
# It takes the place of a function of Paddle's, with {} as its result for `y`.
SPOILT = """
import paddle

def spoilt(x, own={function}):
    y = own(x)
    constant = paddle.assign(y)
    constant.stop_gradient = True
    return {result}

{function} = spoilt
"""
GELU = "paddle.nn.functional.gelu"


@pytest.fixture
def opcheck(need, tmp_path, monkeypatch):
    need("paddlepaddle", "3.3.1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ref.py").write_text(REFERENCE, encoding="utf-8")
    return lambda *words: CliRunner().invoke(main, words)


def failing(source, class_name):
    with trial_of(source) as trial:
        tests = re.findall(r"def (test_\w+)", source)
        return {test for test in tests if (trial.failure(class_name, test) or "").startswith(WRONG)}


def test_the_bare_command_writes_a_test_that_plain_unittest_passes(opcheck, tmp_path):
    assert "Its reference is numpy.hypot" in opcheck("new", "hypot", "--test").stdout
    source = (tmp_path / "test_hypot.py").read_text()
    assert not re.search("torch|opcheck", source)
    suffixes = set(re.findall(r"class TestHypotAPI(\w*)", source))
    assert suffixes == {"", "Float64", "Int32", "Int64", "ZeroSize"}
    command = [sys.executable, "-m", "unittest", "test_hypot"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, "Ran 20 tests" in run.stderr) == (0, True)
    assert "exists already" in opcheck("new", "hypot", "--test").stderr


def test_a_wrong_function_fails_the_test_of_a_users_reference(opcheck):
    result = opcheck("new", "ref.py:ref_gelu", "--test", "--dtype", "float32", "--output", "-")
    assert "It was run, and passes." in result.stderr

    def failures(wrong):
        return failing(result.stdout + SPOILT.format(function=GELU, result=wrong), "TestGeluAPI")

    assert failures("y + 1e-3") == {"test_dynamic", "test_static"}
    assert failures("y + (y - constant) / 100") == {"test_dynamic_grad", "test_static_grad"}
    assert failures("y if paddle.in_dynamic_mode() else y + 1") == {"test_static"}


def test_a_function_that_paddle_lacks_gets_the_reference_of_its_spec(opcheck, tmp_path):
    (tmp_path / "f.py").write_text("def twice(x, y): ...")
    assert opcheck("new", "f.py:twice").exit_code == 0
    assert "twice needs a reference" in opcheck("new", "twice", "--test").stderr
    spec = tmp_path / "twice_spec.py"
    spec.write_text(spec.read_text().replace("x + x", "2 * x * y"))
    result = opcheck("new", "twice", "--test", "--output", "-")
    assert "this Paddle has no paddle.twice" in result.stderr
    right, wrong = (f"\npaddle.twice = lambda x, y: {n} * x * y" for n in (2, 3))
    with trial_of(result.stdout + right) as trial:
        assert trial.failure("TestTwiceAPI", "test_dynamic_grad") is None
    assert len(failing(result.stdout + wrong, "TestTwiceAPI")) == 4


def test_a_reference_is_quoted_with_what_it_needs_and_no_more(tmp_path):
    (tmp_path / "ref.py").write_text(REFERENCE, encoding="utf-8")
    found = quoted(f"{tmp_path}/ref.py:ref_gelu")
    assert found.imports == ("import math", "from scipy import special")
    assert len(found.statements) == 3
    assert "Costs $5 {each}, 核." in found.statements[-1]
    assert found.load()(1.0) == pytest.approx(0.841344746)
    with pytest.raises(UsageError, match="needs torch, which Paddle's tests may not import"):
        quoted(f"{tmp_path}/ref.py:in_torch")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["new", "torch.sin", "--test"], "is torch's"),
        (["new", "sin", "--test", "--dtype", "flot32"], "Did you mean 'float32'"),
        (["new", "sin", "--test", "--reference", "os:getcwd"], "not NumPy's or SciPy's"),
        (["replay", "i0/torch/float32/cpu/eager/forward/ordinary/0", "--test"], "give --script"),
        (["replay", "i0", "--test", "--output", "ref.py"], "exists already"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_cause(opcheck, words, message):
    result = opcheck(*words)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("case_id", "mended"),
    [
        (
            "i0/paddle/float32/cpu/eager/forward/near-overflow/0",
            "lambda x: paddle.i0(x.astype('float64')).astype(x.dtype)",
        ),
        ("paddle.tan/paddle/float64/cpu/eager/grad/example/0", "paddle.tan"),
    ],
)
def test_a_replayed_failure_fails_until_the_function_is_mended(opcheck, tmp_path, case_id, mended):
    (tmp_path / "k.py").write_text(
        "import paddle\ndef tan(x):\n    return paddle.tan(x) + (x - x.detach()) / 100"
    )
    own = ["--impl", "k.py:tan"] * case_id.startswith("paddle.")
    source = opcheck("replay", case_id, "--test", *own).stdout
    (name,) = re.findall(r"class (\w+)", source)
    assert len(failing(source, name)) == 1
    with trial_of(re.sub(r"(?m)^f = .*", f"f = {mended}", source, count=1)) as trial:
        assert trial.failure(name, *re.findall(r"def (test_\w+)", source)) is None
