"""Places where the name of the document's own API is misspelt."""

from dataclasses import dataclass, replace

from opcheck.rfc_lint.analysis.spelling import is_english
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import (
    DOTTED,
    FOREIGN_ROOTS,
    IDENTIFIER,
    Neighbours,
    english,
    fold,
    identifiers,
    paddle_names,
)
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Line, Span


@dataclass(frozen=True)
class Misnaming:
    """`foreign` marks the name of another framework's API, which is a plain misspelling."""

    where: Span
    right: str
    foreign: bool
    echo: bool = False


def _is_sibling(name: str, own: str) -> bool:
    """Whether the two differ as the members of a family do: hsplit, vsplit; igamma, igammac."""
    letters = [[c for c in text if not c.isdigit()] for text in (name, own)]
    at_an_end = name[1:] in (own, own[1:]) or own[1:] == name or name[:-1] == own
    return at_an_end or letters[0] == letters[1] or name.endswith("nd")


def _slips(document: Document, lines: list[Line]) -> dict[str, str]:
    """Each name in `lines` that is one slip from the API's, with the right spelling."""
    own = subject(document)
    spelling = {fold(name): name for name in reversed(own.names) if len(fold(name)) >= 5}
    neighbours, ends = (
        Neighbours(spelling),
        {end for name in spelling for end in (name[:2], name[-2:])},
    )
    slips = {}
    for written in set(identifiers(lines)):
        name = fold(written)
        # One slip leaves the start or the end of a name as it was.
        if ends.isdisjoint((name[:2], name[-2:])) or written.lower() in document.words:
            continue
        if name not in own.folded and name not in paddle_names() and name not in english():
            for right in neighbours.of(name):
                if not _is_sibling(name, right) and (
                    sorted(right) == sorted(name) or not is_english(name)
                ):
                    slips[written] = spelling[right]
    # What another framework's source spells so is that framework's name for it.
    quoted = identifiers(line for line in document.body("survey") if line.is_code) if slips else []
    return {written: slips[written] for written in slips.keys() - set(quoted)}


@once
def misnamings(document: Document) -> list[Misnaming]:
    head = {row.line.number for row in document.rows.values()}
    signed = {signature.where.line for signature in subject(document).signatures}
    lines = [
        line
        for line in document.lines
        if line.text and line.number not in head and (not line.is_code or line.number in signed)
    ]
    slips = _slips(document, lines)
    elsewhere = {line.number for line in document.body("survey", "comparison", "references")}
    found = [
        Misnaming(
            line.span(part),
            slips[part[0]],
            line.number in elsewhere or path[0].partition(".")[0] in FOREIGN_ROOTS,
        )
        for line in (lines if slips else ())
        for path in DOTTED.finditer(line.visible)
        for part in IDENTIFIER.finditer(line.visible, *path.span())
        if part[0] in slips
    ]
    # A misspelling that is the API's own too belongs to the rule for those, wherever it stands.
    own = {m.where.text for m in found if not m.foreign}
    return [replace(m, foreign=False, echo=m.foreign) if m.where.text in own else m for m in found]
