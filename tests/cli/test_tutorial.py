"""Follows the manual's pages as a reader would: saves their files, and types their commands."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opcheck.conformance import Case, check
from opcheck.conformance.registry import load_specs

DOCS = Path(__file__).parents[2] / "docs"


def listings(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.S | re.M)


def save(listing, folder):
    (folder / listing.split("\n")[0].removeprefix("# ")).write_text(listing, "utf-8")


@pytest.mark.parametrize(
    ("page", "exits"), [("tutorial.md", [1, 0, 0, 1, 0]), ("quantised.md", [1, 0])]
)
def test_a_page_goes_from_a_formula_to_a_pass(page, exits, tmp_path):
    programs = {"opcheck": [sys.executable, "-m", "opcheck.cli"], "python": [sys.executable]}
    statuses = []
    for language, listing in listings(page):
        if language == "python":
            save(listing, tmp_path)
            continue
        for session in re.split(r"^\$ ", listing, flags=re.M)[1:]:
            command, *expected = session.splitlines()
            program, *words = shlex.split(command)
            done = subprocess.run(
                [*programs[program], *words],
                cwd=tmp_path,
                env=os.environ | {"PYTHONUTF8": "1", "PYTEST_ADDOPTS": ""},
                capture_output=True,
                encoding="utf-8",
            )
            statuses.append(done.returncode)
            for line in expected:
                pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
                assert re.search(f"^ *{pattern}", done.stdout, re.M), done.stdout + done.stderr
    assert statuses == exits


@pytest.fixture
def examples(tmp_path):
    for _, listing in listings("specs.md"):
        save(listing, tmp_path)
    return tmp_path


@pytest.mark.parametrize("op", ["mean", "cholesky"])
def test_the_example_specs_pass_their_kernels_and_fail_wrong_ones(examples, op, no_torch):
    file = examples / f"{op}_spec.py"
    spec = load_specs([file])[op]
    assert check(spec, f"{file}:kernel", jobs=1).ok
    with file.open("a") as stream:
        stream.write("def wrong(x, **params): return kernel(x, **params) * 1.001\n")
    assert not check(spec, f"{file}:wrong", jobs=1, dtypes="float32", checks="forward").ok


def test_the_example_gradient_is_that_of_the_mean(examples):
    spec = load_specs([examples / "mean_spec.py"])["mean"]
    (exact,) = spec.gradient.reference(Case((np.ones((1, 4)),), {"axis": -1}), (np.array([2.0]),))
    assert exact.exact.tolist() == [[0.5] * 4]


def test_the_elementwise_examples_load(examples):
    assert load_specs([examples / "elementwise_specs.py"])["difference"].arguments == ("x", "y")
