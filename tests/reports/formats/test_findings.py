import json

import pytest

from opcheck.reports import formats
from opcheck.reports.blocks import Annotations, Document, finding_line, printable
from opcheck.reports.storage.writer import findings_json
from opcheck.rfc_lint import Finding, Fix

TYPO = Finding("rfcs/设计 a,b.md", 3, 7, "typo", "warning", "100% [涨量]", (Fix(3, 7, 9, "张量"),))
OTHER = Finding("a.md", 1, 1, "not-a-lint-rule", "error", "one\n::error::two\x1b[0m")


def test_text_has_one_line_for_each_finding_whatever_it_holds():
    assert [printable(finding_line(f)) for f in (TYPO, OTHER)] == [
        "rfcs/设计 a,b.md:3:7: warning: 100% [涨量] [typo]",
        r"a.md:1:1: error: one\n::error::two\x1b[0m [not-a-lint-rule]",
    ]


def test_json_has_the_public_keys():
    report = json.loads(findings_json([TYPO], refusals=["why"]))
    finding = {"path": TYPO.path, "line": 3, "column": 7, "rule": "typo", "severity": "warning"}
    fixes = [{"line": 3, "column": 7, "end_column": 9, "text": "张量"}]
    assert report == {
        "version": 1,
        "findings": [finding | {"message": TYPO.message, "fixes": fixes}],
        "refusals": ["why"],
    }


def test_annotations_escape_what_would_end_a_property_or_a_command():
    assert annotate("github", [TYPO, OTHER], ["a\nb"]).split("\n") == [
        "::error::a%0Ab",
        "::warning file=rfcs/设计 a%2Cb.md,line=3,col=7,title=typo::100%25 [涨量]",
        "::error file=a.md,line=1,col=1,title=not-a-lint-rule::one%0A::error::two\\x1b[0m",
        "",
    ]


def test_sarif_is_read_back_by_another_library():
    sarif = pytest.importorskip("sarif_pydantic")
    log = sarif.Sarif.model_validate_json(annotate("sarif", [TYPO, OTHER], ["why"]))
    [run] = log.runs
    assert log.version == "2.1.0"
    assert not run.invocations[0].execution_successful
    assert [run.tool.driver.rules[r.rule_index].id for r in run.results] == [TYPO.rule, OTHER.rule]
    assert [result.level.value for result in run.results] == ["warning", "error"]
    assert run.results[0].message.text == r"100% \[涨量\]"
    place = run.results[0].locations[0].physical_location
    assert place.artifact_location.uri == "rfcs/%E8%AE%BE%E8%AE%A1%20a%2Cb.md"
    assert (place.region.start_line, place.region.start_column) == (3, 7)


def test_sarif_keeps_braces_from_becoming_placeholders():
    [run] = json.loads(annotate("sarif", [Finding("a.md", 1, 1, "typo", "error", "{0}")], []))[
        "runs"
    ]
    assert run["results"][0]["message"]["text"] == "{{0}}"


def test_sarif_carries_the_fix():
    [result] = json.loads(annotate("sarif", [TYPO], []))["runs"][0]["results"]
    [change] = result["fixes"][0]["artifactChanges"][0]["replacements"]
    assert change == {
        "deletedRegion": {"startLine": 3, "startColumn": 7, "endColumn": 9},
        "insertedContent": {"text": "张量"},
    }


def annotate(name, findings, refusals):
    found = Annotations(findings, refusals, complete=not refusals)
    return formats.render(Document(blocks=[found]), name)
