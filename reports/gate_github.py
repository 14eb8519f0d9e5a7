"""The gate's result as GitHub annotations."""

from opcheck.reports import located
from opcheck.reports.gate import GateResult


def render(result: GateResult) -> str:
    return located.annotations(located.of_gate(result), f"{result.verdict} {result.summary}")
