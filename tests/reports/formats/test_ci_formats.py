"""JUnit, SARIF and annotations, read back by libraries that are not ours."""

from dataclasses import replace

import pytest

from opcheck.conformance.model import CheckedClaim
from opcheck.reports.gate_result import GateResult
from opcheck.reports.rendering import render


def read_junit(text):
    return pytest.importorskip("junitparser").JUnitXml.fromstring(text.encode())


def outcomes(xml):
    return [[type(r).__name__ for r in case.result] for suite in xml for case in suite]


def read_sarif(text):
    return pytest.importorskip("sarif_pydantic").Sarif.model_validate_json(text).runs[0]


@pytest.fixture
def wrong_kernel(tmp_path, report, result):
    source = tmp_path / "my kernel.py"
    source.write_text("def i0_helper(x): ...\n\n\ndef i0(x): ...\n")
    results = [
        result(n, s, impl="my kernel.py:i0") for n, s in enumerate(["fail", "fail", "known"])
    ]
    return report(*results, impl_file=str(source))


def test_junit_passes_only_what_ran_and_was_right(run):
    xml = read_junit(render(run, "junit"))
    assert outcomes(xml) == [[], ["Failure"], ["Skipped"], ["Skipped"], ["Skipped"], []]
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (6, 1, 0, 3)


def test_junit_keeps_a_message_and_spells_out_what_xml_forbids(run, markup):
    failure = list(next(iter(read_junit(render(run, "junit")))))[1].result[0]
    spelt = markup.replace("\x1b", r"\x1b").replace("\x00", r"\x00").replace("\ud800", r"\ud800")
    assert failure.message == spelt
    assert failure.text.endswith("opcheck replay i0/torch/float32/cpu/eager/forward/plain/1")


def test_no_format_is_green_when_nothing_ran(report, result):
    run = report(result(0, "unavailable", message="no GPU was found"))
    assert read_junit(render(run, "junit")).errors == 1
    assert not read_sarif(render(run, "sarif")).invocations[0].execution_successful
    assert render(run, "github").startswith("::error::nothing was checked\n")


def test_a_broken_claim_fails_in_every_format(report, result):
    where = {"op": "i0", "backend": "torch", "path": "rfc.md", "line": 12, "column": 3}
    claim = CheckedClaim(**where, kind="dtype", value="float16", status="broken", message="lacks")
    run = report(result(), claims=(claim, replace(claim, status="unchecked")))
    assert outcomes(read_junit(render(run, "junit"))) == [[], ["Failure"], ["Skipped"]]
    assert len(read_sarif(render(run, "sarif")).results) == 1
    assert render(run, "github").startswith("::error file=rfc.md,line=12,col=3,")


def test_a_cause_stands_once_at_the_definition_of_the_function(wrong_kernel):
    (found,) = read_sarif(render(wrong_kernel, "sarif")).results
    place = found.locations[0].physical_location
    assert (place.artifact_location.uri, place.region.start_line) == ("my%20kernel.py", 4)
    annotation, verdict = render(wrong_kernel, "github").splitlines()
    assert annotation.startswith("::error file=my kernel.py,line=4,")
    assert verdict == "FAIL 0 pass, 2 fail, 1 known"


def test_a_failure_with_no_file_is_still_reported(report, result):
    run = report(result(0, "fail"))
    invocation = read_sarif(render(run, "sarif")).invocations[0]
    assert invocation.execution_successful
    assert "wrong output" in invocation.model_dump_json()
    assert render(run, "github").startswith("::error::i0 · torch: wrong output")


def test_a_gate_has_a_junit_test_for_each_step_finding_and_case(gate):
    found = outcomes(read_junit(render(gate, "junit")))
    assert found[:5] == [[], ["Skipped"], ["Failure"], ["Error"], ["Failure"]]
    assert len(found) == 5 + len(gate.report.results)


def test_a_gate_with_nothing_to_check_is_one_skipped_test():
    idle = GateResult(base="main", merge_base="a", head="b")
    assert outcomes(read_junit(render(idle, "junit"))) == [["Skipped"]]
    assert render(idle, "github").startswith("PASS nothing to check")


def test_a_gate_in_sarif_has_its_findings_and_its_kernels(gate, wrong_kernel):
    finding = replace(gate.findings[0], message="not covered")
    steps = (gate.steps[3],)
    gate = replace(gate, report=wrong_kernel, findings=(finding,), steps=steps, notices=())
    run = read_sarif(render(gate, "sarif"))
    assert [found.rule_id for found in run.results] == ["kernel-wrong", "line-uncovered"]
    assert not run.invocations[0].execution_successful


def test_a_message_cannot_forge_an_annotation(gate):
    *commands, verdict = render(gate, "github").removesuffix("\n").split("\n")
    kinds = [line.split("::")[1].split()[0] for line in commands]
    # Two steps and a cause; a notice and a stale entry; a finding.
    assert kinds == ["error"] * 3 + ["warning"] * 2 + ["error"]
    assert verdict.startswith("FAIL 2 of 3 steps failed")
