"""Runs the tests that need a GPU on an imitation of one, in processes of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TESTS = HERE / "test_judging_on_gpu.py"


@pytest.fixture(scope="module")
def output():
    torch = pytest.importorskip("torch")
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("they run on the real GPU here")
    path = os.pathsep.join(filter(None, [str(HERE / "imitation"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "--verbose", "--tb=short", str(TESTS)]
    environment = os.environ | {"PYTHONPATH": path}
    environment.pop("TRITON_INTERPRET", None)  # An earlier test may have loaded a kernel here.
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize("name", re.findall(r"^def (test_\w+)", TESTS.read_text(), re.MULTILINE))
def test_on_an_imitated_gpu(output, name):
    statuses = re.findall(rf"^\S+::{name}(?:\[.*\])? ([A-Z]+)", output, re.MULTILINE)
    assert set(statuses) == {"PASSED"}, output
