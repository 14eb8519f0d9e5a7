import re
from collections.abc import Iterator

from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule, short

_LINK = re.compile(r"\[([^\[\]]*)\]\([^()]*\)")


@rule(
    "warning",
    fixable=True,
    zh="“文件名”一行与实际的文件名不一致。\n\n"
    "两者只差空格、大小写或扩展名时，`--fix` 会改正这一行；"
    "否则无法判断哪个是对的。",
)
def filename_mismatch(document: Document) -> Iterator[Problem]:
    """The file name row differs from the file's real name.

    Either may be the wrong one, so `--fix` mends the row only where the two differ in nothing but
    spaces, letter case or the ending `.md`.

    Bad:

        20240301_api_design_for_sinc.md:  | 文件名 | 20220309_api_design_for_frac.md |

    Good:

        20240301_api_design_for_sinc.md:  | 文件名 | 20240301_api_design_for_sinc.md |
    """
    row, real = document.row("filename"), document.file_name
    if row is None or not row.value.text or not real or document.is_hint(row.line):
        return
    stated = _LINK.sub(r"\1", row.value.text[:400]).replace("\\", "").replace("&amp;", "&")
    stated = stated.rpartition("/")[2]
    if stated == real.strip() != real:
        yield Problem(
            row.value,
            "The file's name starts or ends with a space. Rename the file.",
            "文件名的开头或结尾有空格，请重命名文件。",
        )
    elif stated != real:
        loose = {name.lower().replace(" ", "").removesuffix(".md") for name in (stated, real)}
        yield Problem(
            row.value,
            f"The table says '{short(stated, 90)}', but the file is '{real}'. "
            "Correct the row, or rename the file.",
            f"表中写的是“{short(stated, 90)}”，实际文件名是“{real}”。请改正这一行，或重命名文件。",
            replacement=real if len(loose) == 1 and stated == row.value.text else None,
        )
