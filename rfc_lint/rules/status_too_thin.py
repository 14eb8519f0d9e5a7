import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import proposes_paddle_api
from opcheck.rfc_lint.analysis.outline import is_empty
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import (
    CHINESE,
    DOTTED,
    IDENTIFIER,
    english,
    fold,
    leaf,
    length_in_words,
    paddle_names,
)
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

# What exists today, or the plain answer that nothing can stand in.
_SUBSTANCE = re.compile(
    r"(?i)(?:无法?|不能|不可|没有)[^,。]{0,16}(?:组合|替代|代替|绕过)|[仅只]支持|稠密|dense"
    r"|(?:无|没有)(?:类似|相似|相近)|no similar|nothing similar"
    r"|已经?(?:支持|实现|提供)|no workaround|cannot be (?:composed|combined)|only supports|already"
)
_GENERAL = re.compile("paddle|paddlepaddle|apis?|tensor|op|kernel|cpu|gpu|cuda|inplace|python|.")
_LONG = 80


@rule(
    "warning",
    zh="“飞桨现状”只说缺少该功能。\n\n"
    "评审者想知道已有哪些相关 API，能否用它们组合实现，以及为何不够。扩展已有 API 的设计不在此列。",
)
def status_too_thin(document: Document) -> Iterator[Problem]:
    """The current-state section names no related API and no workaround.

    That the feature is missing goes without saying. Reviewers ask what comes closest today. A
    design that extends an API is not asked, since that API is the closest.

    Bad:

        目前飞桨缺少相关功能实现。

    Good:

        目前可以用 `paddle.sin(x) / x` 组合实现，但 x 为 0 时得到 NaN。
    """
    status = document.section("status")
    if status is None or is_empty(status) or status.blocks:
        return
    lines = [line for line in status.lines if line.text and not document.is_hint(line)]
    text = " ".join(line.visible for line in lines)
    own = subject(document)
    if own.extends or not proposes_paddle_api(document):
        return
    head = set(map(fold, IDENTIFIER.findall(own.head)))
    quoted = {span.text for line in lines for span in line.code_spans}
    is_chinese = bool(CHINESE.search(text))

    def is_other_api(name: str) -> bool:
        word = fold(leaf(name))
        if own.is_sparse and name.startswith("paddle.") and "sparse" not in name:
            return True  # Its dense twin.
        if word in own.folded or _GENERAL.fullmatch(word) or word in head:
            return False
        if is_chinese and (word in paddle_names() or word not in english()):
            return True
        return "." in name or "_" in name or name in quoted

    if (
        lines
        and length_in_words(text) < _LONG
        and not _SUBSTANCE.search(text)
        and not any(map(is_other_api, DOTTED.findall(text)))
        and not any(line.links for line in lines)
    ):
        yield Problem(
            document.at(status.heading),
            "This names no existing API. Name the closest ones, and say whether they can be "
            "combined to do the job.",
            "这里没有提到任何现有的 API。请列出最接近的几个，并说明能否用它们组合实现。",
        )
