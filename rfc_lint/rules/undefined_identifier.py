import keyword
import re
from collections import Counter
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.claims import dtypes_in
from opcheck.rfc_lint.analysis.kinds import proposes_api
from opcheck.rfc_lint.analysis.parameters import Parameters, parameters, synonym_in
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import (
    CLAUSE,
    FOREIGN,
    IDENTIFIER,
    english,
    fold,
    likeness,
    one_slip,
    paddle_names,
)
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line, Span
from opcheck.rfc_lint.rule import Problem, rule, short

_AS_PARAMETER = re.compile(r"(?i)参数|输入|入参|所指|\b(?:parameter|argument|input|attribute)s?\b")
_INTRODUCES = re.compile(
    r"(?i)新增|增加|添加|引入|定义|记为|记作|称为|得到|表示|考虑|\b(?:add|define|let|call|denote)"
)
_EXISTING = re.compile(r"(?i)已经?支持|already (?:takes|supports)")
_ENUMERATION = re.compile(r"(?<=`),(?= ?`)")
_OPENS_ITEM = re.compile(r"\s{0,12}(?:[-*+]|\d{1,2}[.)]) `")
# What a test plan that was copied from another API is apt to test.
_USUAL_PARAMETERS = re.compile("axis|axes|dim|keepdim|weight|bias|reduction|label|index")
_NAMES_CODE = re.compile(
    r"(?i)函数|方法|算子|接口|文件|目录|类|库|宏|实现|调用|复用|参考|api|\bop\b|kernel"
    r"|function|method|file"
)
# A name that follows "using", or begins with a verb, is a function of the framework's.
_USED = re.compile(r"(?i)(?:通过|使用|利用|借助|\b(?:using|uses?|via|calls?)) ?`$")
_FUNCTION = re.compile(r"(?:_|(?:in|is|has|get|set|check|to|create|convert|test)_)\w+")
_ATTRIBUTE = re.compile(
    "none|true|false|nan|inf|int|float|bool|str|list|tuple|dict|complex|tensor|shape|dtype|ndim"
    "|size|numel|grad|stop_gradient|device|place|out|output|name|self|inplace|scalar"
    "|(?:set_)?state_dict|requires_grad|is_leaf|persistable|no_grad|lod_level|strides"
)
_MOST = 100


def _is_introduced(name: str, found: Parameters) -> bool:
    """Whether it is a parameter, or a word that needs no introduction."""
    return bool(
        name in found.known
        or name in found.by_name
        or not name.islower()
        or _ATTRIBUTE.fullmatch(name)
        or keyword.iskeyword(name)
        or any(dtypes_in(name))
        # Another name for a parameter has a rule of its own.
        or synonym_in(name, found.declared)
        or name + "s" in found.declared
    )


def _quoted_names(line: Line) -> Iterator[tuple[Span, str]]:
    """Each name in backticks, with its clause, unless that introduces it or is about others."""
    spans = {span.start: span for span in line.code_spans if IDENTIFIER.fullmatch(span.text)}
    for clause in CLAUSE.finditer(_ENUMERATION.sub("、", line.visible)) if spans else ():
        if not any(sign.search(clause[0]) for sign in (FOREIGN, _INTRODUCES, _EXISTING)):
            for start in range(*clause.span()):
                if start in spans:
                    yield spans[start], clause[0][:300]


def _counts(lines: list[Line]) -> Counter[str]:
    return Counter(IDENTIFIER.findall("\n".join(line.text for line in lines)))


def _strangers(document: Document, found: Parameters) -> Iterator[tuple[Span, list[str]]]:
    """Each name from nowhere, with the parameters that it may be a slip for."""
    suspects = [
        (span, clause)
        for line in document.prose("design", "tests")
        for span, clause in _quoted_names(line)
        if not _is_introduced(span.text, found)
    ]
    if not suspects:
        return
    everywhere, proposal = _counts(document.lines), _counts(document.body("overview", "design"))
    in_design = {line.number for line in document.prose("design")}
    names = [name for name in found.declared if len(name) > 3][:_MOST]
    for span, clause in suspects[:_MOST]:
        name = span.text
        as_parameter = _AS_PARAMETER.search(clause)
        if _USUAL_PARAMETERS.fullmatch(name):
            if not proposal[name] or (
                as_parameter and proposal[name] == 1 and span.line in in_design
            ):
                yield span, []
        elif fold(name) not in paddle_names() and not subject(document).owns(name):
            near = [] if name in english() else [n for n in names if likeness(n, name) >= 0.8]
            before = document.lines[span.line - 1].text[max(0, span.start - 12) : span.start]
            is_function = _FUNCTION.fullmatch(name) or (_USED.search(before) and not as_parameter)
            # An item of a list that opens with a name defines it.
            is_defined = _OPENS_ITEM.fullmatch(document.lines[span.line - 1].text, 0, span.start)
            is_variable = not (is_function or is_defined) and (
                as_parameter or ("_" in name.strip("_") and not _NAMES_CODE.search(clause))
            )
            if near and "_" not in name and everywhere[name] <= 2:
                yield span, near
            elif (
                is_variable
                and everywhere[name] == 1
                and len(name) > 2
                and not any(one_slip(n, name) for n in near)
            ):
                yield span, []


@rule(
    "warning",
    zh="用到了一个从未介绍过的名字。\n\n它既不是参数，也没有在别处出现，多半是笔误或来自别的文档。",
)
def undefined_identifier(document: Document) -> Iterator[Problem]:
    """The design or the test plan uses a name that the document never introduces.

    A name that is treated as a parameter, and is none, is a slip or comes from another RFC.

    Bad:

        `paddle.sinc(x, name=None)`
        - 参数 `axis` 越界时报错

    Good:

        `paddle.sinc(x, name=None)`
        - 参数 `x` 为整数时报错
    """
    found = parameters(document)
    for span, near in (
        _strangers(document, found) if found.declared and proposes_api(document) else ()
    ):
        name = short(span.text)
        yield Problem(
            span,
            f"'{name}' is no parameter, and the document never introduces it. "
            + (f"Did you mean '{near[0]}'?" if near else "Define it, or remove it."),
            f"“{name}”不是参数，文档中也没有介绍过。"
            + (f"是否想写“{near[0]}”？" if near else "请给出定义，或删除。"),
        )
