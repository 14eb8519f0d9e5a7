import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line
from opcheck.rfc_lint.rule import Problem, rule

_ANNOUNCED = re.compile(
    r"(?i)(?:(?:文档|代码|源码|官方|参考)(?:链接|地址)|链接(?:为|如下)|\blink(?: is)?:)"
    r"[ :为是如下。]{0,4}$"
)
_NO_TARGET = re.compile(r"(?<!!)\[[^\[\]]{1,100}\]\(\s?#?\s?\)")
# Quoted source, unlike an example of use, defines something.
_DEFINITION = re.compile(r"\b(?:def|class|return) ")
_SOURCE_FILE = re.compile(r"[/\\][\w-]{1,60}\.(?:py|cc|cpp|cu|c|h|pyx)\b")


def _leads_on(document: Document, line: Line) -> bool:
    """Whether the link that `line` announces stands just below it."""
    below = [later for later in document.lines[line.number : line.number + 4] if later.text]
    return bool(below and (below[0].links or "://" in below[0].text))


@rule("warning", zh="引用的 API 或源码没有链接。\n\n评审者要核对调研的内容，需要文档或源码的出处。")
def link_missing(document: Document) -> Iterator[Problem]:
    """A cited API or piece of source has no link.

    Reviewers check the survey against its sources. This finds a survey that quotes source and gives
    no source at all, a link that is announced and not given, and a link with no address.

    Bad:

        PyTorch 中有 `torch.sinc`，文档链接：

    Good:

        PyTorch 中有 [torch.sinc](https://pytorch.org/docs/stable/generated/torch.sinc.html)。
    """
    for line in document.lines:
        if line.kind == "prose" and line.text:
            tail = max(0, len(line.text) - 20)
            announced = None if line.links else _ANNOUNCED.search(line.text, tail)
            match = _NO_TARGET.search(line.without_code) or announced
            if match and not (match is announced and _leads_on(document, line)):
                yield Problem(
                    line.span(match),
                    "A link is announced here, but has no address. Add it.",
                    "这里提到了链接，却没有给出地址，请补上。",
                )
    survey = document.section("survey")
    if survey and any(_DEFINITION.search(block.text) for block in survey.blocks):
        sources = document.body("survey", "comparison", "references")
        if not any("://" in line.text and not line.is_code for line in sources) and not any(
            _SOURCE_FILE.search(line.text) for line in survey.prose
        ):
            yield Problem(
                document.at(survey.heading),
                "The survey quotes source with no link. Link to the docs and the source of each.",
                "调研引用了源码，却没有任何链接。请给出各自的文档和源码链接。",
            )
