import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.dates import readings
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

_LEADING_DATE = re.compile(r"\s*(\d{8}|\d{4}[-_]\d\d[-_]\d\d)(?!\d)")
_FIRST_VERSION = re.compile(r"\D*(?:0[.\d]*|1(?:\.0)*)?(?![.\d])\D*")


@rule(
    "warning",
    zh="提交时间与文件名中的日期不一致。\n\n两者应是同一天；不一致多半是从别的文档复制而来。"
    "1.0 之后的版本可以用更晚的日期。",
)
def date_mismatch(document: Document) -> Iterator[Problem]:
    """The submission date differs from the date in the file's name.

    The two should be the same day. A difference often shows that one was copied from another RFC.
    A version after 1.0 may bear a later date.

    Bad:

        20240301_api_design_for_sinc.md:  | 提交时间 | 2022-03-09 |

    Good:

        20240301_api_design_for_sinc.md:  | 提交时间 | 2024-03-01 |
    """
    row, named = document.row("date"), _LEADING_DATE.match(document.file_name)
    days = readings(row.value.text) if row else []
    if not (row and named and days):
        return
    created, version = readings(named[1]), document.row("version")
    is_revised = version is not None and not _FIRST_VERSION.fullmatch(version.value.text[:40])
    is_later = bool(created) and days[0] > created[0]
    if set(days).isdisjoint(created) and not (is_revised and is_later):
        yield Problem(
            row.value,
            f"The date is {days[0]}, but the file name starts with {named[1]}. Make them agree.",
            f"提交时间是 {days[0]}，文件名却以 {named[1]} 开头。请改成一致。",
        )
