"""A document as GitHub's Markdown, short enough for a comment on a pull request."""

import html
import re
from collections.abc import Sequence

from opcheck.reports import blocks as b
from opcheck.reports.blocks import printable

MEDIUM = "comment"
# GitHub takes 65,536 characters in a comment and 1 MiB in a step's summary. Counting bytes is on
# the safe side of both, and the rest is room for what a workflow adds.
MOST_BYTES = 60_000
_LONGEST_SPAN = 400
_LONGEST_LISTING = 4_000
_MOST_ROWS = 100
_CUT = "*Cut to fit GitHub's size limit. The HTML and JSON reports hold the rest.*"
_ICONS = {"good": "✅ ", "bad": "❌ ", "warning": "⚠️ ", "muted": ""}
# An underscore inside a word is no emphasis, and operators' names are full of them.
_PUNCTUATION = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=:]|(?<=\d)[.)])")


def render(document: b.Document) -> str:
    head = f"## {_line((document.verdict, ' · ', document.title))}\n\n{_line(document.summary)}\n\n"
    body, whole = _fitted(document.blocks, MOST_BYTES - _size(head) - _size(_CUT) - 1)
    return (head + body + ("" if whole else _CUT)).rstrip("\n") + "\n"


def _size(text: str) -> int:
    return len(text.encode("utf-8", "backslashreplace"))


def _fitted(blocks: Sequence[b.Block], room: int) -> tuple[str, bool]:
    """As many of the blocks as fit in `room` bytes, and whether that is all of them."""
    parts: list[str] = []
    for block in blocks:
        whole = True
        if isinstance(block, b.Fold):
            opening = f"<details><summary>{_summary(block.summary)}</summary>\n\n"
            closing = "</details>\n\n"
            body, whole = _fitted(block.blocks, room - _size(opening + closing))
            text = opening + body + closing if body or whole else ""
        else:
            text = _block(block)
            if isinstance(block, b.Table | b.Items) and _size(text) > room > 1000:
                kept = text.encode("utf-8", "backslashreplace")[: room - 2].rpartition(b"\n")[0]
                text, whole = kept.decode() + "\n\n", False
        if _size(text) > room:
            return "".join(parts), False
        parts.append(text)
        room -= _size(text)
        if not whole:
            return "".join(parts), False
    return "".join(parts), True


def _block(block: b.Block) -> str:
    match block:
        case b.Heading(text):
            return f"### {_line(text)}\n\n"
        case b.Paragraph(line):
            return f"{_line(line)}\n\n"
        case b.Items(lines) if lines:
            items = "".join(f"- {_line(line)}\n" for line in lines[:_MOST_ROWS])
            return f"{items}\n{_more(len(lines))}"
        case b.Table(head, rows) if rows:
            body = "".join(map(_row, rows[:_MOST_ROWS]))
            return f"{_row(head)}|{'---|' * len(head)}\n{body}\n{_more(len(rows))}"
        case b.Listing(text, language):
            if len(text) > _LONGEST_LISTING:
                text = f"{text[: _LONGEST_LISTING // 2]}\n[…]\n{text[-_LONGEST_LISTING // 2 :]}"
            # A line that opens with :: is a command to GitHub's runner, if it reaches the log.
            inert = (re.sub(r"^(\s*):(?=:)", "\\1:\u200b", row) for row in text.splitlines())
            fence = "``" + _backticks(text)
            body = "\n".join(printable(row.expandtabs(4)) for row in inert)
            return f"{fence}{language}\n{body}\n{fence}\n\n"
    return ""


def _more(count: int) -> str:
    return f"*And {count - _MOST_ROWS:,} more.*\n\n" if count > _MOST_ROWS else ""


def _row(cells: Sequence[b.Line]) -> str:
    return f"| {' | '.join(_line(cell, in_table=True) for cell in cells)} |\n"


def _backticks(text: str) -> str:
    """A run of backticks that is longer than any in the text."""
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))


def _short(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_SPAN else text[: _LONGEST_SPAN - 1] + "…")


def _quiet(text: str) -> str:
    """GitHub finds @mentions after it has read the Markdown, so a backslash does not stop them."""
    return text.replace("@", "@&#8203;")


def _escaped(text: str) -> str:
    return _quiet(_PUNCTUATION.sub(r"\\\g<0>", _short(text)))


def _line(line: b.Line, *, in_table: bool = False) -> str:
    parts = []
    for span in b.spans_of(line):
        match span:
            case b.Code(text) if text.strip():
                ticks, text = _backticks(text), _short(text)
                pad = " " if "`" in (text[0], text[-1]) else ""
                text = text.replace("|", r"\|") if in_table else text
                parts.append(f"{ticks}{pad}{text}{pad}{ticks}")
            case b.Strong(text):
                parts.append(f"**{_escaped(text.strip())}**")
            case b.Mark(text, tone):
                parts.append(_ICONS[tone] + _escaped(text))
            case _:
                parts.append(_escaped(b.text_of(span)))
    joined = "".join(parts).strip()
    return joined if in_table else _OPENS_A_BLOCK.sub(r"\1\\\2", joined)


def _summary(line: b.Line) -> str:
    """Inside <summary> GitHub reads HTML, not Markdown."""
    parts = []
    for span in b.spans_of(line):
        text = html.escape(_short(b.text_of(span)), quote=False)
        match span:
            case b.Code():
                parts.append(f"<code>{text}</code>")
            case b.Strong():
                parts.append(f"<b>{_quiet(text)}</b>")
            case _:
                parts.append((_ICONS[span.tone] if isinstance(span, b.Mark) else "") + _quiet(text))
    return "".join(parts)
