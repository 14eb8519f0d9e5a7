"""A design document: its metadata table and its sections, under whatever headings it uses."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from typing import Any, TypeVar

from opcheck.rfc_lint.parsing.markdown import (
    CodeBlock,
    Heading,
    Line,
    Span,
    blank_link_comments,
    parse,
)
from opcheck.rfc_lint.parsing.source import clean
from opcheck.rfc_lint.parsing.template import Part, Template

T = TypeVar("T")

_NUMBERING = re.compile(
    r"[\W_]{0,8}(第?[一二三四五六七八九十]{1,2}(?:章|节|部分)?(?=[\W_])|[\d.]{1,8}|[IVX]{1,4}(?=[.、)]))"
)
_TAG = re.compile(r"`?<[a-z/][^<>]{0,200}>`?")
_CELL = re.compile(r"(?:\\\||[^|])+")
_LABELLED = re.compile(r"\s{0,8}(?:[-*+]\s)?([^:]{1,40}):(.*)")
_DECORATION = re.compile(r"[ \t*\[\]]+")
# The sister projects' templates put their own name in "依赖飞桨版本".
_DEPENDENCY = re.compile(r"(?<=依赖)[a-z0-9]{1,40}(?=版本)")
_LONGEST_TITLE = 80


@lru_cache(maxsize=1024)
def key(title: str) -> str:
    """A heading or a row's name without numbering, markup, spacing and letter case."""
    title = _TAG.sub("", clean(title[:400]))
    if numbering := _NUMBERING.match(title):
        title = title[numbering.end() :]
    return re.sub(r"[\W_]+", "", re.sub("[及与]", "和", title.lower().replace("&", "and")))


@dataclass(frozen=True)
class Row:
    """A row of the metadata table. `value` leaves out the template's HTML tags."""

    line: Line
    value: Span


@dataclass(frozen=True)
class Section:
    """Everything from one of the template's headings to the next."""

    part: Part
    heading: Heading
    lines: list[Line]
    subheadings: list[Heading]
    blocks: list[CodeBlock]

    @cached_property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @cached_property
    def prose(self) -> list[Line]:
        """The author's own sentences: no code, formula or quotation."""
        return [line for line in self.lines if line.text and line.kind in ("prose", "heading")]


class Document:
    """What the rules look at. `file_name` is empty for text that has no file."""

    def __init__(
        self, text: str, file_name: str, template: Template, words: frozenset[str] = frozenset()
    ) -> None:
        self.page = parse(text)
        blank_link_comments(self.page)
        self.lines = self.page.lines
        self.file_name = clean(file_name)
        self.template = template
        self.words = words
        self.memo: dict[object, Any] = {}
        self.sections = self._find_sections()
        self.rows = self._find_rows()

    @property
    def follows_template(self) -> bool:
        """Whether it is a design at all. In other pages, unusual markup may well be meant."""
        required = [part for part in self.template.sections if part.required]
        return sum(section.part.required for section in self.sections) > 0.7 * len(required)

    def section(self, role: str) -> Section | None:
        return next((section for section in self.sections if section.part.role == role), None)

    def row(self, role: str) -> Row | None:
        return next((row for part, row in self.rows.items() if part.role == role), None)

    def prose(self, *roles: str) -> list[Line]:
        """The author's own sentences in the sections with these roles."""
        return [line for s in self.sections if s.part.role in roles for line in s.prose]

    def body(self, *roles: str) -> list[Line]:
        """Every line that holds anything in the sections with these roles."""
        return [
            line for s in self.sections if s.part.role in roles for line in s.lines if line.text
        ]

    def is_hint(self, line: Line) -> bool:
        """Whether `line` holds one of the template's own instructions."""
        return line.number in self._hint_lines

    @cached_property
    def _hint_lines(self) -> set[int]:
        text = _DECORATION.sub(
            "", "\n".join("" if line.is_code else line.text for line in self.lines)
        )
        hints = (_DECORATION.sub("", clean(hint)) for hint in self.template.hints)
        present = [hint for hint in hints if hint and hint in text]
        numbered = enumerate(text.split("\n"), 1) if present else ()
        return {number for number, line in numbered if any(hint in line for hint in present)}

    def at(self, heading: Heading) -> Span:
        return self.lines[heading.line - 1].whole

    @cached_property
    def top(self) -> Span:
        """The first line that holds anything."""
        return next((line for line in self.lines if line.text), self.lines[0]).whole

    @cached_property
    def title(self) -> Line | None:
        """The first heading, if it stands before every section."""
        first = self.page.headings[:1]
        if first and not (self.sections and self.sections[0].heading == first[0]):
            return self.lines[first[0].line - 1]
        return None

    def _find_sections(self) -> list[Section]:
        chosen = sorted(
            _choose_headings(self.page.headings, self.template.sections).items(),
            key=lambda item: item[1].line,
        )
        ends = [heading.line - 1 for _, heading in chosen[1:]] + [len(self.lines)]
        return [
            Section(
                part,
                heading,
                self.lines[heading.last_line : end],
                [other for other in self.page.headings if heading.line < other.line <= end],
                [block for block in self.page.blocks if heading.line < block.line <= end],
            )
            for (part, heading), end in zip(chosen, ends, strict=False)
        ]

    def _find_rows(self) -> dict[Part, Row]:
        parts = {key(name): part for part in self.template.metadata for name in part.names}
        later = [section.heading.line for section in self.sections[1:2]]
        rows: dict[Part, Row] = {}
        for line in self.lines[: later[0] if later else None]:
            if line.is_code or not line.text:
                continue
            text = _TAG.sub(lambda tag: " " * len(tag[0]), line.text)
            cells = [(cell.start(), cell[0]) for cell in _CELL.finditer(text.rstrip())]
            if "|" not in text and (labelled := _LABELLED.match(text)):
                cells = [(0, labelled[1]), (labelled.start(2), labelled[2])]
            elif "|" not in text:
                continue
            if cells and not cells[0][1].strip():
                del cells[0]
            name = key(cells[0][1]) if cells else ""
            part = parts.get(name) or parts.get(_DEPENDENCY.sub("", name))
            if part and part not in rows:
                start, value = cells[1] if len(cells) > 1 else (len(text), "")
                start += len(value) - len(value.lstrip(" \t`*"))
                rows[part] = Row(line, Span(line.number, start, value.strip(" \t`*")))
        return rows


def _likeness(title: str, title_key: str, names: list[tuple[str, str]]) -> int:
    """3 for the template's own name, 2 for a synonym, 1 for a title that holds either."""
    for index, (_, name_key) in enumerate(names):
        if name_key == title_key:
            return 3 if index == 0 else 2
    for name, name_key in names:
        if name_key in title_key and (
            not name.isascii() or re.search(rf"(?i)\b{re.escape(name)}\b", title)
        ):
            return 1
    return 0


def _choose_headings(headings: list[Heading], parts: tuple[Part, ...]) -> dict[Part, Heading]:
    """The heading of each section.

    A subsection of the survey may well be called "Implementation". So a heading that is only like
    a section's name must also stand at the level of the other sections, or be numbered as they are.
    """
    names = {part: [(name, key(name)) for name in part.names] for part in parts}
    any_name = re.compile("|".join(re.escape(name) for part in parts for _, name in names[part]))
    candidates = []
    for heading in headings:
        if len(heading.title) <= _LONGEST_TITLE and any_name.search(
            title_key := key(heading.title)
        ):
            for part in parts:
                if likeness := _likeness(heading.title, title_key, names[part]):
                    candidates.append((likeness, heading, part))
    votes: Counter[int] = Counter()
    for level, _ in {(h.level, part) for likeness, h, part in candidates if likeness > 1}:
        votes[level] += 1
    usual_level = min(votes, key=lambda level: (-votes[level], level), default=1)

    scored = []
    for likeness, heading, part in candidates:
        numbering = _NUMBERING.match(heading.title)
        numbered = numbering is not None and not numbering[1].isascii()
        prominent = numbered + (heading.level <= usual_level)
        is_title = heading is headings[0] and not numbering and likeness == 1
        if (likeness > 1 or prominent) and not is_title:
            scored.append((likeness + 1.5 * prominent, heading, part))
    chosen: dict[Part, Heading] = {}
    for _, heading, part in sorted(scored, key=lambda item: -item[0]):
        if part not in chosen and heading not in chosen.values():
            chosen[part] = heading
    return chosen


def once(analysis: Callable[[Document], T]) -> Callable[[Document], T]:
    """Run an analysis that several rules share only once for each document."""

    @wraps(analysis)
    def remembered(document: Document) -> T:
        if analysis not in document.memo:
            document.memo[analysis] = analysis(document)
        result: T = document.memo[analysis]
        return result

    return remembered
