"""What a design says of its kernels: whether there are new ones, their names, and their yaml."""

import re
from dataclasses import dataclass, field

from opcheck.rfc_lint.analysis.vocabulary import CLAUSE, DENIAL, FOREIGN, fold
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Heading, Line, Span

_OP = r"(?:kernel|核函数|算子|(?<![a-z_])op(?:erator)?s?(?![a-z_(]))"
_NEW = re.compile(
    r"(?i)(?:新增|添加|增加|编写|开发|实现|设计|注册|完成|写|\b(?:add|new|write|implement|register)\w*)"
    r"[^,。]{0,40}?(?:kernel|核函数|大算子|(?:c\+\+|cuda|cpu|gpu|底层) ?(?:算子|op\b))"
    rf"|(?:单独|自行|重新)(?:设计|实现|开发).{{0,8}}{_OP}|phi/kernels|phi ?(?:计算|算子)库"
)
_REUSE = re.compile(r"(?i)已有|现有|复用|组合|调用|已经|existing|reuse|compos")
_NONE_NEEDED = re.compile(
    rf"(?i)(?:不涉及|无需|不需要?|不再|不用|不必|不单独|不考虑|无须|\bno\b|\bnot\b|without)[^,。]{{0,16}}{_OP}"
)
_OP_HEADING = re.compile(rf"(?i)底层|{_OP}")
_CLASS_NAME = re.compile(r"(?<![A-Za-z0-9_])([A-Z][A-Za-z0-9]{1,60})Kernel(?:Impl)?(?![A-Za-z0-9])")
_FILE_NAME = re.compile(r"(?<![A-Za-z0-9_])([a-z][a-z0-9_]{1,60})_kernel(?![a-z])|[a-z]Functor")
_YAML_START = re.compile(r"[\s-]*(op|api|backward_op|backward_api)\s*:\s*([A-Za-z_]\w*)\s*$")
_YAML_KEY = re.compile(r"\s*([a-z_]+)\s*:(?!:)")
_YAML_NAME = re.compile(r"\{[^{}]*\}?|([A-Za-z_]\w*)")


@dataclass
class YamlEntry:
    """One operator's entry in Paddle's yaml. A field of `kernel` has a key like `kernel.func`."""

    name: str
    is_backward: bool
    fields: dict[str, list[Span]] = field(default_factory=dict)


@once
def yaml_entries(document: Document) -> list[YamlEntry]:
    """Read line by line, because what authors paste is seldom valid yaml."""
    entries: list[YamlEntry] = []
    inside, group, current = False, "", ""
    for line in document.body("design"):
        if start := _YAML_START.match(line.text):
            entries.append(YamlEntry(start[2], start[1].startswith("backward")))
            inside, group, current = True, "", ""
        elif line.kind in ("fence", "heading") or not line.text.partition("#")[0].isascii():
            inside = False
        elif inside:
            if name := _YAML_KEY.match(line.text):
                group = name[1] if name[1] in ("kernel", "infer_meta") else group
                current = f"{group}.func" if name[1] == "func" else name[1]
            values = _YAML_NAME.finditer(line.text.partition("#")[0], name.end() if name else 0)
            entries[-1].fields.setdefault(current, []).extend(line.span(v) for v in values if v[1])
    return entries


@once
def kernel_names(document: Document) -> set[str]:
    """The C++ kernels that the design names, folded: `IsnanCooKernel` gives `isnancoo`."""
    names = {m for line in document.body("design") for m in _CLASS_NAME.findall(line.text)}
    return {re.sub("cpu|gpu|cuda", "", fold(name)) for name in names}


def names_kernel_loosely(document: Document) -> bool:
    """Whether it names the kernel's file or its functor."""
    return any(_FILE_NAME.search(line.text) for line in document.body("design"))


def operator_heading(document: Document) -> Heading | None:
    design = document.section("design")
    return (
        next((h for h in design.subheadings if _OP_HEADING.search(h.title)), None)
        if design
        else None
    )


def _announces(line: Line) -> bool:
    return line.kind != "heading" and any(
        _NEW.search(clause)
        and not (DENIAL.search(clause) or _REUSE.search(clause) or FOREIGN.search(clause))
        for clause in CLAUSE.findall(line.visible)
    )


@once
def has_new_kernel(document: Document) -> bool:
    design = document.prose("design")
    if yaml_entries(document) or any(
        _CLASS_NAME.search(line.text) for line in document.body("design") if line.is_code
    ):
        return True
    if any(_NONE_NEEDED.search(line.visible) for line in design):
        return False
    # The comparison describes other frameworks too, so only what it says of Paddle counts.
    decisions = [
        line
        for line in document.prose("comparison")
        if re.search("(?i)paddle|飞桨", line.text) and not FOREIGN.search(line.text)
    ]
    return any(map(_announces, [*design, *document.prose("overview"), *decisions]))
