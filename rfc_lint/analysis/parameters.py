"""The parameters of the proposed API, and where the design describes them."""

import re
from dataclasses import dataclass
from functools import cached_property

from opcheck.rfc_lint.analysis.signatures import Parameter, Signature, signatures
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import IDENTIFIER, fold, likeness
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Line, Span

# "- x (Tensor) - ...", "x: ...", "| x | Tensor |", "`x` 表示 ...", and so on.
_ENTRY = re.compile(
    r"[\s>#]{0,20}(?P<bullet>[-*+|]|\d{1,2}[.)、])?\s{0,8}(?:参数|输入)?[\s`*$]{0,8}"
    r"(?:(?:Tensor|int|bool|float|str)`? )?(?P<name>[A-Za-z_][A-Za-z0-9_]{0,60})[\s`*$]{0,8}"
    r"(?P<rest>(?P<type>\([^()]{1,80}\)?)?[\s`*]{0,8}(?P<mark>[-:|—,]|[^ -~。、]|is |are )?.*)"
)
_OTHER_NAME = re.compile(r"[`* ]{0,4}[,、和与/][`* ]{0,4}([A-Za-z_][A-Za-z0-9_]{0,60})|.")
_TYPE = re.compile(r"(?i)tensor|张量|\b(?:int|float|bool|str|string|list|tuple|optional)\b|可选")
_SCALAR = re.compile(r"(?i)\b(?:int|float|bool|str|string|scalar|number|callable)\b")
_UNION = re.compile(r"(?i)\W{0,4}\([^()]{0,60}, ?(?:int|float)\b")
_SEQUENCE = re.compile(r"(?i)list|tuple|sequence")
_TENSOR = re.compile(r"(?i)tensor|^\W*(?:输入)?的?张量")
_OPENING = re.compile(r"\W{0,8}[^()。,]{0,40}")
_MOST = 60
_NEAR = 8  # Lines: room for a label, a fence and the blank lines between items.
_TENSOR_NAMES = ("x", "y", "input", "inputs", "other", "label", "target")
_RESULTS = ("out", "output", "outputs", "return", "returns", "result", "tensor", "note", "args")
# Names that frameworks use for the same thing.
SYNONYMS = (
    ("x", "input", "arr"),
    ("y", "other", "src"),
    ("value", "values", "src"),
    ("label", "target"),
    ("axis", "dim"),
    ("axes", "dims"),
    ("axis1", "dim1"),
    ("axis2", "dim2"),
    ("keepdim", "keepdims", "keep_dim", "keep_dims"),
    ("epsilon", "eps"),
    ("learning_rate", "lr"),
)


@dataclass(frozen=True)
class Entry:
    """An item of a parameter list. `text` follows the name; `typed` says that it gives a type."""

    where: Span
    text: str
    typed: bool


@dataclass(frozen=True)
class Parameters:
    """`declared` holds the API's parameters; `known` adds those of its methods and helpers."""

    signatures: list[Signature]
    declared: dict[str, Parameter]
    known: frozenset[str]
    entries: list[Entry]
    by_name: dict[str, list[Entry]]
    # Lines of the design outside code and signatures: where a parameter may be described.
    sentences: list[Line]

    def is_tensor(self, parameter: Parameter) -> bool:
        """Whether it takes tensors only, unlike `axis (int|Tensor)`."""
        entries = self.by_name.get(parameter.name.lower(), [])
        for text in (parameter.annotation, *(entry.text for entry in entries)):
            stated = _OPENING.match(text)[0]  # type: ignore[index]
            if (
                _SCALAR.search(stated)
                or _UNION.match(text)
                or (_SEQUENCE.search(stated) and parameter.name != "x")
            ):
                return False
            if _TENSOR.search(stated):
                return parameter.name not in ("axis", "dim", "dtype", "name", "shape", "keepdim")
        return parameter.name.rstrip("12") in _TENSOR_NAMES

    @cached_property
    def takes_tensor(self) -> bool:
        """True too where no signature says otherwise."""
        return not self.declared or any(map(self.is_tensor, self.declared.values()))

    @cached_property
    def misnamed(self) -> list[tuple[Span, str]]:
        """Items of the parameter list, each with the other name that the signature has for it."""
        known = {name.lower() for name in self.known}
        unlisted = [n for n in self.declared if n.lower() not in self.by_name and n != "name"]
        # A typed item that is left over, and the one parameter that is left over, must be the same.
        last = (
            unlisted[0]
            if len(unlisted) == 1 and len(self.by_name) >= len(self.declared) - 1 > 0
            else None
        )
        anchors = {s.end[0] for s in self.signatures}
        anchors |= {e.where.line for e in self.entries if e.where.text in self.declared}

        def is_in_list(entry: Entry) -> bool:
            """An item far from the signature and its other parameters may well be a method."""
            return any(entry.where.line + step in anchors for step in range(-_NEAR, _NEAR + 1))

        found = []
        for entry in [e for e in self.entries if e.where.text.lower() not in known][:_MOST]:
            name = entry.where.text
            near = (n for n in unlisted[:_MOST] if likeness(fold(n), fold(name)) > 0.8)
            right = synonym_in(name, self.declared) or next(near, last if entry.typed else None)
            if right and (entry.typed or (right in unlisted and is_in_list(entry))):
                found.append((entry.where, right))
        return found


def _without_signatures(document: Document) -> list[Line]:
    """The design's lines with its signatures blanked."""
    lines = {line.number: line for line in document.body("design")}
    for signature in subject(document).signatures:
        if not signature.parameters:
            continue
        first = signature.parameters[0].where
        for number in range(first.line, signature.end[0] + 1):
            if line := lines.get(number):
                start = first.start if number == first.line else 0
                end = signature.end[1] if number == signature.end[0] else len(line.text)
                text = line.text[:start] + " " * (end - start) + line.text[end:]
                lines[number] = Line(number, text, line.kind)
    return list(lines.values())


def _stated_type(entry: re.Match[str]) -> str:
    """Where an entry would give a type: in its brackets, or just after its colon."""
    if entry["type"]:
        return "" if ";" in entry["type"] else entry["type"]
    return entry["rest"][:24] if entry["mark"] in (":", "-", "|", "—") else ""


def _opens_entry(line: Line, entry: re.Match[str], typed: bool) -> bool:
    if line.is_code:
        # Only a docstring or a comment describes; the rest of the code has other colons.
        in_words = not entry["rest"].isascii() or "#" in line.text[:20]
        return entry["mark"] in (":", "-") and (in_words or (typed and bool(entry["type"])))
    return typed or entry["mark"] == ":" or bool(entry["bullet"] and entry["mark"])


def _entries(lines: list[Line]) -> list[Entry]:
    found: list[tuple[Span, list[str], bool]] = []
    continues = False
    for line in lines:
        match = _ENTRY.match(line.visible) if line.kind != "fence" else None
        typed = match is not None and bool(_TYPE.search(_stated_type(match)))
        if match and _opens_entry(line, match, typed):
            texts = [match["rest"]]
            # "x, y: the two inputs" describes both.
            for other in _OTHER_NAME.finditer(
                line.visible, match.end("name"), match.end("name") + 80
            ):
                if other[1] is None:
                    break
                found.append((line.span(other, 1), texts, typed))
            found.append((line.span(match, "name"), texts, typed))
            continues = True
        elif (
            continues
            and line.kind not in ("heading", "fence")
            and line.number == found[-1][0].line + len(found[-1][1])
        ):
            found[-1][1].append(line.visible)
        else:
            continues = False
    return [
        Entry(where, " ".join(texts), typed)
        for where, texts, typed in found
        if where.text.lower() not in _RESULTS
    ]


@once
def parameters(document: Document) -> Parameters:
    own = subject(document).signatures
    # The code's `def` only stands in where the text declares nothing.
    stated = [s for s in own if not s.defined and ("." in s.path or "name" in s.names)]
    # Later ones of the same name are examples of its use, or are checked against the first.
    public = list({s.path: s for s in reversed(stated or own)}.values())[::-1]
    public.sort(key=lambda signature: signature.where.line)
    declared: dict[str, Parameter] = {}
    for signature in sorted(public, key=lambda signature: signature.is_method):
        for parameter in signature.parameters:
            declared.setdefault(parameter.name, parameter)
    helpers = [
        s
        for s in signatures(document)
        if s.defined or s in own or "." not in s.path or "name" in s.names
    ]
    known = {name for signature in helpers for name in signature.names}
    lines = _without_signatures(document)
    entries = _entries(lines)
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        by_name.setdefault(entry.where.text.lower(), []).append(entry)
    sentences = [line for line in lines if not line.is_code]
    return Parameters(public, declared, frozenset(known), entries, by_name, sentences)


def first_mentions(lines: list[Line]) -> dict[str, Span]:
    """Each identifier in `lines`, formulas included, at its first place."""
    found: dict[str, Span] = {}
    for line in lines:
        for match in IDENTIFIER.finditer(line.text if "$" in line.text else line.visible):
            if match[0] not in found:
                found[match[0]] = line.span(match)
    return found


def synonym_in(name: str, names: dict[str, Parameter]) -> str | None:
    """The one of `names` that is another word for `name`."""
    return next((n for group in SYNONYMS if name in group for n in group if n in names), None)
