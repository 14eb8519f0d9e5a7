import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line, Span
from opcheck.rfc_lint.rule import Problem, rule

_QUOTED_TAG = re.compile(r" ?`<(?:input|br)\b[^<>`]{0,200}>`")
_RST = re.compile(
    r"(?P<rule>^\s{0,8}:{4,}$)|:(?:ref|math|attr|class|func|meth|doc|code|obj|mod):(?=`)"
    r"|^\s{0,8}\.\. (?:[\w-]{1,30}::|_\w{1,80}:)"
)
_TAG = re.compile(
    r"<(/?)(div|span|font|center|table|details|strong|code|pre|sub|sup)(?:\s[^<>]{0,300})?>"
)
_DIV = re.compile(r"\s*:{3,} ?[{\w]")
_PASTED = re.compile(r"</?(?:o:p|meta|html|body)\b[^<>]{0,300}>|&lt;/?(?:br|input|div|span)\b")
_SIGN = re.compile(r"::|:`|<|&lt;|\.\. ")
_ITEM = re.compile(r"\s*(?:[-*+|]|\d+\.)\s")


def _stray_backticks(document: Document) -> Iterator[Span]:
    """A code span may run over several lines, but not out of its paragraph or list item."""
    paragraphs: list[list[Line]] = [[]]
    for line in document.lines:
        if paragraphs[-1] and (line.kind != "prose" or not line.text or _ITEM.match(line.text)):
            paragraphs.append([])
        if not line.is_code and "`" in line.text:
            paragraphs[-1].append(line)
    for lines in filter(None, paragraphs):
        joined = Line(0, "\n".join(line.text.replace("\\`", "  ") for line in lines))
        edges = {edge for span in joined.code_spans for edge in (span.start, span.end)}
        for run in re.finditer("`+", joined.without_code):
            if edges.isdisjoint(run.span()):
                index = joined.text.count("\n", 0, run.start())
                offset = run.start() - joined.text.rfind("\n", 0, run.start()) - 1
                yield Span(lines[index].number, offset, run[0])
                break


def _unpaired_tags(lines: list[Line]) -> Iterator[Span]:
    opened: dict[str, list[Span]] = {}
    for line in lines:
        for tag in _TAG.finditer(line.without_code) if "<" in line.text else ():
            if not tag[1]:
                opened.setdefault(tag[2], []).append(line.span(tag))
            elif opened.get(tag[2]):
                opened[tag[2]].pop()
            else:
                yield line.span(tag)
    yield from (span for spans in opened.values() for span in spans)


@rule(
    "warning",
    fixable=True,
    zh="残留的 HTML、reStructuredText 标记或不成对的反引号。\n\n它们在页面上会原样显示。"
    "模板自带的 `<input>` 和 "
    "`<br>` 不显示，不算在内；被反引号括起来时，`--fix` 会删除它们。",
)
def markup_residue(document: Document) -> Iterator[Problem]:
    """Stray HTML, reStructuredText or backticks show as text.

    They come from pasted docstrings and from editors. The template's own `<input>` and `<br>` do
    not show, unless an editor has put backticks around them; then `--fix` removes them.

    Bad:

        | 提交作者 `<input type="checkbox">` | ... |
        用法请参见 :ref:`api_guide_Name`。

    Good:

        | 提交作者 | ... |
        用法请参见 [Name](https://www.paddlepaddle.org.cn/)。
    """
    for row in document.rows.values():
        for tag in _QUOTED_TAG.finditer(row.line.text):
            yield Problem(
                row.line.span(tag),
                "This HTML tag is in backticks, so it shows as text. Delete it.",
                "这个 HTML 标签被反引号括起，会原样显示，请删除。",
                replacement="" if document.follows_template else None,
                separate=True,
            )
    prose = [
        line
        for line in document.lines
        if line.kind in ("prose", "heading", "quote") and _SIGN.search(line.text)
    ]
    quoted = {line.number for line in document.body("survey") if line.kind == "quote"}
    # In MyST and Pandoc a row of colons closes a block that one with a name has opened.
    is_rule_stray = document.follows_template and not any(_DIV.match(line.text) for line in prose)
    for line in prose:
        for match in _RST.finditer(line.without_code) if line.number not in quoted else ():
            yield Problem(
                line.span(match),
                "This is reStructuredText, which Markdown shows as text. Rewrite or delete it.",
                "这是 reStructuredText 标记，在 Markdown 中会原样显示，请改写或删除。",
                replacement="" if match["rule"] and is_rule_stray else None,
            )
    pasted = [line.span(tag) for line in prose for tag in _PASTED.finditer(line.without_code)]
    for span in [*pasted, *_unpaired_tags(prose)]:
        yield Problem(
            span,
            "This HTML tag is stray. Delete it, or pair it.",
            "这个 HTML 标签是多余的，请删除或配对。",
        )
    for span in _stray_backticks(document):
        yield Problem(
            span,
            "A backtick here has no partner. Add or delete one.",
            "这里的反引号不成对，请补上或删除。",
        )
    if fence := document.page.unclosed_fence:
        yield Problem(
            fence.whole,
            "This code block never ends, so it swallows the rest of the page. Close it.",
            "这个代码块没有结束，后面的内容都会显示成代码，请补上结束标记。",
        )
