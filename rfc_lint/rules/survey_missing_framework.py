import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import computes, proposes_paddle_api, takes_dtypes
from opcheck.rfc_lint.analysis.outline import is_empty
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule

_FRAMEWORKS = {
    "PyTorch": re.compile(r"torch|aten[/:]|py[ort]{3}ch"),
    "TensorFlow": re.compile(r"tenso?r? ?flow|keras|tf(?<![a-z]tf)p?(?![a-z])"),
    "NumPy/SciPy": re.compile(r"numpy|scipy|(?<![a-z])np\."),
}
_NO_OTHERS = re.compile(
    r"(?:无|没有|未)[^,。]{0,4}其[他它][^,。]{0,6}(?:框架|库)"
    r"|其[他它余][^,。]{0,6}(?:框架|库)[^,。]{0,6}(?:无|没有|未|不)"
    r"|(?:框架|库|业[内界])[^,。]{0,4}[仅只]有?[ `]{0,2}(?:pytorch|tensorflow|numpy|scipy)"
    r"|no other (?:framework|librar)|only (?:pytorch|tensorflow|numpy|scipy) (?:has|offers)"
)
_NOT_APPLICABLE = re.compile(r"(?i)\W*(?:不涉及|不适用|n/a|not applicable)\W*")
_LACKS = re.compile(
    r"(?i)(?:tensorflow|numpy|scipy|torch)[^,。]{0,16}(?:没有|暂?[无未]|不支持|has no|lacks)"
)


@rule(
    "warning",
    zh="业内方案调研漏掉了 PyTorch、TensorFlow 或 NumPy/SciPy。\n\n"
    "某个框架没有对应功能时，写明这一点即可。"
    "类、损失函数、优化器和不做计算的 API 不要求调研 NumPy；原位 API 不要求调研 TensorFlow。",
)
def survey_missing_framework(document: Document) -> Iterator[Problem]:
    """The survey omits PyTorch, TensorFlow or NumPy/SciPy.

    Reviewers want the design set against all three. That one of them lacks the feature is an
    answer too. NumPy is not asked of classes, losses, optimizers or an API that computes nothing,
    nor TensorFlow, whose tensors cannot change, of an in-place API.

    Bad:

        PyTorch 中有 `torch.sinc`。

    Good:

        PyTorch 中有 `torch.sinc`，NumPy 中有 `numpy.sinc`，TensorFlow 没有对应的 API。
    """
    survey = document.section("survey")
    if survey is None or is_empty(survey) or not proposes_paddle_api(document):
        return
    if not computes(document) and _NOT_APPLICABLE.fullmatch(survey.text[:80]):
        return
    lines = [line for line in document.body("survey", "comparison") if not document.is_hint(line)]
    # That a framework lacks the feature may be said in any section.
    elsewhere = document.prose("overview", "status", "design")
    lines += [line for line in elsewhere if _LACKS.search(line.text) and not document.is_hint(line)]
    # That one framework's source imports NumPy is no survey of NumPy.
    prose = "\n".join(line.text for line in lines if not line.is_code).lower()
    everything = "\n".join(line.text for line in lines).lower()
    is_numeric = takes_dtypes(document) or computes(document)
    numpy_applies = is_numeric and not subject(document).is_layer
    missing = [
        name
        for name, sign in _FRAMEWORKS.items()
        if not sign.search(prose if name == "NumPy/SciPy" else everything)
        and (name != "NumPy/SciPy" or numpy_applies)
        and not (name == "TensorFlow" and subject(document).is_in_place)
    ]
    if missing and not _NO_OTHERS.search(prose):
        yield Problem(
            document.at(survey.heading),
            f"The survey omits {', '.join(missing)}. Say how it is done there, or that it is not.",
            f"调研缺少 {'、'.join(missing)}。请说明其做法，或写明没有对应功能。",
        )
