"""Whether a design needs a new kernel: where it says so, and where it says the opposite."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from opcheck.rfc_lint.analysis.kernels import LIBRARY_CALL, OPERATOR, operator_design, shows_kernel
from opcheck.rfc_lint.analysis.kinds import computes, proposes_paddle_api
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import CLAUSE, DENIAL, FOREIGN, fold
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Line, Span

_NEW = re.compile(
    r"(?i)(?:新增|添加|增加|编写|开发|实现|设计|注册|完成|搭建|写"
    r"|\b(?:add|new|write|implement|register)\w*)[^,。]{0,40}?"
    r"(?:kernel(?![_ ]?size)|核函数|大算子|(?:c\+\+|cuda|cpu|gpu|底层) ?(?:算子|op(?:erator)?s?\b))"
    rf"|(?:单独|自行|重新)(?:设计|实现|开发).{{0,8}}{OPERATOR}|phi/kernels|phi ?(?:计算|算子)库"
    r"|新增[^,。]{0,8}算子[^,。]{0,16}c\+\+|涉及底层 ?(?:op(?![a-z])|算子)"
    r"|下沉[到至] ?(?:c\+\+|cpp|cuda|底层)"
)
_REUSE = re.compile(r"(?i)已有|现有|复用|组合|调用|已经|已完成|existing|already|reuse|compos")
_INTENT = re.compile(r"(?i)[需须将拟要]|计划|\b(?:needs?|requires?|must|will)\b")
# A choice that is weighed, or put off, is not yet the design's.
_OPTION = re.compile(
    r"(?i)如果|若|假如|否则|或者|后续|未来|以后|也可|方案 ?[一二三四\dA-D]"
    r"|\b(?:if|later|could|option)\b"
)
# To rule out one device's kernel, or the backward one, is not to rule out all.
_NONE_NEEDED = re.compile(
    r"(?i)(?:不涉及|无需|不需要?|不再|不用|不必|不单独|不考虑|不新增|无须|\bno\b|\bnot\b|without)"
    rf"(?:(?![cgxn]pu|反向|梯度|backward|grad|其[他它]|other|修改|改动|影响|chang|affect)[^,。]){{0,16}}"
    rf"{OPERATOR}"
)
_NOTHING = re.compile(r"(?i)\W*(?:不涉及|不需要|无需?|none|n/a|not needed)\W*")
_COMPOSED = re.compile(r"(?i)组合|纯 ?python|\bcomposed\b|pure python")
_IN_CPP = re.compile(
    r"(?i)(?:c\+\+|cuda) ?[层端侧]?(?:来|中|进行)?(?:实现|开发)"
    r"|(?:implemented|written) in (?:c\+\+|cuda)"
)
_MODELLED = re.compile(
    rf"(?i)(?:仿照|参[考照]|模仿)[^,。]{{0,40}}{OPERATOR}[^,。]{{0,6}}(?:实现|设计)"
)
_CALLED = re.compile(r"_C_ops\.(?:sparse_)?(\w+)", re.ASCII)
_EXISTS = re.compile(
    rf"(?i)(?:已有|现有|已经|复用|直接调用|existing|reuse)[^,。]{{0,30}}{OPERATOR}"
)


@dataclass(frozen=True)
class KernelNeed:
    """The author's statements that a new kernel is `needed`, and those in which it is `denied`."""

    needed: list[Span]
    denied: list[Span]


def _own_clauses(lines: list[Line]) -> Iterator[Span]:
    """The clauses in which the author affirms something of this design."""
    for line in lines:
        if line.kind != "heading":
            # What follows an "if" may hang on it, but a sentence that has ended does not.
            option = _OPTION.search(line.visible)
            end = line.visible.rfind("。", 0, option.start()) + 1 if option else len(line.visible)
            for clause in CLAUSE.finditer(line.visible, 0, end):
                if not any(sign.search(clause[0]) for sign in (DENIAL, _REUSE, FOREIGN)):
                    yield line.span(clause)


def _announcements(document: Document) -> Iterator[Span]:
    # These sections describe what exists too, here and in other frameworks.
    background = [
        line for line in document.prose("status", "comparison") if not FOREIGN.search(line.text)
    ]
    intended = [clause for clause in _own_clauses(background) if _INTENT.search(clause.text)]
    for clause in [*intended, *_own_clauses(document.prose("overview", "design", "schedule"))]:
        if match := _NEW.search(clause.text):
            yield Span(clause.line, clause.start + match.start(), match[0])


def _denials(document: Document) -> Iterator[Span]:
    for line in document.prose("design"):
        for clause in CLAUSE.finditer(line.visible):
            match = _NONE_NEEDED.search(line.visible, *clause.span())
            if match and not FOREIGN.search(clause[0]):
                yield line.span(match)
    # As the whole of the operator's design, "composed in Python" says the same.
    match operator_design(document):
        case [only] if _NOTHING.fullmatch(only.text) or (
            _COMPOSED.search(only.text) and not _NEW.search(only.text)
        ):
            yield only.whole


@once
def kernel_need(document: Document) -> KernelNeed:
    return KernelNeed(list(_announcements(document)), list(_denials(document)))


def _implies_kernel(document: Document) -> bool:
    """Whether it computes in C++, or calls an operator of its own name, and never says "new"."""
    own, design = subject(document), document.prose("design")
    if not computes(document) or own.extends or any(_COMPOSED.search(x.text) for x in design):
        return False
    if any(_MODELLED.search(line.visible) for line in operator_design(document)):
        return True
    library_calls = (
        line for line in operator_design(document) if LIBRARY_CALL.search(line.visible)
    )
    if any(not (DENIAL.search(x.visible) or _EXISTS.search(x.visible)) for x in library_calls):
        return True
    if any(_EXISTS.search(line.visible) for line in document.prose("status", "design")):
        return False
    called = {fold(name) for line in document.body("design") for name in _CALLED.findall(line.text)}
    return bool(called & own.folded) or any(_IN_CPP.search(c.text) for c in _own_clauses(design))


@once
def has_new_kernel(document: Document) -> bool:
    """A design that says it needs none may still quote the kernel that it reuses."""
    if not proposes_paddle_api(document):
        return False
    need = kernel_need(document)
    if need.denied:
        return bool(need.needed) and shows_kernel(document)
    return bool(need.needed) or shows_kernel(document) or _implies_kernel(document)
