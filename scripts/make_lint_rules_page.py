"""Writes docs/lint-rules.md from the rules' own documentation."""

from pathlib import Path

from opcheck.rfc_lint import all_rules

PAGE = Path(__file__).resolve().parent.parent / "docs" / "lint-rules.md"


def page() -> str:
    rows = [
        f"| [`{rule.name}`](#{rule.name}) | {rule.severity} | {'yes' if rule.fixable else ''} "
        f"| {rule.summary()} |"
        for rule in all_rules()
    ]
    blocks = [
        "<!-- Written by scripts/make_lint_rules_page.py from rfc_lint/rules/. -->",
        "# Lint rules",
        "`opcheck explain RULE` prints the same text, in English or Chinese. The `pr-` rules check "
        "a pull request's description. See [lint.md](lint.md) for the command and its settings.",
        "\n".join(["| Rule | Severity | `--fix` | Finds |", "|---|---|---|---|", *rows]),
        *(f"## {rule.name}\n\n{rule.explanation()}" for rule in all_rules()),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
