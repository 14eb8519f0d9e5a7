from dataclasses import fields
from pathlib import Path

import pytest

from opcheck.conformance.model import coverage, results
from opcheck.reports import comparison

MANUAL = Path(__file__).parents[2] / "docs" / "reports.md"
RECORDS = ["Report", "Subject", "Result", "Problem", "Witness", "Cause", "Layer", "CheckedClaim"]


@pytest.mark.parametrize(
    "record",
    [
        *(getattr(results, name) for name in RECORDS),
        coverage.Coverage,
        coverage.Resolution,
        comparison.Comparison,
        comparison.Change,
    ],
)
def test_the_manual_names_every_json_key(record):
    text = MANUAL.read_text(encoding="utf-8")
    unstored = {"fault", "faults", "strictness", "parts", "evidence"}
    keys = {field.name for field in fields(record)} - unstored
    assert [key for key in keys if f"`{key}`" not in text] == []
