from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import PullRequest, wanted_under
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
        name, (en, zh) = field.part.names[0], wanted_under(field.part)
        is_filled = field.values() if field.part.values else field.lines
        if request.requires(field.part) and not is_filled:
            yield Problem(field.where, f"'{name}' is empty. Write {en}.", f"“{name}”为空。请{zh}。")
