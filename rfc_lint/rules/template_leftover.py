import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

_SIGN = re.compile("TODO|TBD|FIXME|XXX|xxx|待|标题")
PLACEHOLDER = re.compile(
    r"(?:^|(?<=[|:]))[\s#>*+-]{0,8}(?:TODO|TBD|FIXME|[Xx]{3,8}|待(?:补充|填写|完善))"
    r"(?=:|[\s。.*]{0,8}(?:\||$))"
    r"|^#{1,6} ?标题$|paddle\.[Xx]{3,8}\b"
)


@rule("warning", zh="模板的提示语或占位符还留在文中。\n\n提示语是写给作者看的，应换成自己的内容。")
def template_leftover(document: Document) -> Iterator[Problem]:
    """One of the template's hints, or a placeholder, remains.

    The hints, and the pointers to the naming and testing guides, are meant for the author.

    Bad:

        | 版本号 | TODO |

    Good:

        | 版本号 | V1.0 |
    """
    for line in document.lines:
        if not line.text or line.is_code:
            continue
        if document.is_hint(line):
            yield Problem(
                line.whole,
                "This is the template's own hint. Replace it with your text, or delete it.",
                "这是模板自带的提示语，请换成自己的内容或删除。",
                separate=True,
            )
        elif _SIGN.search(line.text) and (placeholder := PLACEHOLDER.search(line.plain)):
            yield Problem(
                line.span(placeholder),
                "A placeholder remains here. Replace it with your text.",
                "这里还留着占位符，请换成实际内容。",
                separate=True,
            )
