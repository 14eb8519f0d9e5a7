from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import proposes_api
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule


@rule(
    "error",
    zh="元信息表缺少某一行，或该行没有填写。\n\n"
    "评审者和工具从表中读取 API 名称、作者、日期和版本。",
)
def metadata_missing(document: Document) -> Iterator[Problem]:
    """A row of the metadata table is absent or blank.

    Reviewers and tools take the API's name, the author, the date and the versions from it.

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
    missing = [
        part
        for part in document.template.metadata
        if part.required
        and not (part in rows and rows[part].value.text)
        and (part.role != "api" or proposes_api(document))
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
