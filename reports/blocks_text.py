"""A document for the terminal: 80 columns, no colour, and the verdict last."""

import textwrap
from collections.abc import Iterator, Sequence

from opcheck.reports import blocks as b
from opcheck.reports.findings import printable

_WIDTH = 80


def render(document: b.Document) -> str:
    closing = f"{document.verdict.text} {document.summary}"
    lines = [
        *_wrapped(document.title, ""),
        *_lines(document.blocks, ""),
        "",
        *_wrapped(closing, ""),
    ]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _wrapped(line: b.Line, indent: str, bullet: str = "") -> list[str]:
    return textwrap.wrap(
        printable(b.text_of(line)),
        _WIDTH,
        initial_indent=indent + bullet,
        subsequent_indent=indent + " " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _lines(blocks: Sequence[b.Block], indent: str) -> Iterator[str]:
    for block in blocks:
        match block:
            case b.Heading(text):
                yield from ["", *_wrapped(text, indent), indent + "-" * min(len(text), _WIDTH)]
            case b.Paragraph(line):
                yield from _wrapped(line, indent)
            case b.Items(lines):
                for line in lines:
                    yield from _wrapped(line, indent, "- ")
            case b.Table(head, rows) if rows:
                cells = [[printable(b.text_of(cell)) for cell in row] for row in (head, *rows)]
                widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
                yield from (indent + "  ".join(map(str.ljust, row, widths)) for row in cells)
            case b.Listing(text):
                yield from (indent + printable(row) for row in text.splitlines())
            case b.Fold(summary, inner):
                yield from _wrapped(summary, indent)
                yield from _lines(inner, indent + "  ")
