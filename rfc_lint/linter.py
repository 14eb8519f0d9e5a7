"""Runs the rules that the settings choose, and places their findings in the file as saved."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from opcheck.rfc_lint.document import Document
from opcheck.rfc_lint.finding import Finding, Fix, Language, LintError, Severity
from opcheck.rfc_lint.markdown import Markdown
from opcheck.rfc_lint.pull_request import PullRequest
from opcheck.rfc_lint.rule import Problem, Rule
from opcheck.rfc_lint.rules import all_rules
from opcheck.rfc_lint.source import line_separator
from opcheck.rfc_lint.template import (
    PrTemplate,
    Template,
    default_pr_template,
    default_template,
    did_you_mean,
)

_DIRECTIVE = re.compile(r"<!--\s*opcheck:\s*ignore(-file)?(?![\w-])([\w\s,-]*)")
_EVERY_RULE = "*"


def find_rule(name: str) -> Rule[Any]:
    """The rule of this name. Raises LintError, with the nearest name, if there is none."""
    rules = {rule.name: rule for rule in all_rules()}
    if name not in rules:
        raise LintError(f"unknown rule '{name}'. {did_you_mean(name, rules)}")
    return rules[name]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to lint. `select=None` means every rule, and `strict` makes every warning an error."""

    select: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    severity: Mapping[str, Severity] = field(default_factory=dict)
    strict: bool = False
    language: Language = "en"
    words: Sequence[str] = ()
    template: Template | None = None
    pr_template: PrTemplate | None = None

    def __post_init__(self) -> None:
        for name in (*(self.select or ()), *self.ignore, *self.severity):
            find_rule(name)

    def rules(self, *, pr: bool = False) -> list[Rule[Any]]:
        """The rules that run on a design document, or on a pull request's description."""
        return [
            rule
            for rule in all_rules()
            if rule.name.startswith("pr-") == pr
            and (self.select is None or rule.name in self.select)
            and rule.name not in self.ignore
        ]


def lint_document(
    text: str, *, path: str | None = None, settings: Settings | None = None
) -> list[Finding]:
    """Check a design document. With no `path`, nothing is compared with the file's name."""
    settings = settings or Settings()
    document = Document(
        text,
        PurePath(path).name if path else "",
        settings.template or default_template(),
        frozenset(word.lower() for word in settings.words),
    )
    suppressed = _suppressions(document.page)
    return [
        finding
        for finding in _run(settings.rules(), document, path or "<stdin>", settings)
        if not any(
            (line, name) in suppressed
            for line in (0, finding.line)
            for name in (_EVERY_RULE, finding.rule)
        )
    ]


def lint_pr(text: str, *, path: str = "<pr>", settings: Settings | None = None) -> list[Finding]:
    """Check a pull request's description. Nobody reviews its comments, so they suppress nothing."""
    settings = settings or Settings()
    request = PullRequest(text, settings.pr_template or default_pr_template())
    return _run(settings.rules(pr=True), request, path, settings)


def apply_fixes(text: str, findings: Iterable[Finding]) -> str:
    """`text` with the fixes of `findings`. Of two that overlap, the first is applied."""
    separator = line_separator(text)
    lines = text.split(separator)
    by_line: dict[int, list[Fix]] = {}
    for finding in findings:
        if finding.fix:
            by_line.setdefault(finding.fix.line, []).append(finding.fix)
    for number, fixes in by_line.items():
        line, pieces, done = lines[number - 1], [], 0
        for fix in sorted(fixes, key=lambda fix: fix.column):
            if fix.column > done:
                pieces += [line[done : fix.column - 1], fix.text]
                done = fix.end_column - 1
        lines[number - 1] = "".join(pieces) + line[done:]
    return separator.join(lines)


def _suppressions(page: Markdown) -> set[tuple[int, str]]:
    """Pairs of a line, or 0 for the whole file, and a rule that is silenced there."""
    pairs, line = set(), 1
    for comment in page.comments:
        if directive := _DIRECTIVE.match(comment.text):
            # A comment on a line of its own is about the next line that holds anything.
            line = max(line, comment.line)
            while line < len(page.lines) and not page.lines[line - 1].text.strip():
                line += 1
            names = directive[2].split("--")[0].replace(",", " ").split() or [_EVERY_RULE]
            covered: Iterable[int] = [0] if directive[1] else [line]
            pairs |= {(number, name) for number in covered for name in names}
    return pairs


def _run(
    rules: list[Rule[Any]], subject: Document | PullRequest, path: str, settings: Settings
) -> list[Finding]:
    findings = dict.fromkeys(
        _place(problem, rule, subject.page, path, settings)
        for rule in rules
        for problem in rule._check(subject)
    )
    return sorted(findings, key=lambda finding: (finding.line, finding.column, finding.rule))


def _place(
    problem: Problem, rule: Rule[Any], page: Markdown, path: str, settings: Settings
) -> Finding:
    where = problem.where
    raw = page.raw[where.line - 1]
    column = raw.column(where.start)
    fix = None
    if problem.replacement is not None:
        fix = Fix(where.line, column, raw.column(where.end - 1) + 1, problem.replacement)
    severity = settings.severity.get(rule.name, "warning" if problem.doubtful else rule.severity)
    message = problem.zh if settings.language == "zh" else problem.en
    return Finding(
        path, where.line, column, rule.name, "error" if settings.strict else severity, message, fix
    )
