"""From bytes as people save them to text, and to TOML."""

import codecs
import re
import tomllib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opcheck.conformance.files.limits import MOST_KEY_PARTS, BadInput

if TYPE_CHECKING:
    import tomlkit

_ENCODINGS = ["utf_8", "gb18030", "utf_16", "utf_32"]  # Where several fit, the first is taken.
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# Parsers take memory that grows with the square of a dotted key's length.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:\.{_KEY_PART}){{{MOST_KEY_PARTS}}}")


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
    """Read UTF-8, GB18030, or UTF-16 or UTF-32 with a byte order mark."""
    from charset_normalizer import from_bytes

    fits = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10.0, preemptive_behaviour=False)
    best = min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding), default=None)
    if best is None:
        raise BadInput("binary, or not valid UTF-8, UTF-16 or GB18030 text; save it as UTF-8")
    text, encoding = str(best), codecs.lookup(best.encoding).name
    if "\0" in text or len(_CONTROL.findall(text)) > len(text) // 20:
        raise BadInput("a binary file, or UTF-16 without a byte order mark; save it as UTF-8")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    return Source(text, encoding, "\ufeff".encode(encoding) if best.bom else b"")


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that it cannot steer a terminal or a CI log."""
    return _UNPRINTABLE.sub(lambda control: ascii(control[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def read_toml(data: bytes) -> dict[str, Any]:
    """The values alone, many times faster than `parse_toml`. Raises `BadInput`."""
    try:
        text = decode(data).text
        if _LONG_KEY.search(text):
            raise BadInput(f"a key has more than {MOST_KEY_PARTS} parts, the limit")
        table = tomllib.loads(text)
        repr(table)  # A message may quote any value, which a huge hexadecimal number would refuse.
    except (BadInput, tomllib.TOMLDecodeError) as error:
        raise BadInput(f"not valid TOML: {error}") from None
    except RecursionError:
        raise BadInput("not valid TOML: its values are nested too deeply") from None
    except ValueError:
        raise BadInput("not valid TOML: a number has too many digits") from None
    return table


def parse_toml(data: bytes) -> "tomlkit.TOMLDocument":
    """The document keeps its comments and layout, so that it can be edited and written back."""
    import tomlkit

    read_toml(data)  # It holds the text to the limits.
    try:
        return tomlkit.parse(decode(data).text)
    except (RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        raise BadInput(f"not valid TOML: {error}") from None
