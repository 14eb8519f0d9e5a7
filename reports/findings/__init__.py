"""Lint findings as text, JSON, SARIF 2.1.0 and GitHub annotations. Nothing here imports NumPy."""

from opcheck.reports.findings.github import findings_github
from opcheck.reports.findings.plain import findings_json, findings_text, printable
from opcheck.reports.findings.sarif import findings_sarif

__all__ = ["findings_github", "findings_json", "findings_sarif", "findings_text", "printable"]
