import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.chinese_spelling import chinese_misspellings
from opcheck.rfc_lint.analysis.misnamings import misnamings
from opcheck.rfc_lint.analysis.parameters import parameters
from opcheck.rfc_lint.analysis.quotations import Quotations
from opcheck.rfc_lint.analysis.spelling import Misspelling, english_misspellings
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, leaf
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule, short


def _misspellings(document: Document) -> Iterator[Misspelling]:
    # Authors' names are no words, and the file name has a rule of its own.
    rows = {
        row.line.number
        for part, row in document.rows.items()
        if part.role or re.search("(?i)作者|author", part.names[0])
    }
    prose = [
        line
        for line in document.lines
        if line.text and line.kind in ("prose", "heading", "quote") and line.number not in rows
    ]
    own_code = [line for line in document.body("design", "tests") if line.kind == "code"]
    yield from chinese_misspellings(document, [*prose, *own_code])

    misnamed = misnamings(document)
    yield from (Misspelling(m.where, m.right, certain=False) for m in misnamed if m.foreign)
    # A slip in the API's own name or in a parameter's is reported once, by the rule for those.
    taken = "\n".join(
        {
            fold(leaf(span.text))
            for span in (*(m.where for m in misnamed), *subject(document).strays)
        }
    )[:4000]
    names = parameters(document).declared
    misnamed_parameters = {where.text for where, _ in parameters(document).misnamed}
    quoted = {
        (s.line, s.start, s.text)
        for line in document.prose("design", "tests")
        for s in line.code_spans
    }
    for found in english_misspellings(document, [*prose, *own_code]):
        where = found.where
        is_parameter = where.text in misnamed_parameters or (
            found.right in names and (where.line, where.start, where.text) in quoted
        )
        if fold(where.text) not in taken and not is_parameter:
            yield found


@rule(
    "warning",
    fixable=True,
    zh="中文或英文的错别字。\n\n"
    "英文单词与本领域的词汇或本文的常用词只差一个字母，或中文术语里有一个同音的别字。"
    "`--fix` 只改仅有一种读法的，不改代码、链接、路径和引文。"
    "误报的词可以加到配置的 `words` 中。",
)
def typo(document: Document) -> Iterator[Problem]:
    """A Chinese or English word is misspelt.

    An English word is one slip away from a word of the field or of this document, or a Chinese
    term has a character that only sounds right. `--fix` mends only what has one possible reading,
    and nothing in code, links, paths or quotations. List words that are right under `words` in the
    configuration.

    Bad:

        输入是稀疏涨量，返回 Tensoor。

    Good:

        输入是稀疏张量，返回 Tensor。
    """
    quotations = Quotations(document)
    for found in _misspellings(document):
        if quotations.is_name(found.where) or quotations.is_fragment(found.where):
            continue
        wrong, right = short(found.where.text), short(found.right)
        other = short(found.other)
        en, zh = (f" or '{other}'", f"或“{other}”") if other else ("", "")
        yield Problem(
            found.where,
            f"'{wrong}' looks misspelt. Did you mean '{right}'{en}?",
            f"“{wrong}”像是写错了，是否想写“{right}”{zh}？",
            replacement=found.right if found.certain and quotations.is_prose(found.where) else None,
        )
