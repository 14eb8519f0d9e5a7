from collections.abc import Iterator

from opcheck.rfc_lint.pull_request import FIELD_LEVEL, PullRequest
from opcheck.rfc_lint.rule import Problem, rule


@rule("error", zh="PR 描述缺少模板要求的标题。\n\n工具按 `###` 标题读取 PR 的类别和说明。")
def pr_section_missing(request: PullRequest) -> Iterator[Problem]:
    """A pull request's description lacks a heading of the template.

    Tools read a pull request's category and description from under the `###` headings.

    Bad:

        Fixes the gradient of i0 at zero.

    Good:

        ### PR Category
        Operator Mechanism
        ### PR Types
        Bug fixes
        ### Description
        Fixes the gradient of i0 at zero.
    """
    fields = {field.part: field for field in request.fields}
    for part in request.form:
        heading = f"{'#' * FIELD_LEVEL} {part.names[0]}"
        if part in fields and fields[part].heading.level != FIELD_LEVEL:
            yield Problem(
                fields[part].where,
                f"Write this heading as '{heading}'.",
                f"请把这个标题写成“{heading}”。",
            )
        elif part not in fields and part.required:
            values = ", ".join(part.values)
            yield Problem(
                request.top,
                f"'{heading}' is missing. Add it, and under it "
                + (f"one or more of: {values}." if values else "what the change does and why."),
                f"缺少“{heading}”。请补上，并在其下"
                + (f"填写一项或多项：{values}。" if values else "说明改动的内容和原因。"),
            )
