"""Judges implementations of tensor operators against exact mathematics."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcheck.conformance.api import assert_conforms as assert_conforms
    from opcheck.conformance.api import check as check
    from opcheck.conformance.apis import api_spec as api_spec
    from opcheck.conformance.bounds.compare import measure_entries as measure_entries
    from opcheck.conformance.bounds.ulps.meter import Ulps as Ulps
    from opcheck.conformance.bounds.wide import wide_arithmetic as wide_arithmetic
    from opcheck.conformance.cases.draw import Draw as Draw
    from opcheck.conformance.model import Argument as Argument
    from opcheck.conformance.model import Bound as Bound
    from opcheck.conformance.model import Case as Case
    from opcheck.conformance.model import CaveatWarning as CaveatWarning
    from opcheck.conformance.model import Expected as Expected
    from opcheck.conformance.model import Gradient as Gradient
    from opcheck.conformance.model import Measure as Measure
    from opcheck.conformance.model import Output as Output
    from opcheck.conformance.model import Report as Report
    from opcheck.conformance.model import Spec as Spec
    from opcheck.conformance.model import Undecided as Undecided
    from opcheck.conformance.model import UsageError as UsageError
    from opcheck.conformance.model.arrays.sparse import Sparse as Sparse
    from opcheck.conformance.specs.elementwise.builder import elementwise as elementwise
    from opcheck.conformance.specs.formulas import from_formula as from_formula
    from opcheck.conformance.testing.suite import conformance_tests as conformance_tests

# Imported on first use: pytest loads this package in every run, and must not pay for NumPy.
_HOMES = {
    "Argument": "model",
    "Bound": "model",
    "Case": "model",
    "CaveatWarning": "model",
    "Draw": "cases.draw",
    "Expected": "model",
    "Gradient": "model",
    "Measure": "model",
    "Output": "model",
    "Report": "model",
    "Sparse": "model.arrays.sparse",
    "Spec": "model",
    "Ulps": "bounds.ulps.meter",
    "Undecided": "model",
    "UsageError": "model",
    "api_spec": "apis",
    "assert_conforms": "api",
    "check": "api",
    "from_formula": "specs.formulas",
    "conformance_tests": "testing.suite",
    "elementwise": "specs.elementwise.builder",
    "measure_entries": "bounds.compare",
    "wide_arithmetic": "bounds.wide",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
