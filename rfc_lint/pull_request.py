"""The description of a pull request, matched with the form that it follows."""

import re
from dataclasses import dataclass

from opcheck.rfc_lint.document import key
from opcheck.rfc_lint.markdown import IMPLIED_LEVEL, Heading, Line, Span, parse
from opcheck.rfc_lint.template import Part, PrTemplate

FIELD_LEVEL = 3
_ITEM = re.compile(r"[^,、]+")
_BULLET = re.compile(r"\s*(?:[-*+]\s+)?")


@dataclass(frozen=True)
class Field:
    """A heading of the form, and the lines under it that hold anything."""

    part: Part
    heading: Heading
    where: Span
    lines: list[Line]

    def values(self) -> list[Span]:
        """The items of its comma-separated list."""
        items = []
        for line in self.lines:
            for item in _ITEM.finditer(line.text):
                skipped = len(_BULLET.match(item[0])[0])  # type: ignore[index]
                if text := item[0][skipped:].rstrip():
                    items.append(Span(line.number, item.start() + skipped, text))
        return items

    def wrong_values(self) -> list[Span]:
        allowed = {fold(value) for value in self.part.values}
        return [value for value in self.values() if allowed and fold(value.text) not in allowed]


def fold(value: str) -> str:
    return " ".join(value.lower().split())


class PullRequest:
    """What the `pr-` rules look at."""

    def __init__(self, text: str, template: PrTemplate) -> None:
        self.page = parse(text)
        self.top = Span(1, 0, "")
        self._headings = [h for h in self.page.headings if h.level != IMPLIED_LEVEL]
        self._keys = [key(heading.title) for heading in self._headings]
        # The forms share headings, so the one with the fewest faults is the one that was meant.
        self.form, self.fields = min(
            ((form, self._fields(form)) for form in template.forms),
            key=lambda match: (
                sum(part.required for part in match[0]) - len(match[1]),
                sum(len(field.wrong_values()) for field in match[1]),
            ),
        )

    def _fields(self, form: tuple[Part, ...]) -> list[Field]:
        parts = {key(name): part for part in form for name in part.names}
        fields: dict[Part, Field] = {}
        for index, heading in enumerate(self._headings):
            part = parts.get(self._keys[index])
            if part is None or (part in fields and fields[part].heading.level == FIELD_LEVEL):
                continue
            end = len(self.page.lines)
            for later in range(index + 1, len(self._headings)):
                other = self._headings[later]
                # Free text may have subheadings of its own; a list of values may not.
                if part.values or other.level == heading.level or self._keys[later] in parts:
                    end = other.line - 1
                    break
            lines = [
                line
                for line in self.page.lines[heading.last_line : end]
                if line.text.strip(" \t-*_") and line.kind != "heading"
            ]
            fields[part] = Field(part, heading, self.page.lines[heading.line - 1].whole, lines)
        return list(fields.values())
