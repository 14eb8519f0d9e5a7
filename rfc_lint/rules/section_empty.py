import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.outline import empty_subsections, is_empty
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule, short

_IMPLEMENTATION = re.compile(r"(?i)API\s?(?:实现|implementation)")


@rule(
    "error",
    zh="章节或小节没有内容。\n\n不适用时请写明原因，如“不涉及”。空的小节只给出警告；"
    "可选章节可以留空。",
)
def section_empty(document: Document) -> Iterator[Problem]:
    """A section or a subsection has no content.

    A reviewer cannot tell "does not apply" from "forgotten". An empty section is an error and an
    empty subsection a warning. Optional sections, such as the glossary, may stay empty.

    Bad:

        ## 底层OP设计
        ## API实现方案

    Good:

        ## 底层OP设计
        由已有 API 组合实现，不涉及底层 OP。
        ## API实现方案
    """
    is_implemented = any(signature.defined for signature in subject(document).signatures)
    for section in document.sections:
        if section.part.required:
            whole = is_empty(section)
            for heading in [section.heading] if whole else empty_subsections(document, section):
                if is_implemented and _IMPLEMENTATION.search(heading.title) and not whole:
                    continue  # The code stands under another heading.
                title = short(heading.title)
                yield Problem(
                    document.at(heading),
                    f"'{title}' is empty. Fill it in, or say why it does not apply.",
                    f"“{title}”没有内容。请填写，或说明为何不适用。",
                    doubtful=not whole,
                    separate=True,
                )
