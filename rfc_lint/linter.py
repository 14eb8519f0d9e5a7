"""Runs the rules that the settings choose, and places their findings in the file as saved."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import PurePath
from typing import Any

from opcheck.conformance.files import suggest
from opcheck.rfc_lint.finding import Finding, Fix, Language, LintError, Severity
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Markdown
from opcheck.rfc_lint.parsing.pull_request import PullRequest
from opcheck.rfc_lint.parsing.source import line_separator
from opcheck.rfc_lint.parsing.template import (
    PrTemplate,
    Template,
    default_pr_template,
    default_template,
)
from opcheck.rfc_lint.rule import Problem, Rule
from opcheck.rfc_lint.rules import all_rules

_DIRECTIVE = re.compile(r"<!--\s*opcheck:\s*ignore(-file)?(?![\w-])([\w\s,-]*)")
_EVERY_RULE = "*"
_WHOLE_FILE = 0
_LINES_LISTED = 8
_MOST_PLACES = 2000


def find_rule(name: str) -> Rule[Any]:
    """The rule of this name. Raises LintError, with the nearest name, if there is none."""
    rules = {rule.name: rule for rule in all_rules()}
    if name not in rules:
        raise LintError(f"unknown rule '{name}'. {suggest(name, rules)}")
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
    return _run(
        settings.rules(), document, path or "<stdin>", settings, _suppressions(document.page)
    )


def lint_pr(
    text: str,
    *,
    path: str = "<pr>",
    settings: Settings | None = None,
    base_branch: str | None = None,
) -> list[Finding]:
    """Check a pull request's description. Nobody reviews its comments, so they suppress nothing.

    With no `base_branch` it is taken to be for develop, or for a release if it has `devPR:`.
    """
    settings = settings or Settings()
    request = PullRequest(text, settings.pr_template or default_pr_template(), base_branch)
    rules = settings.rules(pr=True)
    if request.outdated:  # What else is wrong with it follows from that.
        rules = [rule for rule in rules if rule.name == "pr-form-outdated"] or rules
    return _run(rules, request, path, settings, set())


def precision_answer(text: str) -> bool | None:
    """A description's answer to 是否引起精度变化, as Paddle reads it: any 是 is a yes."""
    return PullRequest(text, default_pr_template()).precision_answer()


def apply_fixes(text: str, findings: Iterable[Finding]) -> str:
    """`text` with the fixes of `findings`. Of two that overlap, the first is applied."""
    separator = line_separator(text)
    lines = text.split(separator)
    by_line: dict[int, list[Fix]] = {}
    for finding in findings:
        for fix in finding.fixes:
            by_line.setdefault(fix.line, []).append(fix)
    for number, fixes in by_line.items():
        line, pieces, done = lines[number - 1], [], 0
        for fix in sorted(fixes, key=lambda fix: fix.column):
            if fix.column > done:
                pieces += [line[done : fix.column - 1], fix.text]
                done = fix.end_column - 1
        lines[number - 1] = "".join(pieces) + line[done:]
    return separator.join(lines)


def _suppressions(page: Markdown) -> set[tuple[int, str]]:
    """Pairs of a line and a rule that is silenced there."""
    pairs, line = set(), 1
    for comment in page.comments:
        if directive := _DIRECTIVE.match(comment.text):
            # A comment on a line of its own is about the next line that holds anything.
            line = max(line, comment.line)
            while line < len(page.lines) and not page.lines[line - 1].text.strip():
                line += 1
            names = directive[2].split("--")[0].replace(",", " ").split() or [_EVERY_RULE]
            pairs |= {(_WHOLE_FILE if directive[1] else line, name) for name in names}
    return pairs


def _run(
    rules: list[Rule[Any]],
    subject: Document | PullRequest,
    path: str,
    settings: Settings,
    suppressed: set[tuple[int, str]],
) -> list[Finding]:
    def is_heard(problem: Problem, rule: Rule[Any]) -> bool:
        places = (problem.where.line, _WHOLE_FILE)
        return suppressed.isdisjoint(product(places, (rule.name, _EVERY_RULE)))

    findings = []
    for rule in rules:
        alike: dict[tuple[str, int], list[Problem]] = {}
        for problem in islice((p for p in rule._check(subject) if is_heard(p, rule)), _MOST_PLACES):
            key = (problem.en, problem.where.line * problem.separate)
            alike.setdefault(key, []).append(problem)
        findings += [
            _finding(group, rule, subject.page, path, settings) for group in alike.values()
        ]
    return sorted(findings, key=lambda finding: (finding.line, finding.column, finding.rule))


def _finding(
    problems: list[Problem], rule: Rule[Any], page: Markdown, path: str, settings: Settings
) -> Finding:
    """One finding for problems that say the same, at the first of them."""
    first = min(problems, key=lambda p: (p.minor, p.where.line, p.where.start))
    message = first.zh if settings.language == "zh" else first.en
    if others := sorted({problem.where.line for problem in problems} - {first.where.line}):
        lines = ", ".join(map(str, others[:_LINES_LISTED])) + ", …" * (len(others) > _LINES_LISTED)
        also = f" Also on line{'s' * (len(others) > 1)} {lines}."
        message += f"另见第 {lines} 行。" if settings.language == "zh" else also

    def column(line: int, offset: int) -> int:
        return page.raw[line - 1].column(offset)

    fixes = tuple(
        Fix(at.line, column(at.line, at.start), column(at.line, at.end - 1) + 1, text)
        for at, text in ((problem.where, problem.replacement) for problem in problems)
        if text is not None
    )
    severity = settings.severity.get(rule.name, "warning" if first.doubtful else rule.severity)
    return Finding(
        path,
        first.where.line,
        column(first.where.line, first.where.start),
        rule.name,
        "error" if settings.strict else severity,
        message,
        fixes,
    )
