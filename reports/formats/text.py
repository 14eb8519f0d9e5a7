"""A document for the terminal, with the verdict last. It needs 80 columns, and no colour."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from opcheck.reports import blocks as b

MEDIUM = "terminal"
_STYLES = {"good": "green", "bad": "bold red", "warning": "yellow", "muted": "dim"}


def render(document: b.Document, *, width: int = 80, colour: bool = False) -> str:
    stream = io.StringIO()
    console = Console(
        file=stream, width=width, force_terminal=colour, no_color=not colour, highlight=False
    )
    title = [b.Paragraph(b.Strong(document.title))] if document.title else []
    for block in (
        *title,
        *document.blocks,
        b.Paragraph((document.verdict, " ", document.summary), fit="whole"),
    ):
        _print(console, block, 0)
    return "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())


def _text(line: b.Line, muted: bool = False) -> Text:
    text = Text(style="dim" if muted else "")
    for span in b.spans_of(line):
        style = (
            _STYLES[span.tone] if isinstance(span, b.Mark) else "bold" * isinstance(span, b.Strong)
        )
        text.append(b.printable(b.text_of(span)), style)
    return text


def _print(console: Console, block: b.Block, margin: int) -> None:
    inner: Sequence[b.Block] = ()
    match block:
        case b.BLANK:
            console.print()
        case b.Paragraph(line, muted, indent, "wrap"):
            console.print(Padding(_text(line, muted), (0, 0, 0, margin + indent), expand=False))
        case b.Paragraph(line, muted, indent, fit):
            text = Text(" " * (margin + indent)) + _text(line, muted)
            console.print(
                text,
                soft_wrap=fit == "whole",
                no_wrap=True,
                overflow="ellipsis" if fit == "clip" else None,
            )
        case b.Heading(heading):
            inner = [b.BLANK, b.Paragraph(b.Strong(heading))]
        case b.Items(lines):
            inner = [b.Paragraph(("- ", *b.spans_of(line))) for line in lines]
        case b.Listing(listing):
            inner = [b.Paragraph(row, fit="whole") for row in listing.splitlines()]
        case b.Fold(summary, inner):
            _print(console, b.Paragraph(summary), margin)
            margin += 2
        case b.Table(head, rows, figures) if rows:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
            for place, heading in enumerate(head):
                table.add_column(
                    _text(heading),
                    overflow="fold",
                    justify="right" if figures and place else "left",
                )
            for row in rows:
                table.add_row(*map(_text, row))
            console.print(Padding(table, (0, 0, 0, margin), expand=False))
    for part in inner:
        _print(console, part, margin)
