"""From bytes as people save them to clean lines, and from a clean position back to the file."""

import re
from bisect import bisect_right
from functools import cached_property

from opcheck.conformance import files
from opcheck.rfc_lint.finding import LintError

MAX_BYTES = files.MAX_DOCUMENT_BYTES

_INVISIBLE = re.compile(r"[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]")
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NARROW |= dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x3000], 0x20)
_NARROW |= dict.fromkeys([0x0B, 0x0C, 0x0D, 0x85], 0x20)
_NARROW |= dict.fromkeys([0x2010, 0x2011, 0x2012, 0x2013, 0x2212], 0x2D)
_NARROW |= {0x2018: 0x27, 0x2019: 0x27, 0x201C: 0x22, 0x201D: 0x22}
_WIDE = re.compile("[" + "".join(map(chr, _NARROW)) + "]")


def decode(data: bytes) -> files.Source:
    """Read UTF-8, GB18030, or UTF-16 or UTF-32 with a mark. Raises LintError for anything else."""
    try:
        return files.decode_document(data)
    except files.BadInput as error:
        raise LintError(str(error)) from None


def clean(text: str) -> str:
    """Narrow the full-width forms, and drop zero-width and bidi characters."""
    if text.isascii() and text.isprintable():
        return text
    return _WIDE.sub(lambda wide: chr(_NARROW[ord(wide[0])]), _INVISIBLE.sub("", text))


def line_separator(text: str) -> str:
    """Line feeds count lines, as in git; a carriage return does only where there are none."""
    return "\n" if "\n" in text else "\r"


class RawLine:
    """A line as it was saved."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _dropped(self) -> list[int]:
        """For each invisible character, the number of visible ones before it."""
        return [m.start() - i for i, m in enumerate(_INVISIBLE.finditer(self.text))]

    def column(self, offset: int) -> int:
        """The column, from 1, of the character at `offset` in the cleaned line."""
        return offset + bisect_right(self._dropped, offset) + 1
