import re
from collections.abc import Iterator

from opcheck.rfc_lint.document import Document
from opcheck.rfc_lint.misnamings import misnamings
from opcheck.rfc_lint.parameters import parameters
from opcheck.rfc_lint.rule import Problem, rule, short
from opcheck.rfc_lint.spelling import Misspelling, chinese_misspellings, english_misspellings
from opcheck.rfc_lint.subject import subject
from opcheck.rfc_lint.vocabulary import fold, leaf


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
    quoted = {
        (s.line, s.start, s.text)
        for line in document.prose("design", "tests")
        for s in line.code_spans
    }
    for found in english_misspellings(document, [*prose, *own_code]):
        where = found.where
        if fold(where.text) not in taken and not (
            found.right in names and (where.line, where.start, where.text) in quoted
        ):
            yield found


@rule(
    "warning",
    fixable=True,
    zh="中文或英文的错别字。\n\n"
    "英文单词与本领域的词汇或本文的常用词只差一个字母，或中文术语里有一个同音的别字。"
    "`--fix` 只改没有疑问的那些。误报的词可以加到配置的 `words` 中。",
)
def typo(document: Document) -> Iterator[Problem]:
    """A Chinese or English word is misspelt.

    An English word is one slip away from a word of the field or of this document, or a Chinese
    term has a character that only sounds right. `--fix` mends those that leave no doubt. List
    words that are right under `words` in the configuration.

    Bad:

        输入是稀疏涨量，返回 Tensoor。

    Good:

        输入是稀疏张量，返回 Tensor。
    """
    for found in _misspellings(document):
        wrong, right = short(found.where.text), short(found.right)
        in_code = document.lines[found.where.line - 1].is_code
        yield Problem(
            found.where,
            f"'{wrong}' looks misspelt. Did you mean '{right}'?",
            f"“{wrong}”像是写错了，是否想写“{right}”？",
            replacement=found.right if found.certain and not in_code else None,
        )
