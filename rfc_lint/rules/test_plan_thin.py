import re
from collections.abc import Iterator

from opcheck.rfc_lint.claims import mentions
from opcheck.rfc_lint.document import Document, Section
from opcheck.rfc_lint.kernels import has_new_kernel
from opcheck.rfc_lint.outline import is_empty
from opcheck.rfc_lint.parameters import parameters
from opcheck.rfc_lint.rule import Problem, rule
from opcheck.rfc_lint.rules.test_reference_unavailable import unavailable_references
from opcheck.rfc_lint.subject import proposes_api, subject
from opcheck.rfc_lint.vocabulary import CLAUSE, DENIAL

_REFERENCE = re.compile(r"(?i)numpy|scipy|mpmath|(?<![a-z])np(?![a-z])")
_DENSE_TWIN = re.compile(r"(?i)dense|稠密")
_ERRORS = re.compile(
    r"(?i)异常|错误|报错|抛出|合法|非法|有效|容错|error|raise|invalid|exception|refuse|reject"
)
_CHECKS = re.compile(
    r"(?i)报错|抛出|\braises?\b|PADDLE_ENFORCE|(?:检查|校验|检验).{0,6}(?:参数|输入)"
)
_BACKWARD = re.compile(r"(?i)反向|backward|GradKernel|_grad\b")
_SHAPES = re.compile(r"(?i)轴|矩阵|axis|axes|\bdims?\b|rank|matri")
_TENSORS = re.compile(r"(?i)tensor|张量|dtype|矩阵|分布|distribution|kernel|paddle\.[a-z_]+\(")
_IN_DESIGN = re.compile("单测|测试代码|单元测试")
_ITEMS = {
    "cpu": ("CPU", "CPU"),
    "cuda": ("GPU", "GPU"),
    "dtype": ("the dtypes by name", "具体的数据类型"),
    "reference": ("the reference (NumPy or SciPy)", "参考实现（NumPy 或 SciPy）"),
    "rank": ("the highest rank", "最高维度"),
    "eager": ("dynamic graph", "动态图"),
    "static": ("static graph", "静态图"),
    "backward": ("backward", "反向"),
    "errors": ("error cases", "异常用例"),
}


def _has_backward(document: Document) -> bool:
    clauses = [
        clause
        for line in document.body("design")
        if _BACKWARD.search(line.text)
        for clause in CLAUSE.findall(line.visible)
        if _BACKWARD.search(clause) and line.kind != "heading"
    ]
    return has_new_kernel(document) and any(not DENIAL.search(clause) for clause in clauses)


def _needed(document: Document) -> set[str]:
    design = document.body("design")
    is_network = re.search(r"(?i)\bnn\b|loss", subject(document).head)
    takes_tensor = bool(is_network) or parameters(document).takes_tensor
    # A learning rate scheduler, say, has plain numbers in and out.
    has_tensors = takes_tensor or any(_TENSORS.search(line.text) for line in design)
    applies = {
        **dict.fromkeys(("dtype", "reference", "eager"), has_tensors),
        "static": has_tensors and not subject(document).is_in_place,
        "rank": takes_tensor,
        "backward": _has_backward(document),
        "errors": any(_CHECKS.search(line.text) for line in design),
    }
    return {item for item in _ITEMS if applies.get(item, True)}


def _stated(document: Document, plan: Section) -> set[str]:
    # Some authors put part of the plan in a subsection of the design.
    extra = [line for line in document.prose("design") if _IN_DESIGN.search(line.text)]
    lines = [line for line in [*plan.lines, *extra] if line.text and not document.is_hint(line)]
    text = "\n".join(line.visible for line in lines)
    stated = {word for kind, value, _ in mentions(text) for word in (kind, value)}
    has_twin = subject(document).is_sparse and _DENSE_TWIN.search(text)
    # A reference that tests cannot import has a rule of its own.
    if _REFERENCE.search(text) or has_twin or unavailable_references(document):
        stated.add("reference")
    if _ERRORS.search(text):
        stated.add("errors")
    return stated


@rule(
    "warning",
    zh="测试方案不完整。\n\n应写明 CPU 和 GPU、数据类型、参考实现、最高维度、动态图和静态图；"
    "设计了反向 kernel 时还要测反向，设计中会拒绝某些输入时还要有异常用例。"
    "不涉及轴或矩阵的 API 只缺维度时不报告。"
    "不接受张量的 API 不要求维度；与张量无关的 API 只要求设备。",
)
def test_plan_thin(document: Document) -> Iterator[Problem]:
    """The test plan leaves out something that reviewers always ask for.

    It should state CPU and GPU, the dtypes, the reference, the highest rank, and dynamic and static
    graphs. It needs backward where the design has a backward kernel, and error cases where the
    design refuses some input. An API with no axis or matrix is not reported for the rank alone. One
    that takes no tensor needs no rank, and one that has no tensors at all needs only the devices.

    Bad:

        - 数值正确性

    Good:

        - 在 CPU、GPU 的动态图和静态图下与 NumPy 对比
        - float32、float64；0 到 5 维；前向和反向
        - 输入为整数时报错
    """
    plan = document.section("tests")
    if plan is None or is_empty(plan) or not proposes_api(document):
        return
    missing = _needed(document) - _stated(document, plan)
    goal = [line.visible for line in document.prose("overview")]
    meaning = "\n".join([*goal, *parameters(document).declared])
    # Reviewers let the rank pass where the API has nothing to do with axes or matrices.
    if missing and (missing != {"rank"} or _SHAPES.search(meaning)):
        names = [pair for item, pair in _ITEMS.items() if item in missing]
        yield Problem(
            document.at(plan.heading),
            f"The test plan should also state: {', '.join(en for en, _ in names)}.",
            f"测试方案还应写明：{'、'.join(zh for _, zh in names)}。",
        )
