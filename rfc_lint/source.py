"""From bytes as people save them to clean lines, and from a clean position back to the file."""

import codecs
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from opcheck.rfc_lint.finding import LintError

MAX_BYTES = 2 * 1024 * 1024

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
    ("\ufeff".encode("gb18030"), "gb18030"),
)
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_INVISIBLE = re.compile(r"[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0f\ufeff]")
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NARROW |= dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x3000], 0x20)
_NARROW |= dict.fromkeys([0x0B, 0x0C, 0x0D, 0x85], 0x20)
_NARROW |= dict.fromkeys([0x2010, 0x2011, 0x2012, 0x2013, 0x2212], 0x2D)
_NARROW |= {0x2018: 0x27, 0x2019: 0x27, 0x201C: 0x22, 0x201D: 0x22}
_WIDE = re.compile("[" + "".join(map(chr, _NARROW)) + "]")


@dataclass(frozen=True)
class Source:
    """A file's text, with what it takes to write it back as it was saved."""

    text: str
    encoding: str = "utf-8"
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        """`text` in this file's encoding, after its byte order mark."""
        return self.mark + text.encode(self.encoding)


def decode(data: bytes) -> Source:
    """Read UTF-8, GB18030, or UTF-16 or UTF-32 with a mark. Raises LintError for anything else."""
    if len(data) > MAX_BYTES:
        raise LintError(f"larger than {MAX_BYTES >> 20} MiB, the limit for a document")
    marked = [(mark, encoding) for mark, encoding in _MARKS if data.startswith(mark)]
    if not marked and b"\0" in data:
        raise LintError("a binary file, or UTF-16 without a byte order mark; save it as UTF-8")
    for mark, encoding in marked[:1] or [(b"", "utf-8"), (b"", "gb18030")]:
        try:
            text = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text or len(_CONTROL.findall(text)) > len(text) // 20:
            raise LintError("a binary file, not a text document")
        return Source(text, encoding, mark)
    raise LintError("binary, or not valid UTF-8, UTF-16 or GB18030 text; save it as UTF-8")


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
