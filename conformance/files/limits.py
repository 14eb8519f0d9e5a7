"""How large each kind of input may be. docs/limits.md lists these, which a test checks."""

import os
from typing import BinaryIO

MIB = 1 << 20
MOST_BYTES = {
    "a settings file": 2 * MIB,
    "a baseline": 4 * MIB,
    "a Python file": 4 * MIB,
    "a file of calls": 16 * MIB,
    "a checkpoint": 64 * MIB,
    "a report": 512 * MIB,
}
MOST_KEY_PARTS = 50
LONGEST_CALL = 100_000
MOST_LINES_FOR_A_FUNCTION = 20_000
MOST_JSON_CONTAINERS = 10_000_000
MOST_JSON_VALUES = 40_000_000
MOST_JSON_KEYS = 100_000
MOST_CASES_IN_A_FAMILY = 20_000
MOST_BYTES_IN_A_FAMILY = 2048 * MIB
MOST_JOBS = 4096
LONGEST_TIMEOUT = 2_000_000


class BadInput(ValueError):
    """A file cannot be used. The text completes "FILE is"."""


def require_size(size: int, kind: str) -> None:
    if size > MOST_BYTES[kind]:
        raise BadInput(f"larger than {MOST_BYTES[kind] // MIB} MiB, the limit for {kind}")


def read_limited(file: BinaryIO, kind: str) -> bytes:
    """All of a file or a stream, which may have no end. Raises `BadInput` past the limit."""
    data = bytearray()
    while block := file.read(MIB):
        data += block
        require_size(len(data), kind)
    return bytes(data)


def read_file(path: str | os.PathLike[str], kind: str) -> bytes:
    require_size(os.path.getsize(path), kind)
    with open(path, "rb") as file:
        return read_limited(file, kind)
