import pytest

from opcheck.rfc_lint import Settings, lint_pr, load_pr_template

OLD = "### PR types\n{}\n### PR changes\n{}\n### Describe\n{}\n"
NEW = "### PR Category\n{}\n\n### PR Types\n{}\n\n### Description\n{}\n"
RFC = "https://github.com/PaddlePaddle/community/pull/1"
DOCS = "https://github.com/PaddlePaddle/docs/pull/2"


def found(text):
    return [(finding.line, finding.rule) for finding in lint_pr(text)]


@pytest.mark.parametrize(
    "text",
    [
        OLD.format("Bug fixes", "OPs", "Mends i0."),
        OLD.format("bug FIXES, Others", "ops，docs", "Mends i0.").replace(
            "Describe", "Description"
        ),
        NEW.format("<!-- One of [ CINN ] -->\nOthers", "Docs,Devs", "Mends i0.\n### More\nText."),
        NEW.format("CINN <!-- a\nb -->", "- Docs\n- Devs", "#### Why\nIt was wrong."),
        NEW.format("Inference", "Security", "Mends i0.").replace("\n", "\r\n"),
        NEW.format("Others", "New features", "Adds a check to the API of i0."),
        NEW.format("Others", "New features", f"新增 i0 API\nRFC：{RFC}\n文档：{DOCS}"),
        OLD.format("New features", "APIs", "i0.\nRFC: PaddlePaddle/community#1, docs: #2"),
        OLD.format("New features", "APIs", f"i0.\n### Links\n{RFC}\n{DOCS}"),
    ],
)
def test_either_form_passes(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [(1, "pr-section-missing")] * 3),
        ("```\n" + OLD.format("Others", "OPs", "a") + "```", [(1, "pr-section-missing")] * 3),
        ("### PR types\nBreaking changes\n### Describe\na", [(1, "pr-section-missing")]),
        (OLD.format("Others", "OPs", "a").replace("### D", "## D"), [(5, "pr-section-missing")]),
        (OLD.format("Others", "OPs", "<!-- Say what. -->"), [(5, "pr-section-empty")]),
        (NEW.format("CINN", "Docs", "\n### Other\ntext"), [(7, "pr-section-empty")]),
        (NEW.format("", "Docs", "a"), [(1, "pr-section-empty")]),
        (NEW.format("CINN", "Docs, Breaking changes", "a"), [(5, "pr-value-invalid")]),
        (OLD.format("New features", "APIs", "i0."), [(5, "pr-links-missing")]),
        (NEW.format("Others", "New features", "Add the i0 API."), [(7, "pr-links-missing")]),
    ],
)
def test_a_fault_is_found_on_its_line(text, expected):
    assert found(text) == expected


def test_a_wrong_value_gets_the_nearest_one():
    [finding] = lint_pr(NEW.format("CINN", "Docs, Bugfix", "a"))
    assert (finding.column, finding.severity) == (7, "error")
    assert "Did you mean 'Bug fixes'?" in finding.message


def test_the_warning_names_only_the_link_that_is_missing():
    [finding] = lint_pr(OLD.format("New features", "APIs", f"设计文档：{RFC}"))
    assert (finding.severity, finding.message) == ("warning", "This adds an API. Link to its docs.")


def test_a_description_cannot_suppress_its_own_findings():
    assert len(found("<!-- opcheck: ignore-file -->")) == 3


def test_another_project_supplies_its_own_form(tmp_path):
    path = tmp_path / "pr.toml"
    path.write_text('[[forms]]\n[[forms.fields]]\nnames = ["Risk"]\nvalues = ["Low", "High"]\n')
    settings = Settings(pr_template=load_pr_template(path))
    assert lint_pr("### Risk\nlow", settings=settings) == []
    assert [f.rule for f in lint_pr("### Risk\nnone", settings=settings)] == ["pr-value-invalid"]
