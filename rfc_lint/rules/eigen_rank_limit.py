import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.claims import mentions
from opcheck.rfc_lint.analysis.kernel_need import has_new_kernel
from opcheck.rfc_lint.analysis.kinds import is_optimizer
from opcheck.rfc_lint.analysis.vocabulary import CLAUSE, DENIAL, FOREIGN
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import search
from opcheck.rfc_lint.rule import Problem, rule

# To follow Eigen's method is not to call it, and its functions of scalars have no rank.
_EIGEN = re.compile(
    r"(?i)(?<![a-z_])eigen3?+"
    r"(?![a-z]|::(?:numext|half|bfloat16)|[ _-]?(?:val|vec|dec)"
    r"| ?中?的(?:处理方式|算法|公式)|'s (?:method|algorithm))"
)
_FIXED_RANK = re.compile(r"Eigen(?:Tensor<|::Tensor\b|::DSizes)")
_ANY_RANK = re.compile(r"(?i)任意维|展平|拉平|flatten|any rank|EigenVector")


@rule(
    "warning",
    zh="设计依赖 Eigen，却没有说明支持的维度。\n\n"
    "Eigen 张量的维数在编译期确定，基于它的 kernel 通常最多支持 6 维。"
    "优化器把参数都当作向量，不在此列。",
)
def eigen_rank_limit(document: Document) -> Iterator[Problem]:
    """The design relies on Eigen without stating the ranks that it supports.

    An Eigen tensor's rank is fixed at compile time, so such kernels usually stop at rank 6. An
    optimizer treats every parameter as a vector, and is not asked.

    Bad:

        kernel 基于 Eigen 实现。

    Good:

        kernel 先把输入展平为一维，再调用 Eigen，因此支持任意维度。
    """
    lines = document.body("design")
    if not any("eigen" in line.text.lower() for line in lines):
        return
    if not has_new_kernel(document) or is_optimizer(document):
        return
    places = list(search(_FIXED_RANK, (line for line in lines if line.is_code)))
    for line in document.prose("design"):
        for clause in CLAUSE.finditer(line.visible):
            name = _EIGEN.search(line.visible, *clause.span())
            if name and not DENIAL.search(clause[0]) and not FOREIGN.search(clause[0]):
                places.append(line.span(name))
    if places and not any(search(_ANY_RANK, lines)):
        stated = document.prose("design", "tests")
        if not any(kind == "rank" for line in stated for kind, _, _ in mentions(line.visible)):
            yield Problem(
                min(places, key=lambda place: place.line),
                "Eigen fixes a tensor's rank at compile time. State the ranks that the kernel "
                "supports, or flatten the input.",
                "Eigen 张量的维数在编译期确定。请写明 kernel 支持的维度，或先把输入展平。",
            )
