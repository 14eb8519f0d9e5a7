"""What opcheck finds in the frameworks' own sparse operators, release by release."""

import subprocess
import sys
from dataclasses import replace

import pytest

from opcheck.conformance import check
from opcheck.conformance.model import family_name
from opcheck.conformance.operators.sparse.specs import sparse_isnan, sparse_max, sparse_sum


@pytest.fixture
def run(need):
    def run(spec, families, release, **options):
        distribution, version = release.split()
        need(distribution, version)
        chosen = tuple(family for family in spec.families if family_name(family) in families)
        backend = distribution.replace("paddlepaddle", "paddle")
        spec = replace(spec, families=chosen, invalid=(), shrink=None)
        return check(spec, backend=backend, devices=["cpu"], jobs=1, **options)

    return run


def symptoms(report):
    return {cause.symptom for cause in report.causes}


def test_scipy_1_17_1_widens_duplicates_before_it_adds_them(run):
    report = run(sparse_sum, ["duplicates", "ranks"], "scipy 1.17.1", dtypes=["bool", "float32"])
    assert symptoms(report) == {"wrong sum of duplicates"}


def test_scipy_1_17_1_merging_in_place_is_no_change_of_the_input(run):
    assert run(sparse_max, ["duplicates", "unsorted"], "scipy 1.17.1", dtypes=["float32"]).ok


def test_torch_2_13_0_stalls_in_bfloat16_and_has_no_gradient_along_an_axis_of_csr(run):
    report = run(sparse_sum, ["long-rows"], "torch 2.13.0", dtypes=["bfloat16"], modes=["eager"])
    raises = "raises RuntimeError: expand is unsupported for SparseCsr tensors"
    assert symptoms(report) - {"wrong output while gradients are recorded"} == {
        "wrong output",
        raises,
    }
    (witness,) = [cause.witness for cause in report.causes if cause.symptom == "wrong output"]
    assert len(witness.script) < 2000, "thousands of regular entries need no long script"
    printed = subprocess.check_output([sys.executable, "-c", witness.script], text=True)
    assert f"{float(witness.got):.16e}" in printed


def test_jax_0_10_2_cannot_sum_bool_duplicates(run):
    options = {"dtypes": ["bool", "float32"], "level": "quick"}
    report = run(sparse_sum, ["duplicates", "unsorted"], "jax 0.10.2", **options)
    assert {(result.dtype, result.family) for result in report.failures} == {("bool", "duplicates")}


def test_paddle_3_3_1_misses_nan_from_duplicates_and_runs_in_a_program(run):
    families = ["overflowing-duplicates"]
    report = run(sparse_isnan, families, "paddlepaddle 3.3.1", dtypes=["float32"])
    assert symptoms(report) == {"wrong output"}
    assert {result.mode for result in report.results if result.ran} == {"eager", "static"}


def test_paddle_3_3_1_has_a_wrong_csr_gradient_which_its_script_shows(run):
    report = run(sparse_sum, ["empty-rows"], "paddlepaddle 3.3.1", dtypes=["float64"])
    (cause,) = report.causes
    assert cause.symptom == "wrong gradient of x"
    assert all("CSR" in result.traits for result in report.failures)
    printed = subprocess.check_output([sys.executable, "-c", cause.witness.script], text=True)
    assert f"{float(cause.witness.got):.16e}" in printed.partition("gradients:")[2]


@pytest.mark.parametrize("backend", ["torch", "jax", "paddle"])
def test_a_users_correct_function_passes_on_batches_and_on_no_entries(backend):
    pytest.importorskip(backend)

    def with_nan_marked(x):
        if backend == "jax":
            return x.todense() != x.todense()
        return (
            __import__("torch").isnan(x)
            if backend == "torch"
            else __import__("paddle").sparse.isnan(x)
        )

    chosen = tuple(f for f in sparse_isnan.families if family_name(f) in ("batches", "no-entries"))
    spec = replace(sparse_isnan, families=chosen)
    report = check(
        spec, with_nan_marked, backend=backend, dtypes=["float32"], modes=["eager"], jobs=1
    )
    assert report.failures == ()
