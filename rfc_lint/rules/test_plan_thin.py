import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.claims import mentions
from opcheck.rfc_lint.analysis.kernel_need import has_new_kernel
from opcheck.rfc_lint.analysis.kinds import (
    computes,
    handles_values,
    has_fixed_rank,
    is_distribution,
    is_optimizer,
    is_random,
    may_have_gradient,
    proposes_paddle_api,
    takes_dtypes,
)
from opcheck.rfc_lint.analysis.outline import goal, has_content, is_empty, lines_under
from opcheck.rfc_lint.analysis.parameters import parameters
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import CLAUSE, DENIAL
from opcheck.rfc_lint.parsing.document import Document, Section
from opcheck.rfc_lint.rule import Problem, rule
from opcheck.rfc_lint.rules.param_dtypes_missing import without_dtypes
from opcheck.rfc_lint.rules.test_reference_unavailable import unavailable_references

_REFERENCE = re.compile(r"(?i)numpy|scipy|mpmath|(?<![a-z])np(?![a-z])|参考实现|reference impl")
_DENSE_TWIN = re.compile(r"(?i)dense|稠密")
_ERRORS = re.compile(
    r"(?i)异常|错误|报错|抛出|合法|非法|有效|容错|error|raise|invalid|exception|refuse|reject"
)
_CHECKS = re.compile(
    r"(?i)报错|抛出|\braises?\b|PADDLE_ENFORCE|(?:检查|校验|检验).{0,6}(?:参数|输入)"
)
_BACKWARD = re.compile(r"(?i)反向|backward|Grad(?:Kernel|Functor)")
_SHAPES = re.compile(r"(?i)轴|矩阵|axis|axes|\bdims?\b|rank|matri")
_TENSORS = re.compile(r"(?i)tensor|张量|dtype|矩阵|分布|distribution|kernel|paddle\.[a-z_]+\(")
_IN_DESIGN = re.compile("单测|测试代码|单元测试")
_ON_TESTS = re.compile(r"(?i)单测|测试|\btest")
# Paddle's OpTest runs each case on every device, in both modes.
_OP_TEST = re.compile(r"(?<![A-Za-z])OpTest")
_EVERY_DEVICE = re.compile(
    r"(?i)(?:各|不同|所有|多种)[^,。]{0,4}(?:设备|硬件|device|place)|(?:each|every|all) devices?"
)
_ONE_DEVICE = {
    lacking: re.compile(
        rf"(?i)(?:不需要?|无需|不支持|不实现|不考虑|\bno )[^,。]{{0,4}}{name}"
        rf"|[仅只][^,。]{{0,4}}{other}(?![^,。]{{0,4}}{name})|{other}[ -]only"
    )
    for lacking, name, other in (("cpu", "cpu", "(?:gpu|cuda)"), ("cuda", "(?:gpu|cuda)", "cpu"))
}
# A function that moves, converts or describes tensors computes nothing that NumPy could check.
_NO_ARITHMETIC = frozenset(
    ("device", "place", "blocking", "non_blocking", "func", "fn", "callable")
)
_OTHER_REFERENCE = re.compile(
    r"(?i)(?:与|和|结合)[^,。]{1,40}(?:保持一致|对齐|进行验证)"
    r"|`\w+ ?= ?\w+[.(]|paddle\.[\w.]{1,60}.{0,20}(?:对比|一致)"
    r"|(?:设计|实现|编写|手写|手动|自行)[^。]{0,30}(?:函数|计算)[^。]{0,12}(?:比对|对比|比较)"
    r"|[与和][^,。]{0,8}(?:公式|理论值|解析解)[^,。]{0,8}(?:一致|相同|相符|对比|比较)"
    r"|(?:against|match(?:es)?|with) (?:the |its |their )?(?:formula|closed form)"
)
_WAIVER = re.compile("(?:无需|不需要?|不必)(?:考虑|测试|验证)")
# The names that Paddle's guide to tests gives to the devices and to the graph modes.
_SCENES = {"硬件场景": {"cpu", "cuda"}, "编程范式": {"static"}}
_INHERITED = re.compile(
    r"(?i)(?:测试用例|单测)[与和同][^,。]{1,60}(?:一致|相同)|(?:复用|沿用)[^,。]{0,30}(?:测试|单测)"
    r"|reuses? the (?:existing )?tests"
)
_POINTER = re.compile(r"(?i)[\s*-]{0,8}(?:[详参]?见|see) ?\[")
_GUIDE = re.compile(r"(?i)规范|guide|criteria")
_EVERY_DTYPE = re.compile(
    r"(?i)(?:各|不同|所有|多种|支持)[^,。]{0,4}(?:类型|dtype)|(?:each|every|all) .{0,12}dtype"
)
_GROUPS = ({"cpu", "cuda"}, {"eager", "static"}, {"dtype"}, {"reference"}, {"backward"}, {"errors"})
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
    is_designed = any(not DENIAL.search(clause) for clause in clauses)
    return is_designed and has_new_kernel(document) and may_have_gradient(document)


def _is_elsewhere(plan: Section) -> bool:
    """Whether it only refers to another document, other than Paddle's guide to tests."""
    lines = [line for line in plan.lines if has_content(line) and not line.text.endswith(":")]
    return bool(lines) and all(
        _POINTER.match(line.text) and not _GUIDE.search(line.text) for line in lines
    )


def _needed(document: Document) -> set[str]:
    design = document.body("design")
    is_network = re.search(r"(?i)\bnn\b|loss", subject(document).head)
    takes_tensor = bool(is_network) or parameters(document).takes_tensor
    has_tensors = takes_tensor or any(_TENSORS.search(line.text) for line in design)
    names = parameters(document).declared
    aim = "\n".join([*(line.visible for line in goal(document)), *names])
    taken = {name for signature in subject(document).signatures for name in signature.names}
    taken = taken or set(parameters(document).by_name)
    has_values = has_tensors and handles_values(document)
    is_arithmetic = has_tensors and computes(document)
    has_reference = is_arithmetic and _NO_ARITHMETIC.isdisjoint(taken) and not is_random(document)
    is_shapeless = is_optimizer(document) or is_distribution(document)
    has_axes = takes_tensor and is_arithmetic and not is_shapeless and bool(_SHAPES.search(aim))
    sentences = "\n".join(line.visible for line in document.prose("overview", "design"))
    # The code of an API that is extended shows its old refusals, which have their tests.
    refusing = document.prose("design") if subject(document).extends else design
    applies = {
        **{name: has_values and not only.search(sentences) for name, only in _ONE_DEVICE.items()},
        **dict.fromkeys(("eager", "static"), is_arithmetic and not subject(document).is_in_place),
        "dtype": has_values or takes_dtypes(document),
        "reference": has_reference or takes_dtypes(document),
        "rank": has_axes and not has_fixed_rank(document),
        "backward": _has_backward(document),
        "errors": any(_CHECKS.search(line.text) for line in refusing),
    }
    return {item for item in _ITEMS if applies.get(item, True)}


def _stated(document: Document, plan: Section) -> set[str]:
    # Some authors put part of the plan in a subsection of the design.
    extra = [line for line in document.prose("design") if _IN_DESIGN.search(line.text)]
    if section := document.section("design"):
        headings = [heading for heading in section.subheadings if _ON_TESTS.search(heading.title)]
        extra += lines_under(document, "design", headings)
    lines = [line for line in [*plan.lines, *extra] if line.text and not document.is_hint(line)]
    text = "\n".join(line.visible for line in lines)
    stated = {word for kind, value, _ in mentions(text) for word in (kind, value)}
    has_twin = subject(document).is_sparse and _DENSE_TWIN.search(text)
    # A reference that tests cannot import has a rule of its own.
    if has_twin or unavailable_references(document):
        stated.add("reference")
    if _REFERENCE.search(text) or _OTHER_REFERENCE.search(text):
        stated.add("reference")
    design = "\n".join(line.visible for line in document.body("design"))
    if _EVERY_DTYPE.search(text) and any(kind == "dtype" for kind, _, _ in mentions(design)):
        stated.add("dtype")
    if _EVERY_DEVICE.search(text) and stated.isdisjoint(_ONE_DEVICE):
        stated |= {"cpu", "cuda"}
    if _OP_TEST.search(text):
        stated |= {"cpu", "cuda", "static"}
    if not has_new_kernel(document):
        # A plan may argue that the APIs which it is made of have been tested there.
        waived = text[waiver.start() :] if (waiver := _WAIVER.search(text)) else ""
        stated.update(*(items for scene, items in _SCENES.items() if scene in waived))
    if "static" in stated:  # Tests run in dynamic graphs unless they say otherwise.
        stated.add("eager")
    if _ERRORS.search(text):
        stated.add("errors")
    return stated


@rule(
    "warning",
    zh="测试方案不完整。\n\n应写明 CPU 和 GPU、数据类型、参考实现、最高维度、动态图和静态图；"
    "设计了反向 kernel 时还要测反向，设计中会拒绝某些输入时还要有异常用例。"
    "由已有 API 组合而成时，只缺一项不报告。"
    "不适用的项不要求：只有涉及轴或矩阵、且维度不固定时才要求维度；"
    "只搬运数据或随机采样的 API 不要求参考实现；设计中排除的设备不要求；"
    "查询、数据集、学习率调度、显存统计等不做计算的 API，"
    "不要求设备、数据类型、参考实现和动静态图。",
)
def test_plan_thin(document: Document) -> Iterator[Problem]:
    """The test plan leaves out something that reviewers always ask for.

    It should state CPU and GPU, the dtypes, the reference, the highest rank, and dynamic and static
    graphs. It needs backward where the design has a backward kernel, and error cases where the
    design refuses some input. An API that is made of existing ones may leave out one of these.
    Nothing is asked that does not apply: a rank only where there are axes or matrices and the
    design fixes none, no reference where data is only moved or drawn at random, and no device that
    the design rules out. Where nothing is computed, as in a query, a dataset, a scheduler or a
    counter of memory, it asks for no device, dtype, reference or graph mode.

    Bad:

        - 数值正确性

    Good:

        - 在 CPU、GPU 的动态图和静态图下与 NumPy 对比
        - float32、float64；0 到 5 维；前向和反向
        - 输入为整数时报错
    """
    plan = document.section("tests")
    if plan is None or is_empty(plan) or not proposes_paddle_api(document):
        return
    if _INHERITED.search(plan.text) or _is_elsewhere(plan):
        return
    missing = _needed(document) - _stated(document, plan)
    # A design that names no dtype at all is told so once, by the rule for its parameters.
    counted = missing - {"dtype"} if without_dtypes(document) else missing
    gaps = [group for group in _GROUPS if group & counted]
    # Reviewers let one gap pass where the API is made of others, which have tests of their own.
    is_lopsided = any(not group <= missing for group in gaps)
    if missing and (len(gaps) > 1 or is_lopsided or has_new_kernel(document)):
        names = [pair for item, pair in _ITEMS.items() if item in missing]
        yield Problem(
            document.at(plan.heading),
            f"The test plan should also state: {', '.join(en for en, _ in names)}.",
            f"测试方案还应写明：{'、'.join(zh for _, zh in names)}。",
        )
