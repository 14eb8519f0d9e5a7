"""The projects in examples/, run as their READMEs say."""

import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples"
EDITS = re.findall(r"^\| `(.+)` to `(.+)` \|", (EXAMPLES / "triton/README.md").read_text(), re.M)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(example, edit=None):
        folder = shutil.copytree(EXAMPLES / example, tmp_path / example)
        monkeypatch.chdir(folder)
        if edit:
            source = (folder / "kernels.py").read_text()
            (folder / "kernels.py").write_text(source.replace(*edit, 1))
        (command,) = re.findall(r"^opcheck (run .*)", (folder / "README.md").read_text(), re.M)
        words = [*command.split(), "--level", "quick", "--format", "json"]
        result = CliRunner().invoke(main, words + ["--check", "forward"] * bool(edit))
        return result.exit_code, json.loads(result.stdout or "null") or result.stderr

    return run


def test_the_triton_kernel_passes(run):
    pytest.importorskip("triton")
    status, report = run("triton")
    assert status == 0, report


@pytest.mark.parametrize("edit", EDITS, ids=["fills with 0", "packed rows", "unwritten"])
def test_each_edit_of_the_triton_kernel_fails(run, edit):
    pytest.importorskip("triton")
    assert run("triton", edit)[0] == 1


def test_the_cpp_extension_passes(run):
    if not shutil.which("ninja"):
        pytest.skip("ninja is not installed")
    status, report = run("cpp_extension")
    assert status == 0, report
