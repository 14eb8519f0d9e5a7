"""Tells the author of an API design document what reviewers would ask for."""

from opcheck.conformance.files import Source
from opcheck.rfc_lint.analysis.claims import Claim, read_claims
from opcheck.rfc_lint.analysis.runnable import RunnableFunction, runnable_functions
from opcheck.rfc_lint.finding import Finding, Fix, Language, LintError, Severity
from opcheck.rfc_lint.linter import (
    Settings,
    apply_fixes,
    find_rule,
    lint_document,
    lint_pr,
    precision_answer,
)
from opcheck.rfc_lint.parsing.source import MAX_BYTES, decode
from opcheck.rfc_lint.parsing.template import load_pr_template, load_template
from opcheck.rfc_lint.rules import all_rules
from opcheck.rfc_lint.skeleton import PlanFacts, rfc_file_name, rfc_skeleton

__all__ = [
    "MAX_BYTES",
    "Claim",
    "Finding",
    "Fix",
    "Language",
    "LintError",
    "PlanFacts",
    "RunnableFunction",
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
    "precision_answer",
    "read_claims",
    "rfc_file_name",
    "rfc_skeleton",
    "runnable_functions",
]
