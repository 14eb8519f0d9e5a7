import subprocess
import sys

import pytest

from opcheck.conformance import UsageError, check, conformance_tests
from opcheck.conformance.triage.baseline import Baseline

pytest_plugins = ["pytester"]
pytestmark = pytest.mark.usefixtures("no_torch")

KERNELS = """
import numpy as np

def right(a, b):
    if a.dtype == "float16" or a.ndim > 9:
        raise NotImplementedError("not yet")
    return a @ b

def wrong_in_float64(a, b):
    return (a.astype("float32") @ b.astype("float32")).astype(a.dtype)

def of_three_rows(a, b):
    if a.shape[:-1] != (3,):
        raise NotImplementedError("not yet")
    return a @ b

def absent(a, b):
    raise NotImplementedError("not yet")
"""


@pytest.fixture
def run_tests(pytester):
    pytester.makepyfile(kernels=KERNELS)

    def run(kernel, *options, **arguments):
        usual = {"dtypes": ["float32", "float64"], "checks": ["forward"], "level": "quick"}
        pytester.makepyfile(
            test_kernel="from opcheck.conformance import conformance_tests\n"
            f"test_it = conformance_tests('matmul', {f'kernels.py:{kernel}'!r}, jobs=1, "
            f"**{usual | arguments})"
        )
        return pytester.runpytest_inprocess("-rsx", *options)

    return run


def test_what_did_not_run_is_skipped_or_listed_with_its_reason(run_tests):
    chosen = "(float32 or (float16 and not bfloat16)) and cpu and not invalid"
    result = run_tests("right", "--opcheck-level=standard", "-k", chosen, dtypes=[], checks=[])
    result.assert_outcomes(passed=1, skipped=3)
    result.stdout.fnmatch_lines(["1 of matmul, unsupported: NotImplementedError: not yet"])
    result.stdout.fnmatch_lines(["SKIPPED*unsupported: NumPy has no gradients"])


def test_batch_invariance_that_could_not_be_checked_fails(run_tests):
    choices = {"dtypes": ["float32"], "devices": ["cpu"], "batch_invariant": True}
    result = run_tests("of_three_rows", **choices, shape="a=3x4")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["INCOMPLETE: batch invariance was not checked*size but 3*"])


def test_a_failure_names_its_cell_its_symptom_and_a_replay(run_tests):
    result = run_tests("wrong_in_float64", "--opcheck-seed=7", devices=["cpu"])
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*test_it[[]float64-cpu-eager-forward]*",
            "wrong output in * cases*",
            "  opcheck replay matmul/scipy/float64/* --impl kernels.py:wrong_in_float64 --seed 7",
        ]
    )


def test_a_baseline_gives_expected_failures_and_a_mended_entry_a_warning(run_tests, pytester):
    options = {"dtypes": ["float64"], "devices": ["cpu"], "checks": ["forward"], "level": "quick"}
    report = check("matmul", "kernels.py:wrong_in_float64", jobs=1, **options)
    path = pytester.path / "known.toml"
    path.write_text(Baseline.read(path, may_be_new=True).updated(report, "accepted").text)
    result = run_tests("wrong_in_float64", baseline="known.toml", devices=["cpu"])
    result.assert_outcomes(passed=1, xfailed=1)
    pytester.makepyfile(kernels="def wrong_in_float64(a, b): return a @ b")
    result = run_tests("wrong_in_float64", baseline="known.toml", devices=["cpu"])
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*No longer fails*"])


def test_a_named_dtype_that_never_runs_fails(run_tests):
    result = run_tests("right", dtypes=["float16", "float32"], devices="cpu")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["dtype float16 was named, and never ran*"])


def test_a_function_that_declines_everything_does_not_leave_the_run_green(run_tests):
    result = run_tests("absent", "-k", "float32 and cpu")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["nothing was checked for matmul: NotImplementedError: not yet*"])


def test_a_function_that_cannot_be_found_fails_every_test(run_tests):
    result = run_tests("rihgt")
    result.assert_outcomes(failed=4)
    result.stdout.fnmatch_lines(["*Did you mean 'right'?*"])


def test_a_missing_framework_skips_with_the_remedy(run_tests):
    result = run_tests("right", backend="torch")
    result.assert_outcomes(skipped=4)
    result.stdout.fnmatch_lines(["SKIPPED*unavailable: torch is not installed*"])


def test_a_request_that_would_make_no_test_is_refused():
    with pytest.raises(UsageError, match="nothing to check"):
        conformance_tests("i0", checks=["invalid"])


def test_the_plugin_imports_nothing_heavy():
    code = (
        "import sys, pytest; before = set(sys.modules); import opcheck.conformance.testing.plugin; "
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert set(loaded.split()) <= {
        "opcheck",
        "opcheck.conformance",
        "opcheck.conformance.testing",
        "opcheck.conformance.testing.plugin",
    }
    assert "testing.plugin" in loaded


def test_a_test_that_zeros_would_pass_fails_as_incomplete(pytester):
    pytester.makepyfile(
        """
        from opcheck.conformance import Case, Expected, Output, Spec, conformance_tests

        def plain(draw):
            yield Case((draw.values((4, 5)),))

        def within(allowed):
            spec = Spec(
                name="double", arguments=("x",), dtypes=("float32",), families=(plain,),
                outputs=lambda case: [Output((4, 5), "float32")],
                reference=lambda case: [Expected.within("output", 2.0 * case.arrays[0], allowed)],
            )
            options = {"backend": "scipy", "devices": ["cpu"], "level": "quick", "jobs": 1}
            return conformance_tests(spec, lambda x: 2 * x, **options)

        test_loose, test_tight = within(9), within(1e-6)
        """
    )
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["INCOMPLETE: zeros would pass for the float32 output of double*"])


def test_a_seed_that_is_drawn_is_told(run_tests):
    result = run_tests("right", "--opcheck-seed=random", dtypes=["float32"], devices=["cpu"])
    result.assert_outcomes(passed=1)
    result.stdout.re_match_lines([r"opcheck: drew the seed [1-9]\d* for matmul"])
