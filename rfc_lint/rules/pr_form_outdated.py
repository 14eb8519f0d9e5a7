from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import FIELD_LEVEL, PullRequest
from opcheck.rfc_lint.rule import Problem, rule


@rule("error", zh="PR 描述用的是旧模板。\n\n飞桨的 CI 已不再接受它。")
def pr_form_outdated(request: PullRequest) -> Iterator[Problem]:
    """A pull request's description follows the old form.

    Paddle's CI no longer accepts it.

    Bad:

        ### PR types
        Bug fixes
        ### PR changes
        OPs
        ### Describe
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
    if request.outdated:
        parts = filter(request.requires, request.form.fields)
        headings = ", ".join(f"{'#' * FIELD_LEVEL} {part.names[0]}" for part in parts)
        yield Problem(
            request.outdated.where,
            f"This is the old form, which is no longer accepted. Today's headings are: {headings}.",
            f"这是旧模板，已不再被接受。现在的标题依次为：{headings}。",
        )
