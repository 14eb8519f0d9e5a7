import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import proposes_api
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import IDENTIFIER, fold, identifiers, leaf, paddle_names
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line, Span
from opcheck.rfc_lint.rule import Problem, rule, short

_NAME = r"([A-Za-z][A-Za-z0-9_]{1,60})"
_PATH = rf"[ `]{{0,3}}(?:[A-Za-z]{{1,20}}\.){{0,5}}{_NAME}[ `]{{0,3}}"
# Phrases in which a document speaks of the API that it proposes.
_GOAL = re.compile(
    rf"(?:新增|增加|添加|扩充|将支持|将提供)了?(?:一个)?(?: ?API)?{_PATH}"
    r"(?:的?(?:计算逻辑|API|算子|接口|功能|操作)|[。,]|$)"
    rf"|(?:调用路径为:?|API ?设计为|API ?命名为){_PATH}"
    rf"|(?<![A-Za-z0-9_]){_NAME}[ `]{{0,3}}[是为](?:一个)?独立(?:新增)?的? ?API"
    rf"|\b(?:[Aa]dds?|[Pp]roposes?)(?: the| a new)?(?: API)? `?paddle\.{_PATH}"
)
_TESTED = re.compile(
    rf"paddle\.{_PATH},?[和与][ `]{{0,2}}(?:np|numpy|scipy|torch)\."
    r"|(?<![A-Za-z])test_(?:sparse_)?([a-z0-9_]{2,60}?)(?:_op|_api)?\.py"
    r"|(?<![A-Za-z])Test([A-Z][A-Za-z0-9]{2,60}?)(?:Op|API)?(?![A-Za-z0-9])"
)
# "Of which X is in C++", where the code above has no X.
_SURVEYED = re.compile(rf"其中的? ?`(?:[A-Za-z]{{1,20}}\.){{1,5}}{_NAME}`")
_CITES = re.compile(
    r"(?i)参考|参照|类似|仿照|借鉴|已经|已有|现有|相比|区别|一致|基于|similar|like|unlike"
    r"|existing|based on"
)


def _of_stray_names(document: Document, lines: list[Line]) -> Iterator[Span]:
    """Mentions of an API that the title or the table names by mistake."""
    own = subject(document)
    strays = {leaf(stray.text) for stray in own.strays if fold(leaf(stray.text)) in paddle_names()}
    for line in lines if strays else ():
        for clause in re.finditer(r"[^。;]+", line.visible):
            for match in IDENTIFIER.finditer(line.visible, *clause.span()):
                name = match[0].removeprefix("Test")
                before = line.visible[max(clause.start(), match.start() - 12) : match.start()]
                if name in strays and not _CITES.search(before):
                    yield Span(line.number, match.end() - len(name), name)
                    break


def _of_strangers(document: Document) -> Iterator[Span]:
    """Other APIs in the place of this one, which the document has no other use for."""
    own = subject(document)
    phrases = (
        (_GOAL, ("overview", "design", "impact")),
        (_TESTED, ("design", "tests")),
        (_SURVEYED, ("survey",)),
    )
    places = [
        line.span(match, match.lastindex or 0)
        for pattern, roles in phrases
        for line in document.prose(*roles)
        for match in pattern.finditer(line.visible)
        if not _CITES.search(line.visible, max(0, match.start() - 12), match.start())
    ]
    places = [
        p
        for p in places
        if fold(p.text) in paddle_names() and p.text != "Tensor" and not own.owns(p.text)
    ]
    if places and own.names:
        suspect = {place.line for place in places}
        used = set(
            map(fold, identifiers(line for line in document.lines if line.number not in suspect))
        )
        yield from (place for place in places if fold(place.text) not in used)


@rule(
    "warning",
    zh="残留着关于另一个 API 的文字。\n\n"
    "以别的设计文档为底稿时，常会漏改功能目标、意义或测试中的名字。",
)
def copy_paste_leftover(document: Document) -> Iterator[Problem]:
    """Text about another API remains.

    An RFC that began as a copy of another often keeps the old name in its goal or its tests.

    Bad:

        # paddle.sparse.abs 设计文档
        需要新增 reshape 的计算逻辑。

    Good:

        # paddle.sparse.abs 设计文档
        需要新增 abs 的计算逻辑。
    """
    if not proposes_api(document):
        return
    real = short(", ".join(subject(document).names) or subject(document).slug)
    lines = document.prose("overview", "design", "tests", "schedule", "impact")
    places = {
        place.line: place for place in (*_of_stray_names(document, lines), *_of_strangers(document))
    }
    for place in places.values():
        yield Problem(
            place,
            f"This speaks of '{place.text}' in a document about '{real}'. Rewrite it for this API.",
            f"这里说的是“{place.text}”，而文档设计的是“{real}”。请按本 API 改写。",
        )
