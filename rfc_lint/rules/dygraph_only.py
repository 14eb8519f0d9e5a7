import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import computes
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import CLAUSE, DENIAL, FOREIGN
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

_SIGN = re.compile(r"(?i)态图|graph|eager|static")
_DECORATOR = re.compile(r"(?<![A-Za-z_])dygraph_only\b(?!_)")
_STATEMENT = re.compile(
    r"(?i)(?:不|无法|不能|未)(?:支持|考虑|实现|适配)\s?静态图|静态图(?:模式)?下?(?:暂时?|目前)?(?:不|无法)(?:支持|可用|考虑)"
    r"|(?<!不)[仅只](?:能|会|需要?)?(?:支持|考虑|实现|适用于|用于|限于?)\s?动态图(?![和与及、]|下?的)"
    r"|(?:dynamic[ -]graph|dygraph|eager)(?: mode)?s?[ -]only"
    r"|only (?:\w+ ){0,3}(?:dynamic graph|dygraph|eager mode)"
    r"|static (?:graph|mode)s?(?: mode)? (?:is|are|will) not"
    r"|(?:not support|no support for) (?:the )?static"
)
_IN_PLACE = re.compile(r"(?i)in-?place|原[位地]|[a-z0-9]_(?![A-Za-z0-9_])")


@rule(
    "warning",
    zh="API 只支持动态图。\n\n新增的 API 应同时支持动态图和静态图。"
    "原位（inplace）API 和不做计算的 API 除外。",
)
def dygraph_only(document: Document) -> Iterator[Problem]:
    """The API does not support static graphs.

    A new API must work in both graph modes. In-place APIs, and those that compute nothing, are the
    exceptions.

    Bad:

        @dygraph_only
        def sinc(x, name=None): ...

    Good:

        def sinc(x, name=None): ...  # 支持动态图和静态图
    """
    if subject(document).is_in_place or not computes(document):
        return
    places = []
    for line in document.body("overview", "design", "tests", "impact"):
        if line.is_code:
            decorated = "".join(
                later.text for later in document.lines[line.number : line.number + 1]
            )
            match = _DECORATOR.search(line.text) if line.text.lstrip().startswith("@") else None
            places += [line.span(match)] if match and not re.search(r"_\(", decorated) else []
        elif _SIGN.search(line.text) and not (
            _IN_PLACE.search(line.visible) or FOREIGN.search(line.visible)
        ):
            for clause in CLAUSE.finditer(line.visible):
                match = _STATEMENT.search(line.visible, *clause.span())
                if not match and not DENIAL.search(clause[0]):
                    match = _DECORATOR.search(line.visible, *clause.span())
                places += [line.span(match)] if match else []
    for place in places:
        yield Problem(
            place,
            "A new API must work in static graphs too. Drop this limit, and design that path.",
            "新增 API 也要支持静态图。请去掉这个限制，并补上静态图的设计。",
        )
