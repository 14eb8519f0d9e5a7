import pytest

from opcheck.rfc_lint import LintError, Settings, lint_document, load_pr_template, load_template
from opcheck.rfc_lint.parsing.template import DATA, default_pr_template, default_template


@pytest.fixture
def draft(chinese):
    return chinese.edit("临时张量。", "临时涨量。", "两周内完成。", "")


def rules(findings):
    return [(finding.rule, finding.severity) for finding in findings]


def test_settings_choose_rules_and_severities(draft):
    assert rules(draft.lint()) == [("typo", "warning"), ("section-empty", "error")]
    assert rules(draft.lint(select=["typo"])) == [("typo", "warning")]
    assert rules(draft.lint(ignore=["typo"])) == [("section-empty", "error")]
    assert rules(draft.lint(select=["typo"], strict=True)) == [("typo", "error")]
    assert rules(draft.lint(severity={"section-empty": "warning"}))[1][1] == "warning"
    assert rules(draft.lint(words=["涨量"])) == [("section-empty", "error")]


def test_a_misspelt_rule_gets_the_nearest_name():
    with pytest.raises(LintError, match="Did you mean 'test-plan-thin'"):
        Settings(ignore=["test_plan_thin"])


@pytest.mark.parametrize(
    ("edits", "left"),
    [
        (("涨量。", "涨量。<!-- opcheck: ignore typo -->"), ["section-empty"]),
        (("# 七", "<!-- opcheck: ignore section-empty -- not known yet -->\n\n# 七"), ["typo"]),
        (("涨量。", "涨量。<!-- opcheck: ignore -->"), ["section-empty"]),
        (("# 名词解释", "<!-- opcheck: ignore-file typo, section-empty -->\n# 名词解释"), []),
        (("涨量。", "涨量。<!-- opcheck: ignore link-mirror -->"), ["typo", "section-empty"]),
        (("涨量。", "涨量。`<!-- opcheck: ignore -->`"), ["typo", "section-empty"]),
    ],
)
def test_a_comment_suppresses_what_it_names(draft, edits, left):
    assert [finding.rule for finding in draft.edit(*edits).lint()] == left


def test_suppressing_one_slip_leaves_the_same_slip_elsewhere(chinese):
    draft = chinese.edit("张量", "涨量", "累加和。", "累加和。<!-- opcheck: ignore typo -->")
    [finding] = draft.lint()
    assert [fix.line for fix in finding.fixes] == [27]


def test_another_project_supplies_its_own_template(tmp_path):
    path = tmp_path / "template.toml"
    path.write_text(
        'hints = ["Say why here"]\n[[metadata]]\nnames = ["Owner"]\n'
        '[[sections]]\nnames = ["Motivation", "Why"]\n[[sections]]\nnames = ["Drawbacks"]\n'
        '[[sections]]\nnames = ["Verification"]\nrole = "tests"\n'
    )
    text = "# Faster sums\n\nOwner: me\n\n## Why\n\nSay why here.\n\n## Verification\n\nOn CPU.\n"
    settings = Settings(template=load_template(path), ignore=["stub-proposal"])
    found = [(f.line, f.rule) for f in lint_document(text, settings=settings)]
    assert found == [(7, "template-leftover"), (9, "section-missing"), (9, "test-plan-thin")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 2", "version 2"),
        ("[[section]]", "Did you mean 'sections'"),
        ('[[sections]]\nnames = "A"', "list of strings"),
        ('[[sections]]\nnames = ["A"]\nrole = "test"', "Did you mean 'tests'"),
        ("", r"no \[\[sections\]\]"),
        ("# Title\ntext", "not valid TOML"),
    ],
)
def test_a_wrong_template_is_refused_with_the_cause(tmp_path, text, cause):
    path = tmp_path / "template.toml"
    path.write_text(text)
    with pytest.raises(LintError, match=cause):
        load_template(path)


def test_the_built_in_templates_pass_the_checks_that_users_templates_get():
    assert load_template(DATA / "rfc.toml") == default_template()
    assert load_pr_template(DATA / "pr.toml") == default_pr_template()
