"""The parts of a report, apart from how they are written.

A view describes a result in these, and a format writes them. Every string in them is
plain text: each format escapes all that it is given, so no view can forget to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from opcheck.conformance.files import printable as printable

if TYPE_CHECKING:
    from opcheck.rfc_lint import Finding, Language

Medium = Literal["terminal", "comment", "page", "tests", "annotations"]
"""Where a format is read, which decides how much a view shows, and in which blocks."""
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
    indent: int = 0
    fit: Literal["wrap", "clip", "whole"] = "wrap"
    """In a terminal. What is left whole, such as a command, can be copied."""


@dataclass(frozen=True)
class Items:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Line]]
    figures: bool = False
    """Whether the columns after the first hold figures, which a terminal aligns on the right."""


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


TestOutcome = Literal["failure", "error", "skipped"]


@dataclass(frozen=True)
class TestCase:
    """A test case. It passed if it has no outcome."""

    name: str
    outcome: TestOutcome | None = None
    message: str = ""
    details: str = ""
    group: str = ""
    """The class name, where it is not the suite's name."""


@dataclass(frozen=True)
class Suite:
    name: str
    entries: Sequence[TestCase]
    properties: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Annotations:
    """What belongs on lines of files."""

    findings: Sequence["Finding"]
    failures: Sequence[str] = ()
    """Those that have no place in a file."""
    warnings: Sequence[str] = ()
    complete: bool = True
    """Whether all that was due could be done."""
    language: "Language" = "en"


Block: TypeAlias = (
    Heading | Paragraph | Items | Table | Listing | Fold | Drawing | Suite | Annotations
)
BLANK = Paragraph("")


@dataclass(frozen=True, kw_only=True)
class Document:
    title: str = ""
    verdict: Mark = Mark("", "muted")
    summary: str = ""
    """The verdict in figures."""
    blocks: Sequence[Block]
    """The most important come first, since a format with a size limit drops the last."""

    @property
    def verdict_line(self) -> str:
        return f"{self.verdict.text} {self.summary}".strip()


def spans_of(line: Line) -> tuple[Span, ...]:
    return line if isinstance(line, tuple) else (line,)


def text_of(line: Line) -> str:
    return "".join(span if isinstance(span, str) else span.text for span in spans_of(line))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def finding_line(finding: "Finding") -> str:
    """As compilers write it, and editors read it."""
    place = f"{finding.path}:{finding.line}:{finding.column}"
    return f"{place}: {finding.severity}: {finding.message} [{finding.rule}]"
