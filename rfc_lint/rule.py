"""What a rule is. A rule is one function, whose docstring is what `opcheck explain` prints."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from opcheck.rfc_lint.finding import Language, Severity
from opcheck.rfc_lint.parsing.markdown import Span

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Problem:
    """What a rule found at `where`. A `replacement` for that text must be certain to be right.

    Problems of one rule that say the same become one finding, unless they are `separate`.
    """

    where: Span
    en: str
    zh: str
    replacement: str | None = None
    # For a case that is a matter of judgement, in a rule whose other cases are certain.
    doubtful: bool = False
    separate: bool = False
    # Listed with the others that say the same, but not the place of their finding.
    minor: bool = False


@dataclass(frozen=True)
class Rule(Generic[Subject]):
    """A rule's name, default severity and documentation."""

    name: str
    severity: Severity
    fixable: bool
    _zh: str
    _check: Callable[[Subject], Iterable[Problem]]

    def explanation(self, language: Language = "en") -> str:
        """What the rule finds and why, with a bad and a good example, as Markdown."""
        english = inspect.cleandoc(self._check.__doc__ or self.name)
        if language == "en":
            return english
        examples = english.partition("\n\nBad:\n")[2].replace("\nGood:\n", "\n正例：\n")
        return f"{self._zh}\n\n反例：\n{examples}"

    def summary(self, language: Language = "en") -> str:
        """The first line of the explanation."""
        return self.explanation(language).partition("\n")[0]


def rule(
    severity: Severity, *, zh: str, fixable: bool = False
) -> Callable[[Callable[[Subject], Iterable[Problem]]], Rule[Subject]]:
    """Make a rule of a function, under the function's name. `zh` is its Chinese explanation."""
    return lambda check: Rule(check.__name__.replace("_", "-"), severity, fixable, zh, check)


def short(text: str, limit: int = 60) -> str:
    """The document's own text, cut to a length that fits in a message."""
    return text if len(text) <= limit else text[: limit - 1] + "…"
