from collections.abc import Iterator

from opcheck.rfc_lint.parsing.document import Document, key
from opcheck.rfc_lint.rule import Problem, rule


@rule(
    "error",
    zh="缺少模板要求的章节。\n\n评审者按章节阅读文档。"
    "标题的级别、编号、空格和常见的同义写法都不影响识别。",
)
def section_missing(document: Document) -> Iterator[Problem]:
    """A section that the template requires is absent.

    Reviewers read by section. A heading counts at any level, with any numbering and spacing, in
    Chinese or English, and under its usual synonyms. The finding stands where the section belongs.

    Bad:

        # 六、测试和验收的考量
        # 八、影响面

    Good:

        # 六、测试和验收的考量
        # 七、可行性分析和排期规划
        # 八、影响面
    """
    found = {section.part: section for section in document.sections}
    parts = document.template.sections
    # PaddleScience's template has a survey under this title, and no comparison.
    survey = document.section("survey")
    waived = "comparison" if survey and key(survey.heading.title) == "目标调研" else None
    for index, part in enumerate(parts):
        if part.required and part not in found and part.role != waived:
            following = next((found[later] for later in parts[index:] if later in found), None)
            last = next(
                (line.whole for line in reversed(document.lines) if line.text), document.top
            )
            names = " / ".join(dict.fromkeys([part.name("zh"), part.name("en")]))
            yield Problem(
                document.at(following.heading) if following else last,
                f"The section '{names}' is missing. Add it under that heading.",
                f"缺少“{part.name('zh')}”一节，请补上标题和内容。",
            )
