"""A document as one HTML page, which loads nothing from anywhere."""

import base64
import hashlib
import math
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any

from opcheck.reports import blocks as b
from opcheck.reports.blocks import printable

if TYPE_CHECKING:
    import jinja2

MEDIUM = "page"
_WIDEST_RATIO = 16


def _source(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _bar(ratio: float) -> float:
    """A bar's length, from -1 to 1 on a logarithmic scale, on which 1 has none."""
    return max(-1.0, min(1.0, math.log(ratio, _WIDEST_RATIO))) if ratio > 0 else 0.0


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "bar": _bar,
        "kind": lambda value: type(value).__name__,
        "printable": printable,
        "spans": b.spans_of,
    }
    return templates


def draw(template: str, **values: Any) -> b.Drawing:
    """Fill in one of this folder's templates, which escape what they are given."""
    return b.Drawing(_templates().get_template(f"{template}.html.j2").render(**values))


def render(document: b.Document) -> str:
    script = _source("page.js")
    # The page's policy lets this one script run, so even a slip in escaping could run no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = draw("page", document=document, style=_source("page.css"), script=script, digest=digest)
    # In ASCII it is right whatever the encoding of standard output.
    text = page.html.encode("utf-8", "backslashreplace").decode()
    return text.encode("ascii", "xmlcharrefreplace").decode() + "\n"
