from collections.abc import Iterator

from opcheck.rfc_lint.parsing.pull_request import PullRequest
from opcheck.rfc_lint.rule import Problem, rule


@rule(
    "error",
    zh="PR 描述的各节顺序不对，或第一节之前有文字。\n\n"
    "飞桨的 CI 从描述的开头起，按固定顺序读取各节。",
)
def pr_section_order(request: PullRequest) -> Iterator[Problem]:
    """A description's sections are out of order, or text stands before the first.

    Paddle's CI reads them in one order, from the very start of the description.

    Bad:

        ### PR Types
        Bug fixes
        ### PR Category
        Operator Mechanism

    Good:

        ### PR Category
        Operator Mechanism
        ### PR Types
        Bug fixes
    """
    if not request.form.exact or not request.fields:
        return
    written = sorted(request.fields, key=lambda field: field.heading.line)
    right = sorted(written, key=lambda field: request.form.fields.index(field.part))
    first = next(line for line in request.page.lines if line.text.strip())
    if misplaced := [field for field, due in zip(written, right, strict=True) if field != due]:
        names = ", ".join(field.part.names[0] for field in right)
        yield Problem(
            misplaced[0].where,
            f"Put the sections in this order: {names}.",
            f"请按此顺序排列各节：{names}。",
        )
    elif right[0].part == request.form.fields[0] and first.number < right[0].heading.line:
        name = right[0].part.names[0]
        yield Problem(
            first.whole,
            f"Nothing may stand before '{name}'. Move this into the description.",
            f"“{name}”之前不能有文字，请把它移到说明中。",
        )
