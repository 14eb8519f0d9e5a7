import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kernels import YamlEntry, kernel_names, yaml_entries
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, identifiers
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.parsing.markdown import Span, search
from opcheck.rfc_lint.rule import Problem, rule, short

_RETURNS_BOOL = re.compile(
    r"(?i)(?:返回|输出|结果|\breturns?\b|\boutputs?\b|\bresult\b)(?:(?!输入|参数|input|float|int)"
    r"[^,。;]){0,24}?(?:布尔|bool)"
)
_PREDICATE = re.compile(
    r"is_?(?!tft)[a-z_]+|logical_\w+|any|all|allclose|signbit|(?:not_)?equal(?:_all)?"
)
_EXISTING_LAYOUT = re.compile(r"(?i)(?:已经?|仅仅?|只)(?:支持|实现|有)了? ?(coo|csr)")
_VARIANT = re.compile(r"coo|csr|dense|sparse|raw|double|grad")


def _is_bool(document: Document, entry: YamlEntry, *, alone: bool) -> bool:
    """What the text says of a result is known to be about this entry only if it is `alone`."""
    stated = alone and any(search(_RETURNS_BOOL, document.prose("overview", "design")))
    return stated or bool(_PREDICATE.fullmatch(entry.name))


def _unknown_kernels(document: Document, entries: list[YamlEntry]) -> Iterator[Span]:
    declared, own = kernel_names(document), subject(document).folded
    directions = {"grad" in name for name in declared}
    kernels = [kernel for entry in entries for kernel in entry.fields.get("kernel.func", [])]
    in_yaml = {kernel.line for kernel in kernels}
    prose = [line for line in document.prose("design", "status") if line.number not in in_yaml]
    mentioned = set(map(fold, identifiers(prose)))
    stems = {_VARIANT.sub("", name) for name in (*declared, *own)}
    existing = {m.lower() for line in prose for m in _EXISTING_LAYOUT.findall(line.visible)}
    for kernel in kernels:
        name = fold(kernel.text)
        stem = _VARIANT.sub("", name)
        if (
            name in declared
            or f"{name}dense" in declared
            or (name in mentioned and name not in own)
        ):
            continue
        # Where the design has no reason to show this kernel, only the operator can be compared.
        unshown = ("grad" in name) not in directions or any(layout in name for layout in existing)
        if not (unshown and (stem in stems or stem in mentioned)):
            yield kernel


@rule(
    "warning",
    zh="yaml 配置与设计矛盾。\n\n"
    "输出为 bool 的算子不能用 `UnchangedInferMeta`（它沿用输入的数据类型），也没有反向；"
    "yaml 中的 kernel 应是文档设计的那些。",
)
def kernel_yaml_inconsistent(document: Document) -> Iterator[Problem]:
    """A yaml entry contradicts the design.

    An operator with a bool output cannot use `UnchangedInferMeta`, which keeps the input's dtype,
    and has no backward. Each kernel in the entry should be one that the document names.

    Bad:

        - op : isinf
          infer_meta :
            func : UnchangedInferMeta
          backward : isinf_grad

    Good:

        - op : isinf
          infer_meta :
            func : IsfiniteInferMeta
    """
    entries = yaml_entries(document)
    forward = [entry for entry in entries if not entry.is_backward]
    for entry in forward:
        if not _is_bool(document, entry, alone=len(forward) == 1):
            continue
        for function in entry.fields.get("infer_meta.func", []):
            if function.text == "UnchangedInferMeta":
                yield Problem(
                    function,
                    f"'{entry.name}' returns bool, but UnchangedInferMeta keeps the input's dtype. "
                    "Use an InferMeta that sets the dtype to bool.",
                    f"“{entry.name}”的输出是 bool，而 UnchangedInferMeta 会沿用输入的数据类型。"
                    "请改用把类型设为 bool 的 InferMeta。",
                )
        for backward in entry.fields.get("backward", [])[:1]:
            yield Problem(
                backward,
                f"'{entry.name}' returns bool, which has no gradient. Delete its backward.",
                f"“{entry.name}”的输出是 bool，没有梯度。请删除 backward。",
            )
    for kernel in (
        _unknown_kernels(document, entries) if entries and not subject(document).extends else ()
    ):
        yield Problem(
            kernel,
            f"The yaml names the kernel '{short(kernel.text)}', which the design does not. "
            "Correct the name, or add that kernel's design.",
            f"yaml 中的 kernel“{short(kernel.text)}”在设计中没有出现。请改正名称，或补上它的设计。",
        )
