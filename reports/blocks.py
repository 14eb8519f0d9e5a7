"""The parts of a report, apart from how they are written.

A report is described once in these, and written as Markdown, HTML or text. Every string in them is
plain text: each writer escapes all that it is given, so no describer can forget to.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Tone = Literal["good", "bad", "warning", "muted"]

TONES: dict[str, Tone] = {
    "pass": "good",
    "fail": "bad",
    "known": "warning",
    "unsupported": "muted",
    "unavailable": "muted",
}


@dataclass(frozen=True)
class Code:
    """Text from outside, such as a path or a kernel's message."""

    text: str


@dataclass(frozen=True)
class Strong:
    text: str


@dataclass(frozen=True)
class Mark:
    """A word of judgement."""

    text: str
    tone: Tone


@dataclass(frozen=True)
class Ratio:
    """A ratio of speeds, which a page draws as a bar. Above 1 is better."""

    text: str
    value: float


Span: TypeAlias = str | Code | Strong | Mark | Ratio
Line: TypeAlias = Span | tuple[Span, ...]


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    line: Line
    muted: bool = False


@dataclass(frozen=True)
class Items:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Line]]


@dataclass(frozen=True)
class Listing:
    text: str
    language: str = ""


@dataclass(frozen=True)
class Fold:
    """Details that show on request."""

    summary: Line
    blocks: Sequence["Block"]
    open: bool = False
    anchor: str = ""
    status: str = ""
    """Given for a fold that the page's filter may hide."""


@dataclass(frozen=True)
class Drawing:
    """HTML that was escaped where it was made. Only a page shows it."""

    html: str


Block: TypeAlias = Heading | Paragraph | Items | Table | Listing | Fold | Drawing


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str
    verdict: Mark
    summary: str
    """The verdict in figures."""
    blocks: Sequence[Block]
    """The most important come first, since a writer with a size limit drops the last."""


def spans_of(line: Line) -> tuple[Span, ...]:
    return line if isinstance(line, tuple) else (line,)


def text_of(line: Line) -> str:
    return "".join(span if isinstance(span, str) else span.text for span in spans_of(line))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
