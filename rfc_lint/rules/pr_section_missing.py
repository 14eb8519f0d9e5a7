from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import FIELD_LEVEL, PullRequest, wanted_under
from opcheck.rfc_lint.rule import Problem, rule


@rule("error", zh="PR 描述缺少模板要求的标题。\n\n工具按 `###` 标题读取 PR 的类别和说明。")
def pr_section_missing(request: PullRequest) -> Iterator[Problem]:
    """A pull request's description lacks a heading of the template.

    Tools read a pull request's category and description from under the `###` headings.
    Paddle asks for 是否引起精度变化 (do the numbers change?) only in a pull request into `develop`.

    Bad:

        Fixes the gradient of i0 at zero.

    Good:

        ### PR Category
        Operator Mechanism
        ### PR Types
        Bug fixes
        ### Description
        Fixes the gradient of i0 at zero.
        ### 是否引起精度变化
        是
    """
    fields = {field.part: field for field in request.fields}
    for part in request.form.fields:
        heading = f"{'#' * FIELD_LEVEL} {part.names[0]}"
        if field := fields.get(part):
            spellings = (f"{'#' * FIELD_LEVEL} {name}" for name in part.names)
            is_misspelt = request.form.exact and request.as_typed(field.where) not in spellings
            if field.heading.level != FIELD_LEVEL or is_misspelt:
                yield Problem(
                    field.where,
                    f"Write this heading as '{heading}'.",
                    f"请把这个标题写成“{heading}”。",
                )
        elif request.requires(part):
            en, zh = wanted_under(part)
            yield Problem(
                request.top,
                f"'{heading}' is missing. Add it, and under it {en}.",
                f"缺少“{heading}”。请补上，并在其下{zh}。",
            )
