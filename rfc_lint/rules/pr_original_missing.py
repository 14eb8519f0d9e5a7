import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import PullRequest
from opcheck.rfc_lint.rule import Problem, rule

_FORM = "devPR:https://github.com/PaddlePaddle/Paddle/pull/"
_LINK = re.compile(re.escape(_FORM) + r"\d")


@rule(
    "error",
    zh="合入 release 分支的 PR 没有给出 develop 上的原 PR。\n\n"
    "改动须先合入 develop。冒号须为半角，其后不能有空格。",
)
def pr_original_missing(request: PullRequest) -> Iterator[Problem]:
    """A pull request into a release branch does not link to its original on `develop`.

    A change is merged into `develop` first. Paddle wants an ASCII colon, and no space after it.

    Bad:

        ### Description
        Cherry-picks the fix of i0.

    Good:

        ### Description
        Cherry-picks the fix of i0.
        devPR:https://github.com/PaddlePaddle/Paddle/pull/1
    """
    field = request.field("description")
    if field is None or not request.base_branch.startswith("release"):
        return
    if not any(_LINK.search(request.as_typed(line.whole)) for line in field.lines):
        tries = (line.whole for line in field.lines if "devpr" in line.text.lower())
        yield Problem(
            next(tries, field.where),
            f"A pull request into a release branch needs '{_FORM}NUMBER' in its description, "
            "with an ASCII colon and no space.",
            f"合入 release 分支的 PR 须在说明中写上“{_FORM}编号”，冒号为半角，其后不加空格。",
        )
