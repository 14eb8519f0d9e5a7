"""What kind of API a design proposes, since not every request applies to every kind."""

import re

from opcheck.rfc_lint.analysis.claims import mentions
from opcheck.rfc_lint.analysis.parameters import parameters
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, paddle_names
from opcheck.rfc_lint.parsing.document import Document, once

_NEW_API = re.compile(
    r"(?i)paddle\.[a-z]|(?:新增|增加|添加|扩充|实现|\badds?\b|\bnew\b)[^,。]{0,40}"
    r"(?:(?<![a-z])api|算子|接口|函数|operator|kernel|function)"
)
_PROJECT = re.compile(r"(?i)复现|数据集[^。]{0,60}(?:任务|精度|指标)|reproduc")
_SISTER = re.compile(
    r"(?<![A-Za-z0-9.])(?:(?i:cinn|tvm|fastdeploy|x2paddle|paddle2[a-z]+|ppsci"
    r"|paddle[ _-]?(?:science|nlp|ocr|speech|materials?|seg|clas|detection|mix|lite)))(?![A-Za-z])"
)
# Paddle's modules that manage devices, files and programs, and the names of things that do.
_MANAGING_MODULE = re.compile(
    r"(?i)\bpaddle\.(?:\w+\.){0,3}(?:device|cuda|io|hub|utils(?<!nn\.utils)|profiler|sysconfig"
    r"|callbacks|onnx|jit|version|datasets|lr|multiprocessing|fleet)(?![a-z_])"
)
_MANAGING_NAME = re.compile(
    r"(?:reset|load|save|download|enable|disable|register|clear|print)(?:_\w+)?"
    r"|\w*(?:Dataset|Sampler|Loader|Dict|List|Scheduler|LR|Hook|Stream|Event|Guard|_guard|_hook)"
)
_ASKS = re.compile(r"(?:is|has|can)_\w*[a-z]|[a-z]info|\w+_dim|ndim|nnz|element_size")
_ACCESSES = re.compile(r"[gs]et_\w*[a-z]")
_DTYPE_PARAMETER = re.compile(r"(?:\w+_)?d?types?\d?")
_MAKES_TENSOR = frozenset(("dtype", "shape", "size"))
_MOVES = re.compile(
    r"(?i)(?:设备|device|place)[^。]{0,12}(?:切换|转换|迁移|拷贝)"
    r"|(?:拷贝|复制|移动|[迁转]移|搬运?)[^。]{0,8}[到至][^。]{0,8}(?:设备|[cgxn]pu|[内显]存|device)"
    r"|\b(?:moves?|cop(?:y|ies)|transfers?) .{0,30}\bto .{0,20}(?:device|[cgxn]pu|memory)"
)
_RETURNS_NOTHING = re.compile(r"(?i)-> ?None\b|无返回值|没有返回值|returns nothing")
_RANDOM = re.compile(r"(?i)rand|dropout|normal(?!i)|gaussian(?!_?nll)|uniform|bernoulli|sample")
_PASSES_ON = re.compile(r"(?i)dropout|sample|nll|loss")
_DISCRETE = re.compile(
    r"(?i)is_?(?!tft)[a-z_]+|(?:logical|bitwise|count)_\w+|any|all|allclose|signbit"
    r"|(?:not_)?equal(?:_all)?|arg\w+|\w+_indices|histogram\w*|bucketize|searchsorted"
)
_RANK_IN_NAME = re.compile(r"(?i)[a-z_][123]d$")
_AT_LEAST = re.compile(r"(?i)至少|以上|大于|>|≥|任[意何]|多维|at least|or more|\bany\b")
_VECTOR = re.compile(r"(?i)向量|\bvectors?\b")
_OF_VECTORS = re.compile(r"(?i)(?:一维|1-?D|one-dimensional)\s?的?\s?(?:张量|tensor|向量|序列)")


def _paths(document: Document) -> str:
    return " ".join([subject(document).head, *(s.path for s in parameters(document).signatures)])


@once
def proposes_api(document: Document) -> bool:
    """Some RFCs plan other work, such as a tool or the reproduction of a paper."""
    own, row = subject(document), document.row("api")
    if document.section("overview") is None or own.signatures:
        return True
    if own.names and "paddle." in own.head.lower():
        return True
    if any(_PROJECT.search(line.visible) for line in document.prose("overview", "tests")):
        return False
    title = [document.title] if document.title else []
    return bool(row and own.names and not document.is_hint(row.line)) or any(
        _NEW_API.search(line.visible) for line in [*title, *document.prose("overview")]
    )


@once
def is_for_sister_project(document: Document) -> bool:
    """Whether its head says that it is for the compiler, a toolkit or a converter.

    Those borrow Paddle's template, and have their own conventions, operators and tests.
    """
    status = document.section("status")
    head = [*filter(None, [document.title]), *(row.line for row in document.rows.values())]
    texts = [document.file_name, *(line.visible for line in head)]
    is_named = any(map(_SISTER.search, [*texts, status.heading.title if status else ""]))
    return is_named and not any(s.path.startswith("paddle.") for s in subject(document).signatures)


def proposes_paddle_api(document: Document) -> bool:
    """Whether what Paddle's reviewers ask of the framework's own APIs applies."""
    return proposes_api(document) and not is_for_sister_project(document)


@once
def is_utility(document: Document) -> bool:
    """Whether it manages something, as a loader, a container or a counter of memory does."""
    own, found = subject(document), parameters(document)
    # Work on a whole module names no API, and says in its overview which module it is.
    overview = [] if found.signatures else [line.visible for line in document.prose("overview")]
    if _MANAGING_MODULE.search(" ".join([_paths(document), *overview])):
        return True
    if own.names and all(map(_MANAGING_NAME.fullmatch, own.names)):
        return True
    # A function that takes no tensor and returns nothing has nothing to compute.
    ends = [document.lines[s.end[0] - 1] for s in found.signatures]
    return (
        not (found.takes_tensor or own.is_layer)
        and bool(ends)
        and all(_RETURNS_NOTHING.search(line.text) for line in ends)
    )


def handles_values(document: Document) -> bool:
    """Whether it is an API that makes or moves values, which have a dtype and a device."""
    # Another project's template may have no overview, and no place for the API's name.
    is_named = bool(subject(document).names) or document.section("overview") is None
    is_api = is_named and proposes_paddle_api(document)
    return is_api and not (is_utility(document) or is_query(document))


def computes(document: Document) -> bool:
    """Whether it is an API that works out the values of a tensor."""
    return handles_values(document) and not moves_data(document)


def is_optimizer(document: Document) -> bool:
    return "optimizer" in _paths(document)


def is_distribution(document: Document) -> bool:
    return "distribution" in _paths(document).lower()


def is_random(document: Document) -> bool:
    """Whether it draws its result, which no reference can then repeat."""
    own = subject(document)
    # A distribution's densities do have references.
    return bool(own.names) and not is_distribution(document) and all(map(_RANDOM.search, own.names))


def may_have_gradient(document: Document) -> bool:
    """Not so for what makes, draws or updates a tensor, or returns truth values or integers."""
    own = subject(document)
    is_discrete = bool(own.names) and all(map(_DISCRETE.fullmatch, own.names))
    # Dropout draws only which of its inputs to pass on.
    is_drawn = is_random(document) and not any(map(_PASSES_ON.search, own.names))
    return (
        computes(document)
        and (parameters(document).takes_tensor or own.is_layer)
        and not (is_discrete or is_drawn or own.is_in_place)
        and not (is_optimizer(document) or is_distribution(document))
    )


def takes_dtypes(document: Document) -> bool:
    """Whether every parameter is a dtype, as for `finfo` and `promote_types`."""
    names = parameters(document).declared
    return bool(names) and all(map(_DTYPE_PARAMETER.fullmatch, names))


@once
def is_query(document: Document) -> bool:
    """Whether it reads or sets a property, and so runs on no device and in no graph."""
    found = parameters(document)
    is_plain = not found.takes_tensor and _MAKES_TENSOR.isdisjoint(found.declared)
    # `is_nan` is only another spelling of the operator `isnan`.
    names = [paddle_names().get(fold(name), name) for name in subject(document).names]
    queries = [_ASKS.fullmatch(name) or (is_plain and _ACCESSES.fullmatch(name)) for name in names]
    return takes_dtypes(document) or (bool(queries) and all(queries))


@once
def moves_data(document: Document) -> bool:
    """Whether its goal is to put a tensor on another device, or in other memory."""
    return any(_MOVES.search(line.visible) for line in document.prose("overview"))


def has_fixed_rank(document: Document) -> bool:
    """Whether its name or its tensors' descriptions say which ranks it takes, or else its goal."""
    found = parameters(document)
    if any(map(_RANK_IN_NAME.search, subject(document).names)):
        return True
    first = next(iter(found.declared or found.by_name), "").lower()
    text = " ".join(entry.text for entry in found.by_name.get(first, []))
    if _VECTOR.search(text) or any(kind == "rank" for kind, _, _ in mentions(text)):
        return not _AT_LEAST.search(text)
    goal = "\n".join(line.visible for line in document.prose("overview"))
    return bool(_OF_VECTORS.search(goal)) and not _AT_LEAST.search(goal)
