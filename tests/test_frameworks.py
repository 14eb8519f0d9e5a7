"""The table of the frameworks' faults, their baselines, and the script that confirms them."""

import importlib
from pathlib import Path

import pytest

from opcheck.conformance import check
from opcheck.conformance.triage import Baseline

ROOT = Path(__file__).parents[1]


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "experiments" / "frameworks")
    return importlib.import_module("faults")


@pytest.mark.parametrize(
    ("got", "fails", "is_fault"),
    [
        ("np.exp(t(1)) * 1.00001", "", True),
        ("np.exp(t(nan))", "", True),
        ("np.exp(t([1, 1]))", "", True),
        ("np.exp(t(1))", "", False),
        ("np.exp(misspelt)", "", False),
        ("np.exp(misspelt)", "SIGABRT", False),
        ("np.exp(t(1))", "SIGABRT", False),
        ("import os\nos.abort()", "SIGABRT", True),
    ],
)
def test_only_an_example_that_shows_its_fault_confirms_it(faults, got, fails, is_fault):
    fault = faults.Fault("scipy", "wrong", "exp", "", "", got, "+mp.e", fails)
    assert faults.tried(fault).confirms(fault) == is_fault


@pytest.mark.parametrize("backend", ["torch", "paddle", "jax", "scipy", "onnxruntime"])
def test_the_page_and_the_baseline_hold_each_fault(faults, backend):
    page = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8")
    baseline = Baseline.shipped(backend).text
    listed = faults.faults_of(backend)
    assert listed
    assert [f.says for f in listed if f.says not in page or f.says not in baseline] == []
    assert Baseline.shipped(backend).entries


def test_renewing_one_framework_keeps_the_rows_of_the_others(faults, monkeypatch, tmp_path):
    page = importlib.import_module("page")
    before = page.PAGE.read_text(encoding="utf-8")
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    page.PAGE.write_text(before, encoding="utf-8")
    page.write_page([page.Findings("scipy", {}, version="scipy 99")], {})
    after = page.PAGE.read_text(encoding="utf-8").splitlines()
    others = [x for x in before.splitlines() if "| SciPy |" not in x and "| scipy " not in x]
    assert [line for line in after if not line.startswith("| scipy 99 |")] == others
    assert len(after) == len(others) + 1


@pytest.mark.parametrize(
    ("backend", "op"), [("torch", "ndtr"), ("paddle", "lerp"), ("jax", "vander")]
)
def test_a_framework_fails_without_its_baseline_and_passes_with_it(backend, op):
    pytest.importorskip(backend)
    options = {"backend": backend, "dtypes": "float32", "level": "quick", "jobs": 1}
    report = check(op, **options)
    assert not report.ok
    assert Baseline.shipped(backend).review(report).ok


def test_documented_behaviour_stands_apart_and_is_not_counted(faults):
    page = importlib.import_module("page")
    above, _, below = page.PAGE.read_text(encoding="utf-8").partition("## Documented behaviour")
    listed = [fault for backend in page.NAMES for fault in faults.faults_of(backend)]
    for fault in listed:
        row = f"| {fault.says} | {page._example(fault)} |"
        assert row in (below if fault.documented else above).replace(r"\|", "|")
    count = sum(not fault.documented for fault in listed)
    assert f"[{count} faults]" in (ROOT / "README.md").read_text(encoding="utf-8")
