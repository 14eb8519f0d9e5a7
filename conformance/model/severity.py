"""How grave a cause is."""

from typing import Literal, get_args

from opcheck.conformance.model.fault import Fault

Severity = Literal["memory", "ordinary", "shape", "layout", "extreme", "raises"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The gravest first."""

_KINDS: dict[Severity, tuple[str, ...]] = {
    "memory": (
        *("stray-access", "stray-write", "stray-read", "uninitialised", "device-fault"),
        *("mutation", "overwritten", "alias", "race"),
    ),
    "ordinary": ("frequency", "dependence", "same-draw", "other-draw"),
    "shape": ("shape", "dtype", "output-count", "batch-dependent", "one-shape"),
    "raises": (
        *("exception", "declines-values", "accepts-invalid", "bad-input"),
        *("crash", "hang", "exit", "failed-launch"),
    ),
}


def severity_of(fault: Fault) -> Severity | None:
    """None where it depends on the inputs that show the fault."""
    if fault.is_memory_crash:
        return "memory"
    return next((severity for severity, kinds in _KINDS.items() if fault.kind in kinds), None)
