import difflib
from collections.abc import Iterator

from opcheck.rfc_lint.pull_request import PullRequest, fold
from opcheck.rfc_lint.rule import Problem, rule, short


@rule("error", zh="PR 的类别或类型不是模板中的取值。\n\n大小写不限，多个取值用逗号分隔。")
def pr_value_invalid(request: PullRequest) -> Iterator[Problem]:
    """A pull request's category or type is not one that the template offers.

    Values come in any letter case, and commas separate several.

    Bad:

        ### PR Types
        Bugfix

    Good:

        ### PR Types
        bug fixes, Docs
    """
    for field in request.fields:
        allowed = {fold(value): value for value in field.part.values}
        name, values = field.part.names[0], ", ".join(field.part.values)
        # Prose under the wrong heading is one mistake, however many commas it has.
        for value in field.wrong_values()[:5]:
            text = short(value.text)
            near = [allowed[word] for word in difflib.get_close_matches(fold(text), allowed, n=1)]
            yield Problem(
                value,
                f"'{text}' is not a value of '{name}'. "
                + (f"Did you mean '{near[0]}'?" if near else f"Choose from: {values}."),
                f"“{text}”不是“{name}”的取值。"
                + (f"是否想写“{near[0]}”？" if near else f"可选：{values}。"),
            )
