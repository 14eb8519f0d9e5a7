from collections.abc import Iterator

from opcheck.rfc_lint.pull_request import PullRequest
from opcheck.rfc_lint.rule import Problem, rule


@rule("error", zh="PR 描述的某个标题下没有内容。\n\n模板自带的 HTML 注释不算内容。")
def pr_section_empty(request: PullRequest) -> Iterator[Problem]:
    """Nothing stands under a heading of a pull request's description.

    The HTML comments that come with the template do not count as content.

    Bad:

        ### Description
        <!-- Say what you did. -->

    Good:

        ### Description
        Fixes the gradient of i0 at zero.
    """
    for field in request.fields:
        values, name = ", ".join(field.part.values), field.part.names[0]
        if field.part.required and not (field.values() if values else field.lines):
            yield Problem(
                field.where,
                f"'{name}' is empty. "
                + (f"Write one or more of: {values}." if values else "Say what changes and why."),
                f"“{name}”为空。"
                + (f"请填写一项或多项：{values}。" if values else "请说明改动的内容和原因。"),
            )
