import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import proposes_paddle_api
from opcheck.rfc_lint.analysis.vocabulary import DENIAL
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Span, search
from opcheck.rfc_lint.rule import Problem, rule

_FRAMEWORK = re.compile(
    r"(?i)(?<![a-z])(?:(?:py)?torch|tensorflow|mindspore|jax|mxnet|oneflow|keras|tfp?(?=\.))"
    r"(?![a-z])"
)
_IMPORT = re.compile(r"^\s*(?:import|from) (?:torch|tensorflow|mindspore|jax|mxnet|oneflow)\w*")
_COMPARES = re.compile(
    r"(?i)对比|比较|比对|一致|对齐|相同|对照|对标|标准|基准|作为参考|为参考|误差"
    r"|compar|match|against|reference|same as|agree|consistent|align|baseline"
)
_OFFLINE = re.compile(r"(?i)本地|线下|离线|offline|locally")
_EXPERIMENT = re.compile(r"(?i)实验|\bexperiments?\b")
_RESULTS = re.compile("(?:实验|对比)结果:|实验结果")
_ELSEWHERE = re.compile(
    rf"{_OFFLINE.pattern}|性能|速度|耗时|speed|perform|不[能可]|无法|不依赖|不使用|不引入"
    r"|而[不非]|instead of"
)
_SENTENCE = re.compile(r"(?:[^。;.]|\.(?=\w))+")


@once
def unavailable_references(document: Document) -> list[Span]:
    lines = document.body("tests")
    # Code that the text calls an experiment is no unit test.
    offline = any(_OFFLINE.search(line.text) or _EXPERIMENT.search(line.text) for line in lines)
    places = list(search(_IMPORT, (line for line in lines if line.is_code and not offline)))
    for line in (line for line in lines if not line.is_code and not _RESULTS.search(line.text)):
        for sentence in _SENTENCE.finditer(line.visible):
            name = _FRAMEWORK.search(line.visible, *sentence.span())
            if name and _COMPARES.search(sentence[0]) and not _ELSEWHERE.search(sentence[0]):
                denied = DENIAL.search(line.visible, max(0, name.start() - 12), name.start())
                places += [] if denied else [line.span(name)]
    return places


@rule(
    "warning",
    zh="测试方案与单测中无法导入的框架对比。\n\n"
    "飞桨的单测只能使用 NumPy 和 SciPy，不能导入 PyTorch、TensorFlow 或 MindSpore。",
)
def test_reference_unavailable(document: Document) -> Iterator[Problem]:
    """The test plan compares with a framework that unit tests cannot import.

    Paddle's unit tests have NumPy and SciPy, and no PyTorch, TensorFlow or MindSpore.

    Bad:

        - 结果与 torch.sinc 一致

    Good:

        - 结果与 numpy.sinc 一致
    """
    for place in unavailable_references(document) if proposes_paddle_api(document) else ():
        yield Problem(
            place,
            "Unit tests cannot import this framework. Compare with NumPy or SciPy, or with a "
            "reference written in them.",
            "单测中无法导入这个框架。请改为与 NumPy、SciPy 或用它们写的参考实现对比。",
        )
