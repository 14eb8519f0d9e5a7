"""Whether the numbers changed, in the gate and from the shell."""

import json

import numpy as np
import pytest

from opcheck.conformance.diff import tally
from opcheck.conformance.model import NumberChange

ONE_ULP = ("import numpy as np", "return np.nextafter(2 * x, np.inf, dtype=x.dtype)")
RESULTS = 2 * (1 + 4000 + 6 + 4)
DIFF = ("diff", "twice", "--spec", "spec.py", "--against", "kernels/twice.py:twice")
EMPTY = NumberChange(kernel="", dtype="", device="cpu", check="forward")


def answering(project, answer):
    body = (
        "### PR Category\nOperator Mechanism\n### PR Types\nBug fixes\n"
        f"### Description\nDoubles faster.\n### 是否引起精度变化\n{answer}\n"
    )
    return project.gate("--pr-body", "-", input=body)


def test_the_same_bits_bear_out_the_answer_no(project):
    project.kernel("return 2 * x")
    outcome = answering(project, "否")
    assert outcome.verdict == (0, "PASS")
    assert outcome.step("numbers").summary == f"identical bits in {RESULTS:,} results"


def test_one_ulp_fails_the_answer_no_and_is_shown_whatever_the_answer(project):
    project.kernel(*ONE_ULP)
    outcome = answering(project, "否")
    assert (outcome.status, outcome.step("kernel").status) == (1, "pass")
    assert outcome.step("numbers").summary.startswith(
        f"{RESULTS:,} of {RESULTS:,} results differ, by up to 1 ULP: at worst further from exact"
    )
    outcome = answering(project, "是")
    assert (outcome.status, outcome.result.numbers[0].most_ulps) == (0, 1)
    assert "alters the numbers of twice" in project.gate().notices


def test_the_base_runs_its_own_version_of_an_imported_module(project):
    project.kernel("return x + x", path="kernels/inner.py")
    project.write("kernels/twice.py", "from inner import twice\n")
    project.make_base()
    project.kernel(*ONE_ULP, path="kernels/inner.py")
    assert answering(project, "否").step("numbers").status == "fail"


def test_a_base_that_differs_from_itself_proves_nothing_against_the_author(project):
    project.kernel("import random", "return x * (2 + random.random() * 1e-5)")
    project.configure('dtypes = ["float64"]')
    project.make_base()
    project.append("kernels/twice.py", "# A comment.\n")
    outcome = answering(project, "否")
    assert outcome.status == 0
    assert "so do two calls of the old side" in outcome.step("numbers").summary


def test_diff_tells_the_same_from_different(project):
    project.kernel("return 2 * x", path="same.py")
    project.kernel(*ONE_ULP, path="moved.py")
    same = project.invoke(*DIFF, "--impl", "same.py:twice")
    assert (same.exit_code, same.stdout.splitlines()[-1][:19]) == (0, "SAME identical bits")
    moved = project.invoke(*DIFF, "--impl", "moved.py:twice", "--format", "json")
    assert moved.exit_code == 1
    assert sum(row["differing"] for row in json.loads(moved.stdout)["numbers"]) == RESULTS


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("raise NotImplementedError", (), "nothing was compared"),
        ("return 2 * x", ("--check", "forward", "--check", "grad"), "compared for grad"),
        ("return (", (), "failed to import"),
        ("return 2 * x", ("--output", "new.py"), "would replace the input"),
    ],
)
def test_diff_never_calls_what_it_did_not_compare_the_same(project, body, options, message):
    project.kernel(body, path="new.py")
    done = project.invoke(*DIFF, "--impl", "new.py:twice", *options)
    assert done.exit_code == 2
    assert message in done.stderr


def test_diff_counts_the_results_that_come_nearer_to_exact(project):
    source = "import scipy.special\ndef i0e(x): return scipy.special.i0e(x) * x.dtype.type(1.01)\n"
    project.write("old.py", source)
    sides = ("--impl", "scipy", "--against", "old.py:i0e", "--format", "json")
    done = project.invoke("diff", "i0e", *sides, "--level", "quick", "--dtype", "float64")
    (row,) = json.loads(done.stdout)["numbers"]
    assert (row["nearer"], row["further"]) == (row["differing"], 0)
    assert row["differing"] > 100


@pytest.mark.parametrize(
    ("old", "new", "dtype", "differing", "ulps", "non_finite"),
    [
        ([1, np.nan], [1, -np.nan], "float32", 0, 0, 0),
        ([0.0], [-0.0], "float32", 1, 0, 0),
        ([1], [1 + 3 * 2**-10], "float16", 1, 3, 0),
        ([-5e-324], [5e-324], "float64", 1, 2, 0),
        ([1, 1], [np.inf, np.nan], "float64", 2, 0, 2),
        ([1 + 1j], [1 + (1 + 2**-23) * 1j], "complex64", 1, 1, 0),
        ([5], [9], "int64", 1, 4, 0),
        ([True], [False], "bool", 1, 1, 0),
    ],
)
def test_gaps_are_counted_in_steps_of_the_dtype(old, new, dtype, differing, ulps, non_finite):
    change = tally.gaps(EMPTY, [np.array(old, dtype)], [np.array(new, dtype)])
    assert (change.differing, change.most_ulps, change.non_finite) == (differing, ulps, non_finite)
