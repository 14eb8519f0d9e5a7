from collections.abc import Iterator
from dataclasses import replace

from opcheck.rfc_lint.analysis.kinds import proposes_api
from opcheck.rfc_lint.analysis.misnamings import misnamings
from opcheck.rfc_lint.analysis.subject import Subject, subject
from opcheck.rfc_lint.analysis.vocabulary import (
    DOTTED,
    FOREIGN_ROOTS,
    fold,
    leaf,
    one_slip,
    paddle_names,
)
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Span, search
from opcheck.rfc_lint.rule import Problem, rule, short


def _module(path: str) -> list[str] | None:
    """The module of a full path. A method, a functional form and a class's own file go with it."""
    root, *modules, name = path.lower().split(".") if "." in path else ("", path)
    if root != "paddle" or "tensor" in modules:
        return None
    return [module for module in modules if module != "functional" and fold(module) != fold(name)]


def _other_paths(own: Subject) -> Iterator[tuple[Span, str]]:
    """Full paths that put the same API in different modules."""
    signed = [signature.where for signature in own.signatures]
    for name in (*own.title, *own.table):
        module = _module(name.text)
        # A function is often exported at the top as well as from its module, so the signature may
        # have either. The title and the table have no such excuse.
        comparisons = [(own.table, [module])] if name in own.title else []
        comparisons += [(signed, [module, []])] if module else []
        for others, agreeing in comparisons if module is not None else ():
            twins = [other.text for other in others if leaf(other.text) == leaf(name.text)]
            twins = [twin for twin in twins if _module(twin) is not None]
            if twins and all(_module(twin) not in agreeing for twin in twins):
                yield name, twins[0]
                break


def _other_spellings(document: Document, own: Subject) -> Iterator[tuple[Span, str]]:
    """Names that differ from the signature's only in their underscores."""
    signed = {
        fold(leaf(s.path)): leaf(s.path).strip("_")
        for s in own.signatures
        if leaf(s.path).islower()
    }
    paths = [
        p
        for p in search(DOTTED, document.prose("overview", "design", "tests"))
        if p.text.startswith("paddle.")
    ]
    for name in (*own.title, *own.table, *paths):
        spelt = leaf(name.text).strip("_")
        is_dense_twin = own.is_sparse and "sparse" not in name.text
        if spelt.islower() and signed.get(fold(spelt), spelt) != spelt and not is_dense_twin:
            yield name, signed[fold(spelt)]


def _two_names(where: Span, right: str) -> Problem:
    wrong, right = short(where.text if "." in right else leaf(where.text)), short(right)
    return Problem(
        where,
        f"The API is '{wrong}' here and '{right}' elsewhere. Use one name.",
        f"API 在这里叫“{wrong}”，在别处叫“{right}”。请统一。",
    )


@rule(
    "warning",
    zh="同一个 API 有不同的名字。\n\n标题、元信息表、签名和正文应使用同一个名字和路径；"
    "稀疏 API 应与对应的稠密 API 同名。",
)
def api_name_inconsistent(document: Document) -> Iterator[Problem]:
    """The API goes by different names.

    The title, the metadata table, the signature and the text should agree on its name and path. A
    sparse API is named like its dense twin.

    Bad:

        # paddle.sinc 设计文档
        | API名称 | paddle.frac |

    Good:

        # paddle.sinc 设计文档
        | API名称 | paddle.sinc |
    """
    own = subject(document)
    # Other work names no API, unless its head was copied from a design that did.
    if not (proposes_api(document) or any(s.text.startswith("paddle.") for s in own.strays)):
        return
    real = short(", ".join(own.names) or own.slug)
    for stray in own.strays:
        # A misspelling is one finding, wherever it stands.
        if meant := [name for name in own.names if one_slip(leaf(stray.text), name)]:
            yield _two_names(stray, meant[0])
            continue
        yield Problem(
            stray,
            f"This names '{short(stray.text)}', but the document is about '{real}'. Correct it.",
            f"这里写的是“{short(stray.text)}”，而文档设计的是“{real}”。请改正。",
        )
    stray_lines = {stray.line for stray in own.strays}
    # A class and its function are often misspelt alike.
    first: dict[str, Problem] = {}
    for slip in sorted(misnamings(document), key=lambda slip: slip.echo):
        if not slip.foreign and slip.where.line not in stray_lines:
            problem = first.setdefault(fold(slip.where.text), _two_names(slip.where, slip.right))
            yield replace(problem, where=slip.where, minor=slip.echo)
    for where, right in [*_other_paths(own), *_other_spellings(document, own)]:
        if where.line not in stray_lines:
            yield _two_names(where, right)
    for signature in own.signatures:
        root = signature.path.partition(".")[0]
        if root in FOREIGN_ROOTS and not any(s.path.startswith("paddle.") for s in own.signatures):
            yield Problem(
                signature.where,
                f"The proposed signature is written under '{root}'. Write it under 'paddle'.",
                f"设计的签名写在了“{root}”之下，应为“paddle”。",
            )
    for name in (*own.title, *own.table) if own.is_sparse else ():
        spelt = leaf(name.text)
        twin = paddle_names().get(fold(spelt), spelt)
        if spelt.islower() and twin.islower() and twin.strip("_") != spelt.strip("_"):
            yield Problem(
                name,
                f"The dense API is '{twin}'. Give the sparse one the same name, not '{spelt}'.",
                f"对应的稠密 API 叫“{twin}”，稀疏 API 应与它同名，而不是“{spelt}”。",
            )
