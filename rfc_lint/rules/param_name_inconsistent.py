import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.outline import goal
from opcheck.rfc_lint.analysis.parameters import Parameters, parameters, synonym_in
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import FOREIGN, IDENTIFIER, Neighbours, identifiers, leaf
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Span
from opcheck.rfc_lint.rule import Problem, rule, short

_RENAMING = re.compile(r"->|→|改为|改成|对应|而不是|instead of|renam|correspond")
_EXPRESSION = re.compile(r"[=+*/\[\].<>^_]")
# These are ordinary words too, or letters of a formula.
_ORDINARY = ("y", "value", "values", "other", "lr", "eps", "dim", "dims")


def _in_signatures(document: Document, found: Parameters) -> Iterator[tuple[Span, str]]:
    """Parameters that a second signature of the same function has under another name."""
    models = {leaf(s.path): s.names for s in reversed(found.signatures) if not s.is_method}
    for signature in subject(document).signatures:
        names = models.get(leaf(signature.path), [])
        if signature.is_method:
            # The method's tensor is the function's first parameter, and some authors repeat it.
            names = names[1:] if len(signature.names) == len(names) - 1 else []
        if signature.defined or "name" in signature.names:
            for parameter, right in zip(signature.parameters, names, strict=False):
                if parameter.name not in names and right not in (*signature.names, "name"):
                    yield parameter.where, right


def _is_used_as_name(text: str, word: re.Match[str]) -> bool:
    """Not so in an expression, where it is a local variable, nor in an English phrase."""
    before, after = text[max(0, word.start() - 8) : word.start()], text[word.end() : word.end() + 8]
    return not (
        _EXPRESSION.search(before.rstrip()[-1:] + after.lstrip()[:1])
        or (before.endswith("(") and after.startswith(")"))
        or re.match(" [Tt]ensor", after)
        or (re.search("[a-z] $", before) and re.match(" [a-z]", after))
    )


def _in_sentences(document: Document, found: Parameters) -> Iterator[tuple[Span, str]]:
    neighbours = Neighbours(name for name in found.declared if len(name) > 3)
    tests = document.prose("tests")
    proposal = set(identifiers(document.body("overview", "design")))
    design = [line for line in found.sentences if line.kind == "prose"]
    for line in [*goal(document), *design, *tests]:
        text, quoted = line.visible, {span.text.strip() for span in line.code_spans}
        if (text.isascii() and not quoted) or FOREIGN.search(text) or _RENAMING.search(text):
            continue
        is_chinese = not text.isascii()
        stems = {name.partition("_")[0] for name in IDENTIFIER.findall(text) if "_" in name}
        for word in IDENTIFIER.finditer(text):
            name = word[0]
            if name.lower() in found.known or name in found.known:
                continue
            right = None
            # Beside `input_height`, the word input is short for that variable.
            if name in quoted or (is_chinese and name not in _ORDINARY and name not in stems):
                right = synonym_in(name, found.declared)
            is_plural = name in quoted and name not in proposal and name + "s" in found.declared
            if not right and (is_plural or "_" in name.strip("_")):
                right = next((n for n in neighbours.of(name) if not _is_numbered(name, n)), None)
            if right and _is_used_as_name(text, word):
                yield line.span(word), right


def _is_numbered(name: str, other: str) -> bool:
    """Whether the two differ in a final letter or digit, as `T_0` and `T_i` do."""
    return name[:-1] == other[:-1] or name[-1].isdigit()


@rule(
    "warning", zh="同一个参数有不同的名字。\n\n功能目标、签名、参数说明和测试方案应使用同一个名字。"
)
def param_name_inconsistent(document: Document) -> Iterator[Problem]:
    """A parameter goes by different names.

    The goal, the signature, the parameter list and the test plan should all use one name. The other
    is often PyTorch's.

    Bad:

        `paddle.roll(x, axis=None)`
        - dim (int)：滚动的轴。

    Good:

        `paddle.roll(x, axis=None)`
        - axis (int)：滚动的轴。
    """
    found = parameters(document)
    if not found.declared:
        return
    places = [*found.misnamed, *_in_signatures(document, found)]
    listed = {where.text for where, _ in places}
    places += [place for place in _in_sentences(document, found) if place[0].text not in listed]
    for where, right in places:
        name = short(where.text)
        yield Problem(
            where,
            f"This says '{name}' where the signature has '{short(right)}'. Use one name.",
            f"这里写的是“{name}”，签名中却是“{short(right)}”。请统一。",
        )
