"""A document's outline: what stands under a heading, and where nothing does."""

import re
from collections.abc import Iterable, Iterator

from opcheck.rfc_lint.analysis.vocabulary import FOREIGN
from opcheck.rfc_lint.parsing.document import Document, Section, key
from opcheck.rfc_lint.parsing.markdown import IMPLIED_LEVEL, Heading, Line

# A longer heading is a sentence, and so is content itself.
_LONGEST_LABEL = 16
_BACKGROUND = re.compile(r"(?i)背景|background|motivation")
_CHAPTER = re.compile(r"[一二三四五六七八九十]{1,2}\s?、")


def has_content(line: Line) -> bool:
    """Whether `line` holds more than a heading, a rule or an empty bullet."""
    if line.kind == "heading":
        return len(key(line.text)) > 2 * _LONGEST_LABEL
    text = line.text.replace("<br>", "").replace("<br/>", "").replace("&nbsp;", "")
    return line.kind != "fence" and bool(text.strip(" \t-*_=+>.…|"))


def is_empty(section: Section) -> bool:
    return not any(map(has_content, section.lines))


def goal(document: Document) -> Iterator[Line]:
    """The overview, less a background that explains the mathematics in its own terms."""
    in_background = False
    for line in document.prose("overview"):
        if line.kind == "heading":
            in_background = bool(_BACKGROUND.search(line.text))
        elif not in_background:
            yield line


def lines_under(document: Document, role: str, headings: Iterable[Heading]) -> list[Line]:
    """What a section holds under some of its subheadings, and under their children."""
    chosen = {heading.line for heading in headings}
    levels = {heading.line: heading.level for heading in document.page.headings}
    lines: list[Line] = []
    depth: int | None = None
    for line in document.body(role):
        level = levels.get(line.number)
        if level is not None and (depth is None or level <= depth):
            depth = level if line.number in chosen else None
        elif depth is not None:
            lines.append(line)
    return lines


def empty_subsections(document: Document, section: Section) -> Iterator[Heading]:
    usual = set(map(key, section.part.subsections))
    headings = [
        h for h in section.subheadings if h.level != IMPLIED_LEVEL and h.line == h.last_line
    ]
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        end = following.line - 1 if following else section.lines[-1].number
        title = key(heading.title)
        if any(map(has_content, document.lines[heading.line : end])) or len(title) > _LONGEST_LABEL:
            continue
        if heading.level <= section.heading.level and _CHAPTER.match(heading.title):
            continue  # A further section, which the template does not require.
        # Authors are loose with levels, so the next heading may be a child though level with this.
        if (
            following is None
            or following.level < heading.level
            or (title in usual and key(following.title) in usual)
            or (
                FOREIGN.fullmatch(title.removeprefix("py"))
                and FOREIGN.fullmatch(key(following.title).removeprefix("py"))
            )
        ):
            yield heading
