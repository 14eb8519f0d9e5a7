"""Tells the author of an API design document what reviewers would ask for."""

from opcheck.rfc_lint.claims import Claim, read_claims
from opcheck.rfc_lint.finding import Finding, Fix, Language, LintError, Severity
from opcheck.rfc_lint.linter import Settings, apply_fixes, find_rule, lint_document, lint_pr
from opcheck.rfc_lint.rules import all_rules
from opcheck.rfc_lint.skeleton import PlanFacts, rfc_file_name, rfc_skeleton
from opcheck.rfc_lint.source import MAX_BYTES, Source, decode
from opcheck.rfc_lint.template import load_pr_template, load_template

__all__ = [
    "MAX_BYTES",
    "Claim",
    "Finding",
    "Fix",
    "Language",
    "LintError",
    "PlanFacts",
    "Settings",
    "Severity",
    "Source",
    "all_rules",
    "apply_fixes",
    "decode",
    "find_rule",
    "lint_document",
    "lint_pr",
    "load_pr_template",
    "load_template",
    "read_claims",
    "rfc_file_name",
    "rfc_skeleton",
]
