"""The gate's steps for prose: changed design documents, and the pull request's description."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.documents import STDIN, read_document
from opcheck.cli.gate.review import Found, Review
from opcheck.cli.gate.selection.affected import affected_rfcs
from opcheck.cli.output import InputError
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step, StepKind

_PR_TITLE = "PR description"
_BRANCH_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
_MOST_EVENT_BYTES = 25 << 20  # GitHub sends no larger event.
_ALSO = re.compile(r"(?: Also on lines? |另见第 )([\d, …]+)(?:\.| 行。)$")
_NO_RULE = "the linter's settings leave no rule for it"


@dataclass(frozen=True)
class Description:
    text: str
    name: str = "<pr>"
    branch: str | None = None
    """The branch that the pull request goes into, where its host says so."""


def read_description(pr_body: str | None) -> Description | None:
    """From `--pr-body`, or else from GitHub's event file. None where there is no pull request."""
    if pr_body is not None:
        branch = next(filter(None, map(os.environ.get, _BRANCH_VARIABLES)), None)
        return Description(
            read_document(pr_body).text, "<pr>" if pr_body == STDIN else pr_body, branch
        )
    event_file = os.environ.get("GITHUB_EVENT_PATH")
    if not event_file:
        return None
    try:
        with open(event_file, "rb") as file:
            request = json.loads(file.read(_MOST_EVENT_BYTES)).get("pull_request")
        if not request:
            return None
        branch = request.get("base", {}).get("ref")
        # GitHub sends null for a description that was left blank, which fills in no template.
        return Description(str(request.get("body") or ""), branch=branch and str(branch))
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not an event in JSON"
        raise InputError(
            f"cannot read {event_file}, which GITHUB_EVENT_PATH names: {why}. "
            "Unset the variable, or give --pr-body FILE."
        ) from None


def lint_rfcs(review: Review, found: Found) -> None:
    paths = affected_rfcs(review)
    if review.head.rfcs and not paths:
        found.steps.append(Step(kind="rfc", title="RFCs", status="skip", summary="none changed"))
    for path in paths:
        if not review.lint.rules():
            found.steps.append(Step(kind="rfc", title=path, status="skip", summary=_NO_RULE))
            continue
        try:
            text = read_document(Path(review.local(path))).text
        except InputError as error:
            found.steps.append(Step(kind="rfc", title=path, status="error", summary=error.message))
        else:
            findings = rfc_lint.lint_document(text, path=path, settings=review.lint)
            new = _new_findings(review, path, text, findings)
            _record("rfc", path, new, found, old=len(findings) - len(new))


def _new_findings(
    review: Review, path: str, text: str, findings: Sequence[rfc_lint.Finding]
) -> list[rfc_lint.Finding]:
    """Those that the base's version of the document does not have, wherever their lines moved."""
    was = review.change.files.get(path, path)
    data = review.change.read_base(was) if was and findings else None
    try:
        before = rfc_lint.decode(data).text if data is not None else None
    except rfc_lint.LintError:
        before = None
    if before is None:
        return list(findings)
    old = [
        _Gist.of(f, before) for f in rfc_lint.lint_document(before, path=was, settings=review.lint)
    ]
    new = {finding: _Gist.of(finding, text) for finding in findings}
    for is_old in (_Gist.__eq__, _Gist.is_part_of):
        for finding, gist in list(new.items()):
            if twin := next((other for other in old if is_old(gist, other)), None):
                old.remove(twin)
                del new[finding]
    return list(new)


@dataclass(frozen=True)
class _Gist:
    """A finding without its line numbers and counts, which an edit elsewhere alters."""

    rule: str
    words: frozenset[str]
    places: int
    line: str

    @classmethod
    def of(cls, finding: rfc_lint.Finding, text: str) -> "_Gist":
        also = _ALSO.search(finding.message)
        words = re.findall(r"[A-Za-z_]\w*|[^\W\d]", _ALSO.sub("", finding.message))
        line = text.split("\n", finding.line)[finding.line - 1 :][:1]
        return cls(
            finding.rule,
            frozenset(words),
            also[1].count(",") + 2 if also else 1,
            "".join(line).strip(),
        )

    def is_part_of(self, old: "_Gist") -> bool:
        """A fault that is partly mended is no new one."""
        return self.rule == old.rule and self.words <= old.words and self.places <= old.places


def lint_description(
    review: Review, description: Description | None, base: str, found: Found
) -> None:
    if description and review.lint.rules(pr=True):
        findings = rfc_lint.lint_pr(
            description.text,
            path=description.name,
            settings=review.lint,
            base_branch=description.branch or review.change.branch_named(base),
        )
        _record("pr", _PR_TITLE, findings, found)
        return
    why = _NO_RULE if description else "no description was given (--pr-body FILE), so not checked"
    found.steps.append(Step(kind="pr", title=_PR_TITLE, status="skip", summary=why))


def _record(
    kind: StepKind, title: str, findings: Sequence[rfc_lint.Finding], found: Found, old: int = 0
) -> None:
    errors = sum(finding.severity == "error" for finding in findings)
    summary = f"{plural(errors, 'error')}, {plural(len(findings) - errors, 'warning')}"
    if old:
        summary += f" new; {plural(old, 'older finding')} not shown (`opcheck lint` lists them)"
    found.findings += findings
    found.steps.append(
        Step(kind=kind, title=title, status="fail" if errors else "pass", summary=summary)
    )
