"""A format is a module here with `MEDIUM`, and `render(document)`. JSON is in `storage`."""

import importlib.util
from typing import Any

from opcheck.conformance.model import UsageError
from opcheck.reports.blocks import Document, Medium

FORMATS = ("text", "json", "junit", "markdown", "html", "sarif", "github")


def require(name: str) -> None:
    """Raise `UsageError` if the format cannot be written. Ask before the work, not after it."""
    if name == "html" and importlib.util.find_spec("jinja2") is None:
        raise UsageError("the HTML report needs Jinja2: pip install 'opcheck[html]'")


def medium_of(name: str) -> Medium:
    medium: Medium = importlib.import_module(f"{__name__}.{name}").MEDIUM
    return medium


def render(document: Document, name: str, **options: Any) -> str:
    return str(importlib.import_module(f"{__name__}.{name}").render(document, **options))
