"""What the linter returns."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]
Language = Literal["en", "zh"]


class LintError(ValueError):
    """A file, template or setting that cannot be used. The message names the cause."""


@dataclass(frozen=True)
class Fix:
    """Replace the characters of `line` from `column` up to, and without, `end_column`."""

    line: int
    column: int
    end_column: int
    text: str


@dataclass(frozen=True)
class Finding:
    """One thing to change. `line` and `column` count from 1; a column is a Unicode code point."""

    path: str
    line: int
    column: int
    rule: str
    severity: Severity
    message: str
    fixes: tuple[Fix, ...] = ()
