import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kernel_need import has_new_kernel
from opcheck.rfc_lint.analysis.kernels import (
    LIBRARY_CALL,
    OPERATOR,
    names_kernel,
    operator_heading,
    own_design,
    yaml_entries,
)
from opcheck.rfc_lint.analysis.kinds import computes, is_query, may_have_gradient
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Line, search
from opcheck.rfc_lint.rule import Problem, rule

# Before the yaml files, an operator was registered in C++.
_REGISTERED = re.compile(r"_op\.cc|REGISTER_OPERATOR|OpMaker|\bop\s?:\s?\w")
_YAML = re.compile(r"(?i)ya?ml")
_STEPS = re.compile(
    r"(?i)遍历|逐[元个行]|公式|算法|步骤|排序|求和|求导|偏导|累[加乘]|转[换置化]|展开|取出"
    r"|映射|重排|赋值|拷贝|复制|迭代|递推"
    r"|乘以|除以|相[加减乘除]|二分|调用.{1,30}(?:库|得到|求|计算)|计算(?:过程|方[法式]|出)"
    r"|逻辑[:为如是]|梯度[为是]|\$"
    r"|for each|algorithm|formula|loop|iterat|element-?wise|\bsort|\bsum\b|multipl|divid"
    r"|comput|evaluat"
)
_STATEMENT = re.compile(r"\b(?:for|while|if) ?\(|[\w\])] ?[-+*]?= ?[^=,]+;")
_LIKE_ANOTHER = re.compile(
    r"(?i)已有的.{1,40}(?:逻辑|算法).{0,6}(?:一样|相同|一致)|same algorithm as"
    rf"|(?:参[考照]|仿照|模仿)[^,。]{{0,30}}{OPERATOR}"
    r"|实现[^,。]{0,6}参[考照] ?(?:mindspore|(?:py)?torch|tensorflow|scipy|numpy)"
    r"|[与和][^,。]{0,12}[已现]有的[^,。]{1,30}(?:统一|一致|相同)|paddle\.[^,。]{1,60}组合"
)
_BACKWARD = re.compile(
    r"(?i)反向|后向(?!替换|代)|梯度|求导|导数|可[导微]|backward(?! subst| compat)"
    r"|(?<!stop_)grad|derivative|differentiable"
)
_NO_BACKWARD = re.compile(
    r"(?i)(?:没有|无需?|不需要?|不支持|不涉及)[^,。]{0,6}(?:反向|梯度)|不可[导微]"
    r"|no (?:backward|gradient)|not differentiable"
)


def _has_algorithm(lines: list[Line]) -> bool:
    return any(
        _STATEMENT.search(line.text[:400])
        if line.is_code
        else line.kind == "math" or (line.kind != "heading" and _STEPS.search(line.text))
        for line in lines
    )


def _missing(document: Document) -> Iterator[tuple[str, str]]:
    lines = own_design(document)
    # An operator that is extended keeps its signature, its yaml and its backward.
    is_new = not subject(document).extends
    if is_new and not names_kernel(document):
        yield "its name and signature", "名称和函数签名"
    if is_new and not yaml_entries(document) and not any(search(_REGISTERED, lines)):
        yield "its yaml entry", "yaml 配置"
    is_borrowed = any(search(_LIKE_ANOTHER, lines)) or any(search(LIBRARY_CALL, lines))
    if computes(document) and not (is_borrowed or _has_algorithm(lines)):
        yield "its algorithm on CPU and GPU", "CPU 和 GPU 上的算法"
    is_settled = any(search(_BACKWARD, lines)) or any(
        search(_NO_BACKWARD, document.prose("overview", "tests"))
    )
    if is_new and may_have_gradient(document) and not is_settled:
        yield "its backward, or why it has none", "反向的设计（或没有反向的原因）"


@rule(
    "warning",
    zh="需要新的 kernel，却没有给出它的设计。\n\n应写明名称、yaml 配置、前向和反向的算法。"
    "任何一节提到新增 kernel、在 C++ 中或用 LAPACK 等库计算，"
    "或调用同名的 `_C_ops`，都算新的 kernel；"
    "扩展已有算子时只要求算法。引用其他算子的 yaml 不算给出了配置。"
    "稀疏 kernel 还要同时说明 COO 和 CSR。",
)
def kernel_design_missing(document: Document) -> Iterator[Problem]:
    """A new kernel lacks a name, a yaml entry, an algorithm or a backward.

    The kernel is what reviewers most need to judge before the code is written. A design has one if
    any section announces it, if it computes in C++ or with a library such as LAPACK, or if it calls
    `_C_ops` under its own name. Of an operator that is only extended, just the algorithm is asked.
    The yaml of another operator, quoted as a model, is not the entry. A sparse kernel's design must
    also cover both COO and CSR, if only to say that one is left out.

    Bad:

        新增一个 kernel，放在 phi 中。

    Good:

        新增 `SincKernel`，逐元素计算 sin(πx)/(πx)；反向 `SincGradKernel` 使用其导数。
        - op : sinc
          kernel :
            func : sinc
          backward : sinc_grad
    """
    design = document.section("design")
    if design is None or not has_new_kernel(document):
        return
    where = document.at(operator_heading(document) or design.heading)
    missing = list(_missing(document))
    if [en for en, _ in missing] == ["its yaml entry"]:
        where = next(search(_YAML, design.prose), where)
    if subject(document).is_sparse and not is_query(document):
        text = "\n".join(
            line.text for line in document.body("overview", "status", "design", "tests")
        )
        for layout in ("COO", "CSR"):
            if not re.search(
                rf"{layout}|{layout.title()}(?![a-z])|(?<![A-Za-z]){layout.lower()}(?![a-z])", text
            ):
                missing.append((f"how it treats {layout}", f"对 {layout} 格式的处理"))
    if missing:
        yield Problem(
            where,
            f"The kernel's design should also give: {'; '.join(en for en, _ in missing)}.",
            f"kernel 的设计还应写明：{'；'.join(zh for _, zh in missing)}。",
        )
