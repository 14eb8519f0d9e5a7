import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import PullRequest
from opcheck.rfc_lint.rule import Problem, rule

_YES = re.compile("是")
_PLAIN_YES = re.compile(r"[\W_]*是(?!否|\W*否)")


@rule(
    "error",
    zh="“是否引起精度变化”的回答不明确。\n\n回答须含有“是”或“否”。"
    "该标题之后只要出现“是”，飞桨就当作肯定回答，并要求额外的审批。",
)
def pr_precision_unclear(request: PullRequest) -> Iterator[Problem]:
    """The answer to 是否引起精度变化 (do the numbers change?) is not a clear 是 or 否.

    Paddle takes any 是 after that heading for a yes, even in 不是 or in a later section, and then
    asks for further approvals. An answer that it would misread is a warning.

    Bad:

        ### 是否引起精度变化
        否，不是算子的改动

    Good:

        ### 是否引起精度变化
        否，只改了注释
    """
    field = request.field("precision")
    if field is None or not field.lines or not request.requires(field.part):
        return
    answer = request.precision_answer()
    if answer is None:
        yield Problem(
            field.lines[0].whole,
            "Answer with 是 if any result changes, or else with 否.",
            "请回答“是”或“否”。",
        )
    elif answer and not _PLAIN_YES.match(field.lines[0].text):
        yield Problem(
            next(
                line.span(m) for line in request.precision_text() for m in _YES.finditer(line.text)
            ),
            "Paddle takes this 是 for a yes. Answer 是 alone, or else 否 with no 是 after it.",
            "飞桨会把这个“是”当作肯定回答。请直接回答“是”，或回答“否”且其后不出现“是”字。",
            doubtful=True,
        )
