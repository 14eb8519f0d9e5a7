"""The description of a pull request, matched with the form that it follows."""

import re
from dataclasses import dataclass

from opcheck.rfc_lint.parsing.document import key
from opcheck.rfc_lint.parsing.markdown import IMPLIED_LEVEL, Heading, Line, Span, parse
from opcheck.rfc_lint.parsing.template import Part, PrTemplate

FIELD_LEVEL = 3
_ITEM = re.compile(r"[^,、]+")
_REF = re.compile(r"^(?:refs/heads/|refs/remotes/[^/]+/|origin/|upstream/)")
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


def wanted_under(part: Part) -> tuple[str, str]:
    """What belongs under a heading, in English and in Chinese."""
    if values := ", ".join(part.values):
        return f"one or more of: {values}", f"填写一项或多项：{values}"
    if part.role == "precision":
        return "是 if any result changes, or else 否", "填写“是”或“否”"
    return "what changes and why", "说明改动的内容和原因"


class PullRequest:
    """What the `pr-` rules look at. `outdated` is a heading that only a former form had."""

    def __init__(self, text: str, template: PrTemplate, base_branch: str | None = None) -> None:
        self.page = parse(text)
        self.top = Span(1, 0, "")
        self._headings = [h for h in self.page.headings if h.level != IMPLIED_LEVEL]
        self._keys = [key(heading.title) for heading in self._headings]
        matches = [(form, self._fields(form.fields)) for form in template.forms]
        # The forms share headings, so the one with the fewest faults is the one that was meant.
        self.form, self.fields = min(
            (match for match in matches if not match[0].outdated),
            key=lambda match: (
                sum(part.required for part in match[0].fields) - len(match[1]),
                sum(len(field.wrong_values()) for field in match[1]),
            ),
        )
        known = [field.heading for field in self.fields]
        former = (fields for form, fields in matches if form.outdated and len(fields) > len(known))
        self.outdated = next(
            (f for fields in former for f in fields if f.heading not in known), None
        )
        # Nearly every pull request is for develop, and one for a release names its original.
        names_original = any("devPR:" in line.text for line in self.page.lines)
        assumed = "release" if names_original else "develop"
        self.base_branch = _REF.sub("", base_branch) if base_branch else assumed

    def field(self, role: str) -> Field | None:
        return next((field for field in self.fields if field.part.role == role), None)

    def requires(self, part: Part) -> bool:
        return part.required and (
            part.role != "precision" or self.base_branch.startswith("develop")
        )

    def as_typed(self, span: Span) -> str:
        """`span` with its full-width and invisible characters, which a script does not forgive."""
        raw = self.page.raw[span.line - 1]
        return raw.text[raw.column(span.start) - 1 : raw.column(span.end - 1)]

    def precision_text(self) -> list[Line]:
        """Paddle reads the answer from its heading to the very end, further sections included."""
        field = self.field("precision")
        return self.page.lines[field.heading.last_line :] if field else []

    def precision_answer(self) -> bool | None:
        text = "".join(line.text for line in self.precision_text())
        return True if "是" in text else False if "否" in text else None

    def _fields(self, form: tuple[Part, ...]) -> list[Field]:
        parts = {key(name): part for part in form for name in part.names}
        ranges: dict[Part, tuple[Heading, int]] = {}
        for index, heading in enumerate(self._headings):
            part = parts.get(self._keys[index])
            if part is None or (part in ranges and ranges[part][0].level == FIELD_LEVEL):
                continue
            end = len(self.page.lines)
            for later in range(index + 1, len(self._headings)):
                other = self._headings[later]
                # Free text may have subheadings of its own; a list of values may not.
                if part.values or other.level == heading.level or self._keys[later] in parts:
                    end = other.line - 1
                    break
            ranges[part] = heading, end
        return [
            Field(
                part,
                heading,
                self.page.lines[heading.line - 1].whole,
                [
                    line
                    for line in self.page.lines[heading.last_line : end]
                    if line.text.strip(" \t-*_") and line.kind != "heading"
                ],
            )
            for part, (heading, end) in ranges.items()
        ]
