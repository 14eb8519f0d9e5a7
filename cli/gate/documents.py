"""The gate's steps for prose: changed design documents, and the pull request's description."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opcheck import rfc_lint
from opcheck.cli.documents import STDIN, read_document
from opcheck.cli.gate.review import Found, Review, count
from opcheck.cli.gate.selection import due_rfcs
from opcheck.cli.output import InputError
from opcheck.reports.gate import Step, StepKind

_PR_TITLE = "PR description"
_NO_RULE = "the linter's settings leave no rule for it"


@dataclass(frozen=True)
class Description:
    text: str
    name: str = "<pr>"


def read_description(pr_body: str | None) -> Description | None:
    """From `--pr-body`, or else from GitHub's event file. None where there is no pull request."""
    if pr_body is not None:
        text = read_document(pr_body).text
        return Description(text) if pr_body == STDIN else Description(text, pr_body)
    event_file = os.environ.get("GITHUB_EVENT_PATH")
    if not event_file:
        return None
    try:
        request = json.loads(Path(event_file).read_bytes()).get("pull_request")
        # GitHub sends null for a description that was left blank, which fills in no template.
        return Description(str(request.get("body") or "")) if request else None
    except (OSError, ValueError, AttributeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not an event in JSON"
        raise InputError(
            f"cannot read {event_file}, which GITHUB_EVENT_PATH names: {why}. "
            "Unset the variable, or give --pr-body FILE."
        ) from None


def lint_rfcs(review: Review, found: Found) -> None:
    paths = due_rfcs(review)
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
            _record(
                "rfc", path, rfc_lint.lint_document(text, path=path, settings=review.lint), found
            )


def lint_description(review: Review, description: Description | None, found: Found) -> None:
    if description and review.lint.rules(pr=True):
        findings = rfc_lint.lint_pr(description.text, path=description.name, settings=review.lint)
        _record("pr", _PR_TITLE, findings, found)
        return
    why = _NO_RULE if description else "no description was given (--pr-body FILE), so not checked"
    found.steps.append(Step(kind="pr", title=_PR_TITLE, status="skip", summary=why))


def _record(kind: StepKind, title: str, findings: Sequence[rfc_lint.Finding], found: Found) -> None:
    errors = sum(finding.severity == "error" for finding in findings)
    summary = f"{count(errors, 'error')}, {count(len(findings) - errors, 'warning')}"
    found.findings += findings
    found.steps.append(
        Step(kind=kind, title=title, status="fail" if errors else "pass", summary=summary)
    )
