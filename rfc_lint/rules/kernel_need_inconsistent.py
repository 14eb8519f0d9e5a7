from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kernel_need import kernel_need
from opcheck.rfc_lint.analysis.kinds import proposes_paddle_api
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, identifiers
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Span
from opcheck.rfc_lint.rule import Problem, rule


def _heading_line(document: Document, place: Span) -> int:
    above = (heading.line for heading in document.page.headings if heading.line < place.line)
    return max(above, default=place.line)


def _is_about_all(document: Document, place: Span) -> bool:
    """Whether neither its line nor its heading singles out some of the design's APIs."""
    own = subject(document).folded
    lines = [document.lines[number - 1] for number in (_heading_line(document, place), place.line)]
    named = own.intersection(map(fold, identifiers(lines)))
    return not named or named == own


@rule(
    "warning",
    zh="一处说需要新的 kernel，另一处说不需要。\n\n"
    "是写 C++ 算子，还是用已有 API 组合，决定了评审和测试的范围。"
    "设计了多个 API 时，可以写明哪些需要、哪些不需要。",
)
def kernel_need_inconsistent(document: Document) -> Iterator[Problem]:
    """One section needs a new kernel, and another says that none is needed.

    Whether the API is a C++ operator or is made of existing APIs decides what must be reviewed and
    tested. A design of several APIs may say that some need one and others do not.

    Bad:

        # 二、飞桨现状
        没有对应的算子，需要新增 kernel。
        ## 底层OP设计
        由已有 API 组合实现，无需新的 OP。

    Good:

        # 二、飞桨现状
        没有对应的算子，但可以用 `paddle.sin` 组合。
        ## 底层OP设计
        由已有 API 组合实现，无需新的 OP。
    """
    need = kernel_need(document)
    if not (need.needed and need.denied and proposes_paddle_api(document)):
        return
    needed, denied = need.needed[0], need.denied[0]
    # Under one heading, the author had both in view, and means different parts of the work.
    is_apart = _heading_line(document, needed) != _heading_line(document, denied)
    if is_apart and all(_is_about_all(document, place) for place in (needed, denied)):
        yield Problem(
            needed,
            f"This needs a new kernel, but line {denied.line} says that there is none. "
            "Decide, and make the two agree.",
            f"这里说需要新的 kernel，第 {denied.line} 行却说不需要。请确定方案，并改成一致。",
        )
