import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.dates import readings
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule, short
from opcheck.rfc_lint.rules.template_leftover import PLACEHOLDER

_HALF_PADDED = re.compile(r"\d{4}-(?:0\d-\d|\d-0\d)")


@rule(
    "error",
    fixable=True,
    zh="提交时间不是有效的日期。\n\n请写成 YYYY-MM-DD。2024/3/1、2024年3月1日等写法也能识别；"
    "只补了一半零的 2024-03-1 可能漏了一位，给出警告。",
)
def date_invalid(document: Document) -> Iterator[Problem]:
    """The submission date is not a valid date.

    Write YYYY-MM-DD. Other spellings, such as 2024/3/1 and 2024年3月1日, are understood. A date
    that is only half padded, such as 2024-03-1, may have lost a digit and gets a warning, which
    `--fix` mends where the file name has the same date.

    Bad:

        | 提交时间 | 2024-02-30 |

    Good:

        | 提交时间 | 2024-03-01 |
    """
    row = document.row("date")
    if row is None or not row.value.text or PLACEHOLDER.search(row.value.text):
        return
    text, days = short(row.value.text), readings(row.value.text)
    if not days:
        yield Problem(
            row.value,
            f"'{text}' is not a valid date. Write it as YYYY-MM-DD.",
            f"“{text}”不是有效的日期，请写成 YYYY-MM-DD。",
        )
    elif _HALF_PADDED.fullmatch(text):
        yield Problem(
            row.value,
            f"'{text}' lacks a digit. Write it as YYYY-MM-DD: {days[0]}.",
            f"“{text}”少了一位，请写成 YYYY-MM-DD：{days[0]}。",
            replacement=str(days[0]) if days[0] in readings(document.file_name) else None,
            doubtful=True,
        )
