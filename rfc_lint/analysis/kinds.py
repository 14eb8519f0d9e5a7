"""What kind of API a design proposes, since not every request applies to every kind."""

import re

from opcheck.rfc_lint.analysis.claims import mentions
from opcheck.rfc_lint.analysis.parameters import parameters
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, paddle_names
from opcheck.rfc_lint.parsing.document import Document

_ASKS = re.compile(r"(?:is|has|can)_\w*[a-z]|[a-z]info")
_ACCESSES = re.compile(r"[gs]et_\w*[a-z]")
_DTYPE_PARAMETER = re.compile(r"(?:\w+_)?d?types?\d?")
_MAKES_TENSOR = frozenset(("dtype", "shape", "size"))
_MOVES = re.compile(
    r"(?i)(?:设备|device|place)[^。]{0,12}(?:切换|转换|迁移|拷贝)"
    r"|(?:拷贝|复制|移动|[迁转]移|搬运?)[^。]{0,8}[到至][^。]{0,8}(?:设备|[cgxn]pu|[内显]存|device)"
    r"|\b(?:moves?|cop(?:y|ies)|transfers?) .{0,30}\bto .{0,20}(?:device|[cgxn]pu|memory)"
)
_AT_LEAST = re.compile(r"(?i)至少|以上|大于|>|≥|任[意何]|多维|at least|or more|\bany\b")
_VECTOR = re.compile(r"(?i)向量|\bvectors?\b")
_OF_VECTORS = re.compile(r"(?i)(?:一维|1-?D|one-dimensional)\s?的?\s?(?:张量|tensor|向量|序列)")


def takes_dtypes(document: Document) -> bool:
    """Whether every parameter is a dtype, as for `finfo` and `promote_types`."""
    names = parameters(document).declared
    return bool(names) and all(map(_DTYPE_PARAMETER.fullmatch, names))


def is_query(document: Document) -> bool:
    """Whether it reads or sets a property, and so runs on no device and in no graph."""
    found = parameters(document)
    is_plain = not found.takes_tensor and _MAKES_TENSOR.isdisjoint(found.declared)
    # `is_nan` is only another spelling of the operator `isnan`.
    names = [paddle_names().get(fold(name), name) for name in subject(document).names]
    queries = [_ASKS.fullmatch(name) or (is_plain and _ACCESSES.fullmatch(name)) for name in names]
    return takes_dtypes(document) or (bool(queries) and all(queries))


def moves_data(document: Document) -> bool:
    """Whether its goal is to put a tensor on another device, or in other memory."""
    return any(_MOVES.search(line.visible) for line in document.prose("overview"))


def has_fixed_rank(document: Document) -> bool:
    """Whether its first parameter's description says which ranks it takes, or else its goal."""
    found = parameters(document)
    first = next(iter(found.declared), "").lower()
    text = " ".join(entry.text for entry in found.by_name.get(first, []))
    if _VECTOR.search(text) or any(kind == "rank" for kind, _, _ in mentions(text)):
        return not _AT_LEAST.search(text)
    goal = "\n".join(line.visible for line in document.prose("overview"))
    return bool(_OF_VECTORS.search(goal)) and not _AT_LEAST.search(goal)
