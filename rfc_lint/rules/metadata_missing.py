import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import proposes_api
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

# Paddle's template for general designs names a task where that for APIs names the API.
_TASK_ROW = re.compile(
    r"(?i)[\s|*]{0,8}(?:任务名称?|task(?: name)?)[\s*]{0,40}(?:<[^<>]{0,80}> ?)?\|"
)


@rule(
    "error",
    zh="元信息表缺少某一行，或该行没有填写。\n\n"
    "评审者和工具从表中读取 API 名称、作者、日期和版本。通用设计可以用“任务名称”代替 API 名称。",
)
def metadata_missing(document: Document) -> Iterator[Problem]:
    """A row of the metadata table is absent or blank.

    Reviewers and tools take the API's name, the author, the date and the versions from it. A
    general design may name its task in place of an API.

    Bad:

        | API名称 | paddle.sinc |
        |---|---|
        | 提交时间 | |

    Good:

        | API名称 | paddle.sinc |
        |---|---|
        | 提交时间 | 2024-03-01 |
    """
    rows = document.rows
    head = document.lines[: max((row.line.number for row in rows.values()), default=0)]
    needs_api = proposes_api(document) and not any(_TASK_ROW.match(line.text) for line in head)
    missing = [
        part
        for part in document.template.metadata
        if part.required
        and not (part in rows and rows[part].value.text)
        and (part.role != "api" or needs_api)
    ]
    if missing:
        blank = [rows[part].line.whole for part in missing if part in rows]
        first = [row.line.whole for row in rows.values()]
        names = [" / ".join(dict.fromkeys([p.name("zh"), p.name("en")])) for p in missing]
        yield Problem(
            [*blank, *first, document.top][0],
            f"The metadata table lacks: {'; '.join(names)}. Give each a row with its value.",
            f"元信息表缺少：{'、'.join(part.name('zh') for part in missing)}。请各加一行并填写。",
        )
