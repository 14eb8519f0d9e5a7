import runpy
from pathlib import Path

import pytest

from opcheck.rfc_lint import all_rules

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_a_rule_explains_itself_with_examples_in_both_languages(rule):
    assert "\nBad:\n" in rule.explanation("en")
    assert "\nGood:\n" in rule.explanation("en")
    assert "\n正例：\n" in rule.explanation("zh")
    assert rule.summary("en").endswith(".")
    assert rule.summary("zh").endswith("。")


def test_the_page_of_rules_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "make_lint_rules_page.py"))["page"]()
    assert (ROOT / "docs" / "lint-rules.md").read_text(encoding="utf-8") == page
