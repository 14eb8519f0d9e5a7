"""A run as GitHub annotations: one for each cause of failure, and each broken claim."""

from opcheck.conformance.results import Report
from opcheck.reports import located, matrix


def render(report: Report) -> str:
    closing = f"{matrix.verdict(report)} {matrix.counts_line(report)}"
    return located.annotations(located.of_run(report), closing)
