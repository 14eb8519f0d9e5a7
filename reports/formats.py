"""The formats of a run and of a gate. Each is a module, KIND_FORMAT, with `render(result)`."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from opcheck.conformance.errors import UsageError

if TYPE_CHECKING:
    from opcheck.conformance.results import Report

FORMATS = ("text", "json", "junit", "markdown", "html", "sarif", "github")


def require(name: str) -> None:
    """Raise `UsageError` if the format cannot be written. Ask before the work, not after it."""
    if name == "html" and importlib.util.find_spec("jinja2") is None:
        raise UsageError("the HTML report needs Jinja2: pip install 'opcheck[html]'")


def render(report: "Report", name: str) -> str:
    text: str = importlib.import_module(f"opcheck.reports.results_{name}").render(report)
    return text
