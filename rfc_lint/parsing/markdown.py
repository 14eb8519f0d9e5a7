"""Markdown as lines with a kind, headings and code blocks, each with its place in the file.

markdown-it finds the blocks. It keeps no columns, so inline markup is read here.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, blockquote, html_block

from opcheck.rfc_lint.parsing.source import RawLine, clean, line_separator

Kind = Literal["prose", "heading", "quote", "code", "fence", "math"]

# Printable ASCII without quotes and brackets; a pair of round brackets may stand inside.
URL = re.compile(r"https?://(?:[!#-&*-;=?-Z\\^_a-{}~]+|\([!-'*-~]{0,80}\))++")
_TICKS = re.compile(r"`+")
_LINK = re.compile(r"(!?)\[((?:[^\[\]]|\[[^\[\]]{0,80}\]){0,300})\]\(\s?<?([^\s()<>]{0,2000})")
_NOT_WORDS = re.compile(
    rf"{URL.pattern}|(?<=\])\([^\s()]{{0,2000}}\)|\${{1,2}}[^$]{{1,500}}\${{1,2}}"
    r"|</?(?:a|b|br|center|div|font|img|input|p|span|sub|sup|table|td|th|tr)\b[^<>]{0,500}>"
)
_MARKUP = re.compile(r"[<$]|://|\]\(")
_LOOSE_HEADING = re.compile(
    r"\s{0,3}(?:(#{1,6})([^#\s!].{0,60})|<h([1-6])[^<>]{0,80}>(.{1,60})</h\3>"
    r"|((?:\*\*|__).{1,60}(?:\*\*|__):?|[一二三四五六七八九十]\s?[、.].{1,30}))$"
)
_STRUCTURE = re.compile(r"[ \t>*+\-#=_\d.)]*.{0,4}")
_ATX_MARKS = re.compile(r"[^#]*#+\s*")
_LINK_COMMENT = re.compile(r"""\s{0,3}\[[^\[\]]{1,40}\]: ?(?:#|<>) (?:\(.*\)|".*"|'.*')""")
_FRONT_MATTER_KEY = re.compile(r"[\w-]+\s?[:=]")
# Below every real level: a bold or numbered line that stands for a heading.
IMPLIED_LEVEL = 7


@dataclass(frozen=True)
class Span:
    """A piece of a line, from offset `start` of the cleaned text."""

    line: int
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Link:
    """A link. A bare address has no `label`."""

    label: str
    target: Span
    image: bool = False


@dataclass
class Line:
    """A cleaned line, in which HTML comments are blanked."""

    number: int
    text: str
    kind: Kind = "prose"

    @property
    def is_code(self) -> bool:
        return self.kind in ("code", "fence")

    def span(self, match: re.Match[str], group: int | str = 0) -> Span:
        return Span(self.number, match.start(group), match[group])

    @property
    def whole(self) -> Span:
        """The line without the space around it."""
        return Span(self.number, len(self.text) - len(self.text.lstrip()), self.text.strip())

    @cached_property
    def code_spans(self) -> list[Span]:
        """What stands between backticks."""
        if self.is_code or "`" not in self.text:
            return []
        runs = list(_TICKS.finditer(self.text))
        closer: dict[int, int] = {}
        latest: dict[int, int] = {}
        for index, run in enumerate(runs):
            if len(run[0]) in latest:
                closer[latest[len(run[0])]] = index
            latest[len(run[0])] = index
        spans, index = [], 0
        while index < len(runs):
            if index in closer:
                start, index = runs[index].end(), closer[index]
                spans.append(Span(self.number, start, self.text[start : runs[index].start()]))
            index += 1
        return spans

    @cached_property
    def visible(self) -> str:
        """The text with addresses, tags and formulas blanked; offsets are kept."""
        if self.is_code or not _MARKUP.search(self.text):
            return self.text
        return _NOT_WORDS.sub(lambda match: " " * len(match[0]), self.text)

    @cached_property
    def plain(self) -> str:
        """`visible` with code spans blanked too."""
        return _blank(self.visible, [(span.start, span.end) for span in self.code_spans])

    @cached_property
    def without_code(self) -> str:
        """The text with only its code spans blanked."""
        return _blank(self.text, [(span.start, span.end) for span in self.code_spans])

    @cached_property
    def links(self) -> list[Link]:
        if self.is_code or ("://" not in self.text and "](" not in self.text):
            return []
        named = [Link(m[2], self.span(m, 3), bool(m[1])) for m in _LINK.finditer(self.text)]
        rest = _LINK.sub(lambda match: " " * len(match[0]), self.text)
        return named + [Link("", self.span(match)) for match in URL.finditer(rest)]


@dataclass(frozen=True)
class Heading:
    line: int
    level: int
    title: str
    last_line: int  # An underlined heading takes two lines.


@dataclass(frozen=True)
class CodeBlock:
    line: int
    language: str
    lines: list[Line]

    @cached_property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)


@dataclass
class Markdown:
    raw: list[RawLine]
    lines: list[Line]
    headings: list[Heading] = field(default_factory=list)
    blocks: list[CodeBlock] = field(default_factory=list)
    comments: list[Span] = field(default_factory=list)
    unclosed_fence: Line | None = None


def search(pattern: re.Pattern[str], lines: Iterable[Line]) -> Iterator[Span]:
    """Each match of `pattern` in what a reader sees of `lines`."""
    return (line.span(match) for line in lines for match in pattern.finditer(line.visible))


def _blank(text: str, ranges: list[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in ranges:
        pieces += [text[done:start], " " * (end - start)]
        done = end
    return "".join(pieces) + text[done:]


def _comment_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    # Any other HTML block would swallow a heading that follows a <br> with no blank line between.
    opens = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return opens and html_block(state, start, end, silent)


def _marked_quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    # Looking ahead for unmarked lines that continue a quotation takes quadratic time.
    last = start
    while last < end and state.src.startswith(">", state.bMarks[last] + state.tShift[last]):
        last += 1
        if silent:
            break
    return last > start and blockquote(state, start, last, silent)


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    # At its own limit markdown-it skips all the rest of the file; this skips one line.
    if state.level < state.md.options["maxNesting"] - 3:
        return False
    state.line = start + 1
    return True


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").disable(["inline", "text_join", "reference"])
    interrupts = ["paragraph", "reference", "blockquote"]
    parser.block.ruler.at("html_block", _comment_block, {"alt": interrupts})
    parser.block.ruler.at("blockquote", _marked_quote, {"alt": [*interrupts, "list"]})
    parser.block.ruler.before("blockquote", "too_deep", _too_deep)
    return parser


def _blank_front_matter(lines: list[Line]) -> None:
    first = next((i for i, line in enumerate(lines) if line.text), 0)
    marks = {"---": ("---", "..."), "+++": ("+++",)}.get(lines[first].text)
    if marks and first + 1 < len(lines) and _FRONT_MATTER_KEY.match(lines[first + 1].text):
        last = next((line.number for line in lines[first + 1 :] if line.text in marks), 0)
        for line in lines[:last]:
            line.text = ""


def _structure(text: str) -> str:
    """The part of a line that decides its block. markdown-it spends time on every character."""
    if "```" in text or "~~~" in text or "-->" in text:
        return text
    return _STRUCTURE.match(text)[0]  # type: ignore[index]


def _read_blocks(page: Markdown) -> None:
    lines = page.lines
    tokens = _parser().parse("".join(_structure(line.text) + "\n" for line in lines))
    for token in tokens:
        if token.map is None:
            continue
        start, end = token.map
        if token.type == "heading_open":
            title = lines[start].text.strip()
            if token.markup.startswith("#"):
                title = _ATX_MARKS.sub("", title, count=1).rstrip("# ")
            # A rule under a table or a paragraph is not meant to make a heading of it.
            if token.markup.startswith("#") or (end - start == 2 and "|" not in title):
                page.headings.append(Heading(start + 1, int(token.tag[1]), title, end))
                for line in lines[start:end]:
                    line.kind = "heading"
        elif token.type == "blockquote_open":
            for line in lines[start:end]:
                line.kind = "quote"
        elif token.type in ("fence", "code_block"):
            body = lines[start:end]
            if token.type == "fence":
                body = body[1 : 1 + token.content.count("\n")]
                if start + 1 + len(body) == end == len(lines) and token.level == 0:
                    page.unclosed_fence = lines[start]
            for line in lines[start:end]:
                line.kind = "fence"
            for line in body:
                line.kind = "code"
            page.blocks.append(CodeBlock(start + 1, token.info.strip().lower(), body))


def _blank_comments(page: Markdown) -> Iterator[Span]:
    last_close = max((line.number for line in page.lines if "-->" in line.text), default=0)
    inside = False
    for line in page.lines[:last_close]:
        if not inside and (line.is_code or "<!--" not in line.text):
            continue
        searched = Line(line.number, line.text).without_code  # A copy: the text is about to change.
        ranges, position = [], 0
        while (start := position if inside else searched.find("<!--", position)) >= 0:
            close = line.text.find("-->", start)
            inside = close < 0
            position = len(line.text) if inside else close + 3
            ranges.append((start, position))
            yield Span(line.number, start, line.text[start:position])
            if inside:
                break
        line.text = _blank(line.text, ranges).rstrip()


def blank_link_comments(page: Markdown) -> None:
    """Blank each `[//]: # (comment)`, a link's definition that nothing uses and no reader sees."""
    in_paragraph = False
    for line in page.lines:
        if line.kind == "prose" and not in_paragraph and _LINK_COMMENT.fullmatch(line.text):
            line.text = ""
        in_paragraph = line.kind == "prose" and bool(line.text)


def _read_loose_lines(page: Markdown) -> None:
    """Find display formulas, and headings that Markdown does not see, such as `#Title`."""
    formula: list[Line] = []
    for line in page.lines:
        if line.kind != "prose" or not line.text:
            formula = formula if line.kind == "prose" else []
        elif line.text.count("$$") % 2:
            for inner in formula[1:]:
                inner.kind = "math"
            formula = [] if formula else [line]
        elif formula:
            formula.append(line)
        elif match := _LOOSE_HEADING.match(line.text):
            level = len(match[1] or "") or int(match[3] or IMPLIED_LEVEL)
            title = match[2] or match[4] or match[5]
            page.headings.append(Heading(line.number, level, title, line.number))
            if level != IMPLIED_LEVEL:
                line.kind = "heading"


def parse(text: str) -> Markdown:
    """Read `text`, whatever its line ends, widths and invisible characters."""
    raw = [RawLine(line) for line in text.split(line_separator(text))]
    lines = [Line(number, clean(line.text).rstrip()) for number, line in enumerate(raw, 1)]
    _blank_front_matter(lines)
    page = Markdown(raw, lines)
    _read_blocks(page)
    page.comments = list(_blank_comments(page))
    _read_loose_lines(page)
    page.headings = sorted(
        (heading for heading in page.headings if lines[heading.line - 1].text.strip()),
        key=lambda heading: heading.line,
    )
    return page
