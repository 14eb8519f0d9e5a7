import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, identifiers, leaf
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Link
from opcheck.rfc_lint.rule import Problem, rule, short

# The addresses of pages that document one API.
_API_PAGE = re.compile(
    r"#(?:torch|numpy|scipy)\.([\w.]+)$|/generated/([\w.]+)\.html|/api_docs/python/[\w/]*/(\w+)"
    r"|/api/paddle/(?:[\w/]*/)?(\w+)_(?:cn|en)\.html"
)
_API_LABEL = re.compile(
    r"[`*]{0,2}(?:paddle|torch|tfp?|numpy|np|scipy)\.([\w.]+)[`*]{0,2}", re.ASCII
)
_GENERAL = ("tensor", "dtype", "overview", "index", "ndarray", "module", "layer", "device")


def _api_of(link: Link) -> str | None:
    match = _API_PAGE.search(link.target.text[:400]) or _API_LABEL.fullmatch(link.label)
    return leaf(match[match.lastindex or 0]) if match else None


@rule(
    "warning",
    zh="链接指向的是另一个 API。\n\n"
    "链接的 API 与本文的 API 无关，正文也没有讨论它，多半是从别的文档复制来的。",
)
def link_mismatch(document: Document) -> Iterator[Problem]:
    """A link is about another API.

    The page that it leads to is neither about this API nor about one that the text discusses.

    Bad:

        [PyTorch 文档](https://pytorch.org/docs/stable/generated/torch.frac.html)

    Good:

        [PyTorch 文档](https://pytorch.org/docs/stable/generated/torch.sinc.html)
    """
    own = subject(document)
    if not own.names:
        return
    listed = {line.number for line in document.body("references")}
    text = [line for line in document.lines if not line.is_code and line.number not in listed]
    code = [line for line in document.body("design") if line.is_code]
    discussed = {*_GENERAL, *map(fold, set(identifiers([*text, *code])))}
    for line in document.lines:
        for link in line.links:
            name = _api_of(link)
            if name and not link.image and fold(name) not in discussed and not own.owns(name):
                real = short(", ".join(own.names))
                yield Problem(
                    link.target,
                    f"This link is about '{short(name)}', which the text never discusses. "
                    f"Link to the page for '{real}', or remove it.",
                    f"这个链接指向“{short(name)}”，正文却没有讨论它。"
                    f"请换成“{real}”的页面，或删除。",
                )
