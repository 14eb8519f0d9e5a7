from collections.abc import Iterator

from opcheck.rfc_lint.analysis.outline import empty_subsections, has_content, is_empty
from opcheck.rfc_lint.analysis.signatures import signatures
from opcheck.rfc_lint.analysis.vocabulary import length_in_words
from opcheck.rfc_lint.parsing.document import Document, Section, key
from opcheck.rfc_lint.rule import Problem, rule

# In words. A full design runs to many hundreds.
_SHORT, _BARE = 600, 110
# A design can be judged without these, and their absence is reported anyway.
_SECONDARY = ("comparison", "schedule", "impact")


def _is_sketch(document: Document, design: Section) -> bool:
    return any(empty_subsections(document, design)) or not (design.blocks or signatures(document))


def _is_gap(document: Document, section: Section) -> bool:
    return is_empty(section) or (section.part.role == "design" and _is_sketch(document, section))


@rule(
    "warning",
    zh="提案过于简略，无法评审。\n\n篇幅很短且有多处缺失或留空的提案，通常会被直接关闭。"
    "只缺对比分析、排期或影响面的不在此列。",
)
def stub_proposal(document: Document) -> Iterator[Problem]:
    """The proposal is too incomplete to review.

    A short document with several sections missing or empty is usually closed unread. One that
    lacks only its comparison, schedule or impact can still be reviewed.

    Bad:

        # 四、对比分析
        # 五、设计思路与实现方案
        # 六、测试和验收的考量

    Good:

        # 四、对比分析
        PyTorch 支持复数，NumPy 不支持；本方案与 PyTorch 一致。
    """
    found = {section.part: section for section in document.sections}
    required = [part for part in document.template.sections if part.required]
    # A section that has only lost its heading still has its subsections.
    titles = {key(heading.title) for heading in document.page.headings}
    gaps = [
        part
        for part in required
        if (part not in found and titles.isdisjoint(map(key, part.subsections)))
        or (part in found and _is_gap(document, found[part]))
    ]
    if all(part.role in _SECONDARY for part in gaps):
        return
    start = document.sections[0].heading.line if document.sections else 0
    text = " ".join(line.visible for line in document.lines[start:] if has_content(line))
    size = length_in_words(text)
    if (len(gaps) >= 2 and size < _SHORT) or size < _BARE:
        yield Problem(
            document.top,
            "This is too incomplete to review. First write: "
            + "; ".join(part.name("en") for part in gaps)
            + ".",
            "提案过于简略，无法评审。请先写完："
            + "、".join(part.name("zh") for part in gaps)
            + "。",
        )
