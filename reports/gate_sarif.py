"""The gate's result as SARIF."""

from opcheck.reports import located
from opcheck.reports.gate import GateResult


def render(result: GateResult) -> str:
    return located.sarif(located.of_gate(result))
