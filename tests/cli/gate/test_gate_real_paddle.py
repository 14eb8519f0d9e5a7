"""The preset on the installed Paddle's own Python."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.reports.rendering import render
from opcheck.reports.storage import read

INSTALLED = importlib.util.find_spec("paddle")
pytestmark = pytest.mark.skipif(not INSTALLED, reason="needs Paddle")
CONFIG = (
    '[preset]\nname = "paddle"\ndtypes = ["float32"]\nmodes = ["eager"]\nchecks = ["forward"]\n'
)
MATH, KERNEL = "python/paddle/tensor/math.py", "paddle/phi/kernels/gpu/mish_kernel.cu"


@pytest.fixture
def checkout(project):
    """It has no binaries: the gate takes those of the installed Paddle."""
    project.git("rm", "-rq", "kernels", "spec.py")
    package = Path(INSTALLED.origin).parent
    others = shutil.ignore_patterns("include", "distributed", "__pycache__", "*.so*")
    shutil.copytree(package, "python/paddle", ignore=others)
    project.write("opcheck.toml", CONFIG)
    project.make_base()
    return project


def begin(checkout, path, function, line):
    """Puts a line first in a function, after its docstring."""
    text = Path(path).read_text(encoding="utf-8")
    pattern = rf'(?s)(\ndef {function}\(.*?""".*?"""\n)'
    checkout.write(path, re.sub(pattern, rf"\1    {line}\n", text, count=1))


def gate(*words, **environ):
    command = [sys.executable, "-m", "opcheck.cli", "gate", "--base=main", "--jobs=1"]
    done = subprocess.run(
        [*command, "--format=json", *words],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **environ},
        capture_output=True,
    )
    assert done.stdout, done.stderr.decode()
    result = read(done.stdout)
    return result, {step.title: step for step in result.steps if step.kind == "kernel"}


def test_each_broken_function_fails_and_nothing_else_is_run(checkout):
    begin(checkout, "python/paddle/tensor/manipulation.py", "gather", "return x * 0")
    begin(checkout, "python/paddle/tensor/search.py", "sort", "return x * 0")
    begin(checkout, MATH, "lerp_", "return x * 0")
    text = Path(MATH).read_text(encoding="utf-8")
    checkout.write(MATH, re.sub(r"@.*\n(?=def cumprod\()", "", text))
    begin(checkout, "python/paddle/tensor/random.py", "bernoulli", "return x * 0")
    result, steps = gate()
    assert result.exit_status == 1
    assert {title: step.status for title, step in steps.items()} == {
        "paddle.gather": "fail",
        "paddle.sort": "fail",
        "paddle.tensor.lerp_": "fail",
        "paddle.cumprod": "fail",
        "cumprod · paddle": "pass",
        "paddle.bernoulli": "fail",
    }


def test_old_faults_are_counted_new_numbers_are_for_review_and_idle_code_is_named(checkout):
    begin(checkout, "python/paddle/tensor/search.py", "nonzero", "assert True")
    begin(checkout, MATH, "rad2deg", "x = x * 1.01 if x is not None else _never()")
    checkout.append(MATH, "def _never():\n    return 0\n")
    checkout.write("out/body.md", "### 是否引起精度变化\n是\n")
    result, steps = gate("--pr-body", "out/body.md")
    assert steps["paddle.nonzero"].status == "pass"
    assert any(line.startswith("Old faults") for line in steps["paddle.nonzero"].lines)
    assert steps["paddle.rad2deg"].status == "review"
    assert result.unchecked == ("paddle.tensor.math._never",)
    assert {cause.op for cause in result.report.causes} == {"paddle.rad2deg"}
    assert "unavailable" not in render(result, "markdown")


def test_changed_cpp_needs_the_checkouts_build_and_without_a_base_the_shipped_baseline(checkout):
    checkout.write(KERNEL, "PD_REGISTER_KERNEL(mish, GPU, ALL_LAYOUT, phi::MishKernel, float) {}\n")
    os.utime(KERNEL, (1, 1))
    result, steps = gate()
    assert (result.exit_status, result.report) == (2, None)
    assert "nothing shows that it was built from this checkout" in steps["Paddle"].summary

    Path("out/paddle").mkdir(parents=True)
    for entry in Path(INSTALLED.origin).parent.iterdir():
        Path("out/paddle", entry.name).symlink_to(entry)
    result, steps = gate(PYTHONPATH=str(Path("out").resolve()))
    assert (result.exit_status, result.verdict) == (0, "REVIEW")
    assert steps["mish · paddle"].status == "pass"
    assert result.report.summary["known"] > 0
    notices = "\n".join(result.notices)
    assert "The base could not be run" in notices
    assert "Nothing here ran the changed GPU kernel mish." in notices
