"""Paddle kernels against formulas that are not torch's."""

import os
import subprocess
import sys

import numpy as np
import pytest

from opcheck.conformance import check, from_formula

paddle = pytest.importorskip("paddle")


def symptoms(spec, kernel):
    report = check(spec, kernel, level="quick")
    assert any(result.measured and result.check == "grad" for result in report.results)
    return {cause.symptom for cause in report.causes}


def test_a_numpy_formula_judges_values_and_gradients_on_the_examples_framework():
    spec = from_formula(np.square, lambda: [paddle.randn([3, 4])])
    assert symptoms(spec, lambda x: x * x) == set()
    assert symptoms(spec, lambda x: x.detach() * x) == {"wrong gradient of x"}


def test_a_formula_may_be_written_in_paddle():
    spec = from_formula(lambda x, y: paddle.exp(x) * y, (paddle.randn([3, 4]), paddle.randn([4])))
    assert symptoms(spec, lambda x, y: y / paddle.exp(-x / 2) * paddle.exp(x / 2)) == set()
    assert "wrong output" in symptoms(spec, lambda x, y: paddle.exp(x) * y.abs())


def test_a_numpy_formula_takes_a_torch_example():
    torch = pytest.importorskip("torch")
    spec = from_formula(lambda x: np.cumsum(x.astype("float64"), -1), (torch.randn(3, 4),))
    assert symptoms(spec, lambda x: x.cumsum(-1)) == set()
    assert "wrong output" in symptoms(spec, lambda x: x.cumsum(0))


FILE = """
import numpy as np
import paddle

def get_inputs():
    return [np.random.randn(3, 4).astype("float32")]

def sinc(x):
    return np.sinc(x)

def careless(x):
    return paddle.sin(np.pi * x) / (np.pi * x)
"""


def test_the_command_needs_no_torch_and_its_script_shows_the_fault(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    (tmp_path / "k.py").write_text(FILE)

    def python(*words):
        env = {**os.environ, "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, *words]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    words = ["k.py:sinc", "--impl", "k.py:careless", "--level", "quick", "--format", "markdown"]
    done = python("-m", "opcheck.cli", "run", *words)
    assert done.returncode == 1, done.stderr
    assert "NaN output" in done.stdout
    script = done.stdout.split("```python\n")[-1].partition("```")[0]
    assert "nan" in python("-c", script).stdout
