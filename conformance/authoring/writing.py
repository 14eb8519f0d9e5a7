"""An example as lines of a generated file."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opcheck.conformance.files import printable
from opcheck.conformance.model.arrays import literals
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.opaque.calling.example import Example

_WIDTH = 80  # Paddle's.


@dataclass(frozen=True)
class Written:
    text: str
    notes: Sequence[str]
    """What its owner should know, a sentence each."""


def arguments_of(example: Example) -> tuple[list[str], dict[str, str]]:
    """The source of each positional argument, and of each keyword."""
    texts = {**{name: repr(x) for name, x in example.params.items()}, **example.sources}
    return [texts.pop(name) for name in example.positional], texts


def call_source(callee: str, example: Example, renamed: Mapping[str, str] | None = None) -> str:
    args, kwargs = arguments_of(example)
    keywords = (f"{(renamed or {}).get(name, name)}={x}" for name, x in kwargs.items())
    return f"{callee}({', '.join([*args, *keywords])})"


def assignments(arrays: Mapping[str, Array], indent: int) -> Iterator[str]:
    for name, x in arrays.items():
        yield textwrap.fill(
            f"{name} = {literals.to_source(x)}",
            _WIDTH,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + 4),
            break_long_words=False,
            break_on_hyphens=False,
        )


def in_a_docstring(text: str) -> str:
    """So that a user's words cannot end it."""
    return printable(text).replace("\\", "\\\\").replace('"', '\\"')
