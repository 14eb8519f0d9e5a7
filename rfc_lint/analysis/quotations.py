"""Which words of a document are not the author's prose: names, code, links and quotations."""

import re
from bisect import bisect_right
from functools import cached_property

from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Span

_ENCLOSED = re.compile(
    r"""\[[^\[\]]{0,300}\]|<[^<>]{0,300}>|\{[^{}]{0,300}\}|"[^"]{0,80}"|(?<![A-Za-z])'[^']{0,80}'"""
    r"|《[^《》]{0,80}》|「[^「」]{0,80}」"
)
_INITIAL = re.compile(r"\*[A-Za-z]{1,3}\*{1,2}$")
_HANDLE = re.compile(r"@[\w.-]{0,40}$", re.ASCII)
# What joins a word to a path, an identifier, an option or a call.
_JOINED_BEFORE = re.compile(r"(?:[\w@#$%&/\\=.~+-]|\w:+)$", re.ASCII)
_JOINED_AFTER = re.compile(r"[\w@/\\=(\[+-]|[.:]+\w", re.ASCII)
_AUTHORS = re.compile(r"(?i)作者|author|thanks|credit|contribut|copyright|©|致谢|感谢|et al")
_LETTERS = re.compile(r"[a-z]+")


class Quotations:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._enclosed: dict[int, tuple[list[int], list[int]]] = {}

    @cached_property
    def _in_addresses(self) -> frozenset[str]:
        targets = (link.target.text for line in self._document.lines for link in line.links)
        return frozenset(_LETTERS.findall(" ".join(targets).lower()))

    @cached_property
    def _in_code(self) -> frozenset[str]:
        spans = (span.text for line in self._document.lines for span in line.code_spans)
        return frozenset(_LETTERS.findall(" ".join(spans).lower()))

    def _before(self, word: Span) -> str:
        return self._document.lines[word.line - 1].text[max(0, word.start - 41) : word.start]

    def is_name(self, word: Span) -> bool:
        """A handle, or a word that an address spells the same way, is no misspelling."""
        return bool(_HANDLE.search(self._before(word))) or word.text.lower() in self._in_addresses

    def is_fragment(self, word: Span) -> bool:
        """Whether its first letters stand apart in bold, as they do to explain an acronym."""
        return word.text.isascii() and bool(_INITIAL.search(self._before(word)))

    def is_prose(self, word: Span) -> bool:
        """Whether changing `word` changes nothing but the author's own sentence."""
        line = self._document.lines[word.line - 1]
        if line.kind not in ("prose", "heading") or line.plain[word.start : word.end] != word.text:
            return False
        if word.line not in self._enclosed:
            found = list(_ENCLOSED.finditer(line.text))
            is_credit = _AUTHORS.search(line.text)
            ranges = [(0, len(line.text))] if is_credit else [match.span() for match in found]
            self._enclosed[word.line] = [a for a, _ in ranges], [b for _, b in ranges]
        starts, ends = self._enclosed[word.line]
        if (index := bisect_right(starts, word.start)) and word.start < ends[index - 1]:
            return False
        if not word.text.isascii():
            return not self._before(word).endswith(("@", "/", "#", "_"))
        is_joined = _JOINED_BEFORE.search(self._before(word)) or _JOINED_AFTER.match(
            line.text, word.end
        )
        return not is_joined and word.text.lower() not in self._in_code
