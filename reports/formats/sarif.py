"""Findings as SARIF 2.1.0, which code scanning services and editors read."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from opcheck.reports.blocks import Annotations, Document
from opcheck.rfc_lint import Finding, Language, all_rules

MEDIUM = "annotations"
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
# In a SARIF message, square brackets make a link and braces a placeholder.
_LITERAL = str.maketrans({"[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})


def _artifact(name: str) -> dict[str, str]:
    path = Path(name)
    return {"uri": path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))}


def _rule(name: str, language: Language) -> dict[str, Any]:
    for rule in all_rules():
        if rule.name == name:
            explanation = rule.explanation(language)
            return {
                "id": name,
                "shortDescription": {"text": rule.summary(language)},
                "fullDescription": {"text": " ".join(explanation.split("\n\n")[1].split())},
                "help": {"text": explanation, "markdown": explanation},
                "defaultConfiguration": {"level": rule.severity},
            }
    return {"id": name, "shortDescription": {"text": name}}


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    artifact = _artifact(finding.path)
    region = {"startLine": finding.line, "startColumn": finding.column}
    result = {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": finding.message.translate(_LITERAL)},
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
    }
    if finding.fixes:
        changes = [
            {
                "deletedRegion": {
                    "startLine": fix.line,
                    "startColumn": fix.column,
                    "endColumn": fix.end_column,
                },
                "insertedContent": {"text": fix.text},
            }
            for fix in finding.fixes
        ]
        result["fixes"] = [
            {"artifactChanges": [{"artifactLocation": artifact, "replacements": changes}]}
        ]
    return result


def render(document: Document) -> str:
    """Code scanning refuses a result with no file, so such a failure is a notification."""
    from importlib.metadata import version  # Slow to import, and only SARIF needs it.

    (found,) = (block for block in document.blocks if isinstance(block, Annotations))
    findings = found.findings
    names = sorted({finding.rule for finding in findings})
    driver = {
        "name": "opcheck",
        "version": version("opcheck"),
        "rules": [_rule(name, found.language) for name in names],
    }
    notifications = [
        {"level": level, "message": {"text": text.translate(_LITERAL)}}
        for level, texts in (("error", found.failures), ("warning", found.warnings))
        for text in texts
    ]
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {"executionSuccessful": found.complete, "toolExecutionNotifications": notifications}
        ],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, names.index(finding.rule)) for finding in findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
