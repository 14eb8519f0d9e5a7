"""A run as SARIF."""

from opcheck.conformance.results import Report
from opcheck.reports import located


def render(report: Report) -> str:
    return located.sarif(located.of_run(report))
