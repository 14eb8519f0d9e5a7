import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.parameters import parameters
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

_PRODUCT = re.compile(
    r"(?<![A-Za-z0-9_])(?P<left>[A-Za-z0-9_]{1,40}|(?<=[A-Za-z0-9_][)\]])) (?P<sign>[xX]) "
    r"(?=(?P<right>[A-Za-z0-9_]{1,40}\(?|\((?!\s?[Tt]ensor)))"
)
_SHAPE_AFTER = re.compile(
    r"(?i)(?:[\w.]{1,12} x ){0,8}\w{1,12}[`$)\] ]{0,3}(?:的? ?(?:矩阵|方阵|张量)|matri|tensor)",
    re.ASCII,
)
_WORDS = ("a", "I")


@rule(
    "warning",
    zh="用字母 x 表示乘法。\n\nx 通常是输入的名字。请写 `*`、`@` 或 ×。"
    "形状（如 3 x 3、m x n 矩阵）不算在内。",
)
def ambiguous_multiply(document: Document) -> Iterator[Problem]:
    """The letter x stands for multiplication.

    In an API's design, x is the input. Shapes, such as 3 x 3 or an m x n matrix, are left alone.

    Bad:

        结果为 op(Q) x other。

    Good:

        结果为 op(Q) * other。
    """
    names = parameters(document).declared

    def is_operand(text: str) -> bool:
        symbol = len(text) == 1 and text not in _WORDS
        return not text or symbol or text.isdigit() or text.endswith("(") or text in names

    for line in document.prose("overview", "status", "comparison", "design", "tests"):
        for match in _PRODUCT.finditer(line.visible) if " x " in line.text.lower() else ():
            left, right = match["left"], match["right"]
            listed = left in names and right in names and match["sign"] in names
            # Capitals are how shapes are often written: B X M X N.
            is_capital = (
                match["sign"] == "X" and "X" not in names and not {left, right} & names.keys()
            )
            is_shape = (
                is_capital
                or (left + right).isdigit()
                or (
                    not {left, right} & names.keys()
                    and _SHAPE_AFTER.match(line.visible, match.end())
                )
            )
            if is_operand(left) and is_operand(right) and not (is_shape or listed):
                yield Problem(
                    line.span(match, "sign"),
                    "The letter x reads as a variable here. Write *, @ or × for a product.",
                    "这里的字母 x 容易被读成变量。乘法请写 *、@ 或 ×。",
                )
