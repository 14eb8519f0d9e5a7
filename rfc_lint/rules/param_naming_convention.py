from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import is_query, is_utility, proposes_paddle_api
from opcheck.rfc_lint.analysis.parameters import parameters
from opcheck.rfc_lint.analysis.signatures import Signature
from opcheck.rfc_lint.analysis.vocabulary import leaf
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

_PADDLE_NAMES = {
    **{"dim": "axis", "dims": "axes", "dim0": "axis0", "dim1": "axis1", "dim2": "axis2"},
    **dict.fromkeys(("keepdims", "keep_dim", "keep_dims"), "keepdim"),
    **{"other": "y", "src": "value", "target": "label", "N": "n", "lr": "learning_rate"},
}
_FIRST_TENSOR = ("input", "tensor", "a", "A", "X")


def _is_function(signature: Signature) -> bool:
    name = leaf(signature.path)
    return name.islower() and not name.startswith("_") and not signature.is_method


def _renames(signature: Signature) -> Iterator[tuple[int, str]]:
    names = signature.names
    # Paddle's losses take `input` and `label`.
    is_loss = "loss" in signature.path.lower() or "label" in names
    for index, name in enumerate(names):
        right = _PADDLE_NAMES.get(name)
        if index == 0 and name in _FIRST_TENSOR and _is_function(signature) and not is_loss:
            right = "x"
        # A distribution's `dim` is a size, and only a loss's `target` is a label.
        is_other = (
            "distribution" in signature.path if name == "dim" else name == "target" and not is_loss
        )
        if right and right not in names and not is_other:
            yield index, right


@rule(
    "warning",
    zh="参数命名不符合飞桨的惯例。\n\n"
    "输入张量叫 `x`、`y`，轴叫 `axis`，函数的最后一个参数是 `name=None`。"
    "损失函数用 `input` 和 `label`。",
)
def param_naming_convention(document: Document) -> Iterator[Problem]:
    """The parameters do not have Paddle's names.

    Input tensors are `x` and `y`, an axis is `axis`, and a function of tensors ends with
    `name=None`. Losses take `input` and `label`.

    Bad:

        paddle.cross(input, other, dim=-1)

    Good:

        paddle.cross(x, y, axis=-1, name=None)
    """
    found = parameters(document)
    signatures = found.signatures
    renames = {s.names[i]: right for s in signatures for i, right in _renames(s)}
    functions = [s for s in signatures if _is_function(s) and s.parameters]
    # `name` names an operator's result in a graph. A query such as finfo has none.
    functions = [
        s for s in functions if "shape" in s.names or any(map(found.is_tensor, s.parameters))
    ]
    is_named = any("name" in s.names for s in signatures)
    is_exempt = is_named or is_query(document) or is_utility(document)
    unnamed = [] if is_exempt else functions
    at_fault = [s for s in signatures if any(_renames(s)) or s in unnamed]
    if at_fault and proposes_paddle_api(document):
        english = [f"'{right}' for '{wrong}'" for wrong, right in renames.items()]
        chinese = [f"把“{wrong}”改为“{right}”" for wrong, right in renames.items()]
        if unnamed:
            english.append("name=None last")
            chinese.append("在最后加上 name=None")
        yield Problem(
            at_fault[0].where,
            f"Follow Paddle's conventions: write {', '.join(english)}.",
            f"请遵循飞桨的命名惯例：{'，'.join(chinese)}。",
        )
