"""Judges implementations of tensor operators against exact mathematics."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcheck.conformance.api import assert_conforms as assert_conforms
    from opcheck.conformance.api import check as check
    from opcheck.conformance.builders.elementwise.builder import elementwise as elementwise
    from opcheck.conformance.builders.elementwise.ulps import Ulps as Ulps
    from opcheck.conformance.builders.formula.builder import from_formula as from_formula
    from opcheck.conformance.cases.draw import Draw as Draw
    from opcheck.conformance.model import Argument as Argument
    from opcheck.conformance.model import Bound as Bound
    from opcheck.conformance.model import Case as Case
    from opcheck.conformance.model import Expected as Expected
    from opcheck.conformance.model import Gradient as Gradient
    from opcheck.conformance.model import Measure as Measure
    from opcheck.conformance.model import Output as Output
    from opcheck.conformance.model import Report as Report
    from opcheck.conformance.model import Spec as Spec
    from opcheck.conformance.model import UsageError as UsageError
    from opcheck.conformance.numerics.compare import measure_entries as measure_entries
    from opcheck.conformance.numerics.sparse import Sparse as Sparse
    from opcheck.conformance.numerics.wide import wide_arithmetic as wide_arithmetic
    from opcheck.conformance.testing.suite import conformance_tests as conformance_tests

# Imported on first use: pytest loads this package in every run, and must not pay for NumPy.
_HOMES = {
    "Argument": "model",
    "Bound": "model",
    "Case": "model",
    "Draw": "cases.draw",
    "Expected": "model",
    "Gradient": "model",
    "Measure": "model",
    "Output": "model",
    "Report": "model",
    "Sparse": "numerics.sparse",
    "Spec": "model",
    "Ulps": "builders.elementwise.ulps",
    "UsageError": "model",
    "assert_conforms": "api",
    "check": "api",
    "from_formula": "builders.formula.builder",
    "conformance_tests": "testing.suite",
    "elementwise": "builders.elementwise.builder",
    "measure_entries": "numerics.compare",
    "wide_arithmetic": "numerics.wide",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
