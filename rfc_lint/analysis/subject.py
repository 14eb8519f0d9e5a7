"""Which API a document is about. Title, table, file name and signatures may each say otherwise."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from opcheck.rfc_lint.analysis.outline import goal
from opcheck.rfc_lint.analysis.signatures import Signature, signatures
from opcheck.rfc_lint.analysis.vocabulary import (
    DOTTED,
    FOREIGN_ROOTS,
    english,
    fold,
    identifiers,
    leaf,
    likeness,
    one_slip,
    paddle_names,
    word_list,
)
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Span

_SPACED_PATH = re.compile(r"(?<![A-Za-z0-9_])[A-Za-z_]\w*(?:\. ?[A-Za-z_]\w*)*", re.ASCII)
_NO_API = frozenset(
    """a add an and api apis br cn coo csr design doc docs document for functional in incubate
    inplace md new nn no of op paddle paddlepaddle proposal rfc sparse support tensor the to todo
    with hackathon cpu gpu""".split()  # noqa: SIM905
)
_TRAINING = re.compile(r"(?i)\bnn\b|optim|loss|layer|\bamp\b|\bio\b|distribut|优化器|损失")
_EXTENDS = re.compile(r"(?i)增强|升级|支持|扩展|优化(?!器)|enhance|extend|upgrade|support")
# "Give X a further option", and "enhance X", in which X must be the document's own API.
_GAINS = re.compile(
    r"(?i)(?:[为给对]|在(?=[^,。]{1,80}(?:接口|API|函数|算子)))(?P<to>[^,。]{1,80}?)(?:中,)?"
    r"(?:添加|增加|新增)[^,。]{1,30}(?:支持|参数|选项)"
    r"|(?:增强|升级|\b(?:extends?|enhances?))(?P<what>[ `]{0,2}[\w.]{1,80})"
    r"|\badds? [^,.]{1,40}(?:option|parameter|argument|support)s? to"
    r"(?P<gains>[ `]{1,2}[\w.]{1,80})",
    re.ASCII,
)
_CITES = re.compile(r"(?i)参[考照]|类似|已有|现有|similar|like|existing")
_MOST_NAMES = 40


def related(a: str, b: str) -> bool:
    """Whether one name is, or holds, the other: `i0` and `bessel_i0`, `normal` and `LogNormal`."""
    a, b = sorted((a, b), key=lambda name: len(fold(name)))
    if len(fold(a)) >= 4:
        return fold(a) in fold(b)
    return fold(b).startswith(fold(a)) or fold(b).endswith(fold(a)) or a in b.split("_")


@dataclass(frozen=True)
class Subject:
    """`names` are the APIs that the document proposes; `strays` are other names in its head."""

    title: list[Span]
    table: list[Span]
    names: list[str]
    strays: list[Span]
    slug: str
    signatures: list[Signature]
    head: str
    # Whether it adds to an existing API, whose old parameters and kernels need no account.
    extends: bool

    @cached_property
    def folded(self) -> frozenset[str]:
        return frozenset(map(fold, self.names))

    def owns(self, name: str) -> bool:
        """Whether `name` is one of the document's APIs, or akin to one."""
        return any(related(leaf(name), own) for own in self.names)

    @property
    def is_sparse(self) -> bool:
        return bool(re.search(r"(?i)sparse(?:[._ ]|$)|稀疏", self.head))

    @property
    def is_layer(self) -> bool:
        """Whether it is a class or belongs to training, where NumPy has nothing to compare."""
        paths = " ".join([self.head, *(signature.path for signature in self.signatures)])
        return any(name[0].isupper() for name in self.names) or bool(_TRAINING.search(paths))

    @property
    def is_in_place(self) -> bool:
        return bool(self.names) and all(name.endswith("_") for name in self.names)


def _names_in(span: Span | None) -> list[Span]:
    if span is None:
        return []
    found = [
        Span(span.line, span.start + match.start(), match[0].replace(" ", ""))
        for match in _SPACED_PATH.finditer(span.text[:400])
    ]
    found = [Span(n.line, n.start, re.sub(r"(?i)^paddle_", "paddle.", n.text)) for n in found]
    names = [
        n
        for n in found
        if len(leaf(n.text)) > 1 and ("." in n.text or n.text.lower() not in _NO_API)
    ]
    # Beside a full path, a bare word is likelier to be part of the sentence than an API.
    paths = [name for name in names if "." in name.text]
    return [n for n in names if not paths or "." in n.text or n.text.lower() not in english()][
        :_MOST_NAMES
    ]


def _slug(file_name: str) -> str:
    stem = re.sub(r"(?i)\.(md|markdown)$", "", file_name)
    match = re.search(r"(?i)design[_ -](?:for[_ -])?(.+)", stem)
    return match[1] if match else ""


def _proposed_names(
    head: list[str], slug: str, declared: set[str], uses: Counter[str]
) -> list[str]:
    """The names that the rest of the document bears out best."""
    signed = set(map(fold, declared))
    slug_words = re.split(r"[^a-z0-9]+", slug.lower())
    in_slug = {
        n for n in (*head, *declared) if fold(n) in (fold(slug) if len(n) > 3 else slug_words)
    }
    names = [name for name in head if fold(name) in signed or name in in_slug]
    # A signature that the file name confirms is the subject, whatever the head says.
    names = names or sorted(declared & in_slug)
    if not names:
        names, plain_slug = (
            [name for name in head if uses[fold(name)]],
            slug.removeprefix("sparse_"),
        )
        if uses[fold(plain_slug)] > max((uses[fold(name)] for name in names), default=0):
            names = [plain_slug]
        # The file name of a design of several APIs lists them.
        listed = [word for word in slug_words if word and word not in _NO_API]
        if not names and all(uses[w] and w not in word_list("english_common") for w in listed):
            names = listed

    def weight(name: str) -> tuple[bool, bool]:
        return fold(name) in signed, uses[fold(name)] > 0

    # A misspelling may have got into the file name too.
    return [
        name
        for name in names[:_MOST_NAMES]
        if not any(
            one_slip(fold(name), fold(other))
            and weight(other) > weight(name)
            and not weight(name)[1]
            for other in head
        )
    ]


def _is_stray(name: Span, fellows: list[Span], names: list[str], uses: Counter[str]) -> bool:
    """Whether `name`, which stands beside `fellows` in the title or the table, is another API's."""
    short = leaf(name.text)
    if short in names or any(
        related(short, own) and not one_slip(fold(short), fold(own)) for own in names
    ):
        return False
    paths = {other.text for other in fellows if "." in other.text and uses[fold(leaf(other.text))]}
    if len(paths) > 1 or any(leaf(other.text) in names for other in fellows):
        # One of several APIs need not have a signature, and a bare word may be no API at all.
        is_sibling = any(set(short.split("_")) & set(own.split("_")) - {""} for own in names)
        return "." in name.text and not uses[fold(short)] and not is_sibling
    is_word = "." not in name.text and short.lower() in word_list("english_common")
    return fold(short) in paddle_names() or not is_word


def _in_goal(document: Document) -> list[str]:
    """APIs that the overview names and the design declares, which a title may have no room for."""
    named = set(identifiers(x for x in document.prose("overview") if not _CITES.search(x.text)))
    return [
        leaf(signature.path)
        for signature in signatures(document)
        if signature.path.startswith("paddle.")
        and "name" in signature.names
        and leaf(signature.path) in named
        and not _CITES.search(document.lines[signature.where.line - 1].text[:400])
    ]


def _designed(document: Document, head: list[Span]) -> list[str]:
    """The head's APIs whose full paths the design discusses, as it does those that it extends."""
    lines = [line for line in document.prose("design") if not _CITES.search(line.text)]
    paths = {path for line in lines for path in DOTTED.findall(line.visible)}
    return [leaf(name.text) for name in head if "." in name.text and name.text in paths]


def _goal_extends(document: Document, names: list[str]) -> bool:
    """Whether the goal speaks of one of `names` as of something that is there already."""
    return any(
        leaf(path) in names
        for line in goal(document)
        for match in _GAINS.finditer(line.visible)
        for path in DOTTED.findall(match[match.lastindex or 0])
    )


@once
def subject(document: Document) -> Subject:
    row, file_row = document.row("api"), document.row("filename")
    title = _names_in(document.title.whole if document.title else None)
    table = _names_in(row.value if row and not document.is_hint(row.line) else None)
    head = [*title, *table]
    slug = _slug(document.file_name) or _slug(file_row.value.text[:400] if file_row else "")
    declared = {leaf(s.path) for s in signatures(document) if s.defined or "." in s.path}
    uses = Counter(map(fold, identifiers(document.body("overview", "design", "tests"))))
    names = _proposed_names([leaf(name.text) for name in head], slug, declared, uses)
    # Beside the public signature of another API, such a path is a leftover after all.
    if not any(
        s.path.startswith("paddle.") and leaf(s.path) in names for s in signatures(document)
    ):
        names += _designed(document, head)
    # With no name borne out, only a full path that nothing else mentions is known to be wrong.
    strays = [
        name
        for fellows in (title, table)
        for name in fellows
        if _is_stray(name, fellows, names, uses)
        and (names or (slug and uses and "." in name.text and not related(leaf(name.text), slug)))
    ]
    kept = [name.text for name in head if name not in strays]
    names += [leaf(name) for name in kept if uses[fold(leaf(name))]]
    names = list(dict.fromkeys([*names, *_in_goal(document)]))[:_MOST_NAMES]
    own = [s for s in signatures(document) if _proposes(s, names)]
    wording = document.title.text[:200] if document.title and not strays else ""
    heading = " ".join([*kept, slug, wording])
    extends = bool(_EXTENDS.search(heading)) or _goal_extends(document, names)
    return Subject(title, table, names, strays, slug, own, heading, extends)


def _proposes(signature: Signature, names: list[str]) -> bool:
    root, short = signature.path.partition(".")[0].lower(), fold(leaf(signature.path))
    if root in FOREIGN_ROOTS and "name" not in signature.names:
        return False  # Another framework's signature, quoted for comparison.
    if root in ("self", "_c_ops", "_legacy_c_ops"):
        return False
    if not (signature.defined or "." in signature.path or len(signature.parameters) > 1):
        return False  # A formula, such as `i0e(y)`.
    # A public path may be misspelt, or be the functional form of a class under a fuller name.
    is_public = "." in signature.path and len(short) > 4
    return any(
        short == name
        or (is_public and one_slip(short, name))
        or (is_public and "name" in signature.names and likeness(short, name) > 0.85)
        for name in map(fold, names)
    )
