import re
from collections.abc import Iterator
from itertools import islice

from opcheck.conformance.files import nearest
from opcheck.rfc_lint.parsing.pull_request import Field, PullRequest, fold
from opcheck.rfc_lint.rule import Problem, rule, short


def _wrong_separators(request: PullRequest, field: Field) -> Iterator[Problem]:
    for line in field.lines:
        for mark in map(line.span, re.finditer("[,、]", line.text)):
            if (typed := request.as_typed(mark)) != ",":
                yield Problem(
                    mark,
                    f"'{typed}' is a full-width comma. Separate the values with an ASCII ','.",
                    f"“{typed}”是全角符号，请用半角逗号“,”分隔。",
                )
    typed = " ".join(request.as_typed(line.whole) for line in field.lines)
    if field.values() and not {*map(fold, typed.split(","))} <= {*map(fold, field.part.values)}:
        right = short(", ".join(value.text for value in field.values()), 200)
        yield Problem(
            field.lines[0].whole,
            f"Write only the values, in ASCII, with a comma between each two: '{right}'.",
            f"请只写取值，使用半角字符，以逗号分隔：“{right}”。",
        )


@rule("error", zh="PR 的类别或类型不是模板中的取值。\n\n大小写不限，多个取值用半角逗号分隔。")
def pr_value_invalid(request: PullRequest) -> Iterator[Problem]:
    """A pull request's category or type is not one that the template offers.

    Values come in any letter case, and commas separate several. Paddle takes no other separator:
    no full-width comma, no list, and no line break.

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
        if allowed and request.form.exact and not field.wrong_values():
            yield from islice(_wrong_separators(request, field), 1)
        # Prose under the wrong heading is one mistake, however many commas it has.
        for value in field.wrong_values()[:5]:
            text = short(value.text)
            if owner := next(
                (p for p in request.form.fields if fold(text) in map(fold, p.values)), None
            ):
                yield Problem(
                    value,
                    f"'{text}' is a value of '{owner.names[0]}', not of '{name}'. "
                    f"Choose from: {values}.",
                    f"“{text}”是“{owner.names[0]}”的取值，不是“{name}”的。可选：{values}。",
                )
                continue
            near = [allowed[word]] if (word := nearest(fold(text), allowed, 0.6)) else []
            yield Problem(
                value,
                f"'{text}' is not a value of '{name}'. "
                + (f"Did you mean '{near[0]}'?" if near else f"Choose from: {values}."),
                f"“{text}”不是“{name}”的取值。"
                + (f"是否想写“{near[0]}”？" if near else f"可选：{values}。"),
            )
