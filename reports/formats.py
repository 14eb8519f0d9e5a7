"""The formats in which a run can be written. Each is a module with `render(report)`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opcheck.conformance.results import Report

FORMATS = ("text", "json")


def render(report: "Report", name: str) -> str:
    text: str = importlib.import_module(f"opcheck.reports.results_{name}").render(report)
    return text
