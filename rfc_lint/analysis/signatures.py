"""The Python signatures that a design proposes."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from opcheck.rfc_lint.analysis.vocabulary import DOTTED, FOREIGN
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Line, Span

_OPENING = re.compile(rf"(?:\b(def|class) +)?({DOTTED.pattern})(?:[`*]{{0,3}} ?(\())?")
_PARAMETER = re.compile(r"[\s*\\`]*([A-Za-z_]\w*)[*`]*\s*(?:[:(]([^=]*))?(=.*)?", re.ASCII | re.S)
_MARKER = re.compile(r"[\s*\\/.…]*")
_PUNCTUATION = re.compile(r"[()\[\]{},]|#[^\n]{0,200}")
_SELF = re.compile(r"\s*self\b")
_QUOTES_SOURCE = re.compile(r"(?i)源码|source")
_LONGEST = 2000
_MOST = 200


@dataclass(frozen=True)
class Parameter:
    where: Span
    annotation: str
    has_default: bool

    @property
    def name(self) -> str:
        return self.where.text


@dataclass(frozen=True)
class Signature:
    """`defined` marks a `def` or a `class`; `end` is the line and offset of its last bracket."""

    where: Span
    parameters: tuple[Parameter, ...]
    defined: bool
    end: tuple[int, int]
    takes_self: bool

    @property
    def path(self) -> str:
        return self.where.text

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def is_method(self) -> bool:
        return self.takes_self or "tensor" in self.path.lower().split(".")[:-1]


class _Text:
    """Lines joined, so that a signature may run over several."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.text = "\n".join(line.visible for line in lines)
        self._starts = [0, *accumulate(len(line.text) + 1 for line in lines)]

    def locate(self, position: int) -> tuple[Line, int]:
        index = bisect_right(self._starts, position) - 1
        return self.lines[index], position - self._starts[index]

    def span(self, position: int, text: str) -> Span:
        line, offset = self.locate(position)
        return Span(line.number, offset, text)

    def arguments(self, start: int) -> Iterator[tuple[int, int]]:
        """The range of each argument after a bracket at `start`; none if it never closes."""
        depth, ranges = 0, []
        for mark in _PUNCTUATION.finditer(self.text, start, start + _LONGEST):
            depth += (mark[0] in "([{") - (mark[0] in ")]}")
            if mark[0].startswith("#") and not self.text[start + 1 : mark.start()].strip():
                start = mark.end()
            elif depth == 0 or (depth == 1 and mark[0] == ","):
                ranges.append((start + 1, mark.start()))
                start = mark.start()
            if depth == 0:
                yield from ranges
                return

    def parameters(self, start: int) -> tuple[tuple[Parameter, ...], int] | None:
        """The parameters and their end, or None for a call, whose arguments are values."""
        found, end = [], 0
        for begin, end in self.arguments(start):
            if match := _PARAMETER.fullmatch(self.text, begin, end):
                if match[1] not in ("self", "cls", "args", "kwargs"):
                    where = self.span(match.start(1), match[1])
                    found.append(Parameter(where, (match[2] or "").strip(), bool(match[3])))
            elif not _MARKER.fullmatch(self.text, begin, end):
                return None
        return (tuple(found), end) if end else None


def _own_lines(document: Document) -> list[Line]:
    """The design, less the code that it introduces as another framework's source."""
    lines, quoting = [], False
    for line in document.body("design"):
        if not line.is_code:
            quoting = bool(_QUOTES_SOURCE.search(line.text) and FOREIGN.search(line.text))
        if not (quoting and line.is_code):
            lines.append(line)
    return lines


@once
def signatures(document: Document) -> list[Signature]:
    """Whatever in the design has the form of a signature, of the API or of a helper."""
    source = _Text(_own_lines(document))
    found: list[Signature] = []
    owner, tries = None, 0
    for match in _OPENING.finditer(source.text):
        keyword, where = match[1], source.span(match.start(2), match[2])
        if keyword == "class":
            owner = where
        if not match[3] or keyword == "class":
            continue
        line, offset = source.locate(match.start())
        before = line.text[max(0, offset - 40) : offset].rstrip()
        # In code only a line's start declares; in prose, what follows an operator is a formula.
        if not keyword and (before if line.is_code else before.endswith(("=", "/", "("))):
            continue
        if (tries := tries + 1) > 10 * _MOST or len(found) == _MOST:
            break
        if parsed := source.parameters(match.start(3)):
            last, end = source.locate(parsed[1])
            takes_self = bool(_SELF.match(source.text, match.end()))
            where = owner if where.text == "__init__" and owner else where
            found.append(Signature(where, parsed[0], bool(keyword), (last.number, end), takes_self))
    return found
