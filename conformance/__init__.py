"""Judges implementations of tensor operators against exact mathematics."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcheck.conformance.api import check as check
    from opcheck.conformance.draw import Draw as Draw
    from opcheck.conformance.entries import measure_entries as measure_entries
    from opcheck.conformance.errors import UsageError as UsageError
    from opcheck.conformance.pointwise.builder import elementwise as elementwise
    from opcheck.conformance.pointwise.ulps import Ulps as Ulps
    from opcheck.conformance.pytest_suite import conformance_tests as conformance_tests
    from opcheck.conformance.results import Report as Report
    from opcheck.conformance.sparse import Sparse as Sparse
    from opcheck.conformance.spec import Bound as Bound
    from opcheck.conformance.spec import Case as Case
    from opcheck.conformance.spec import Gradient as Gradient
    from opcheck.conformance.spec import Measure as Measure
    from opcheck.conformance.spec import Output as Output
    from opcheck.conformance.spec import Spec as Spec
    from opcheck.conformance.wide import wide_arithmetic as wide_arithmetic

# Imported on first use: pytest loads this package in every run, and must not pay for NumPy.
_HOMES = {
    "Bound": "spec",
    "Case": "spec",
    "Draw": "draw",
    "Gradient": "spec",
    "Measure": "spec",
    "Output": "spec",
    "Report": "results",
    "Sparse": "sparse",
    "Spec": "spec",
    "Ulps": "pointwise.ulps",
    "UsageError": "errors",
    "check": "api",
    "conformance_tests": "pytest_suite",
    "elementwise": "pointwise.builder",
    "measure_entries": "entries",
    "wide_arithmetic": "wide",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
