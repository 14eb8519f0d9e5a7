import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import PullRequest, fold
from opcheck.rfc_lint.rule import Problem, rule

# "Add a check to the API" and "为 API 添加检查" extend an API; they bring no new one.
_NEW_API = re.compile(
    r"(?i)\b(?:new|add(?:s|ed|ing)?|implement(?:s|ed)?|introduces?)\s"
    r"(?:(?!(?:to|for|in|of|on)\s)[\w.`,/]{1,60}\s){0,4}APIs?\b(?!\s(?:doc|test|example))"
    r"|(?:新增|添加|增加|新的?)[ -~、和与]{0,80}(?:API|接口)(?!\s?(?:的|文档|单测))"
    r"|(?:\b(?:add(?:s|ed)?|implement(?:s|ed)?)|新增)\s?`?paddle\.\w"
)
_REFERENCE = re.compile(r"https?://\S+|(?:[\w.-]{1,60}/[\w.-]{1,60})?#\d+")
_SUBJECTS = {
    ("its RFC", " RFC "): re.compile(
        r"(?i)(?<![a-z])rfcs?(?![a-z])|/community\b|设计文档|design doc"
    ),
    ("its docs", "文档"): re.compile(
        r"(?i)(?<![a-z])(?<!design )doc(?:s|umentation)?(?![a-z])|(?<!设计)(?<!rfc)(?<!rfc )文档"
    ),
}


@rule(
    "warning", zh="新增 API 的 PR 没有给出 RFC 和文档的链接。\n\n评审者要对照设计和文档来读代码。"
)
def pr_links_missing(request: PullRequest) -> Iterator[Problem]:
    """A pull request adds an API without links to its RFC and its docs.

    Reviewers read the code beside the accepted design and the documentation. A pull request adds
    an API if its type is `New features`, and its description says so.

    Bad:

        ### PR Types
        New features
        ### Description
        Adds the API paddle.i0.

    Good:

        ### PR Types
        New features
        ### Description
        Adds the API paddle.i0.
        RFC: https://github.com/PaddlePaddle/community/pull/1
        Docs: https://github.com/PaddlePaddle/docs/pull/2
    """
    chosen = {fold(v.text) for field in request.fields if field.part.values for v in field.values()}
    free = [field for field in request.fields if not field.part.values and field.lines]
    free = [field for field in free if field.part.role != "precision"]
    says_so = any(_NEW_API.search(line.text) for field in free for line in field.lines)
    if "new features" not in chosen or not free or not ("apis" in chosen or says_so):
        return
    # A link is known by its address, or by the words since the link before it.
    labelled, label = [], ""
    for line in (line for line in request.page.lines if line.text):
        done = 0
        for link in _REFERENCE.finditer(line.text):
            words = line.text[done : link.start()]
            labelled.append((words if re.search(r"\w", words) else label) + " " + link[0])
            done = link.end()
        label = line.text[done:][-200:]
    missing = [name for name, sign in _SUBJECTS.items() if not any(map(sign.search, labelled))]
    if missing:
        yield Problem(
            free[0].where,
            f"This adds an API. Link to {' and '.join(en for en, _ in missing)}.",
            f"此 PR 新增了 API，请附上{'和'.join(zh for _, zh in missing)}的链接。",
        )
