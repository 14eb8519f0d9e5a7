"""What a design says of its kernels: their names, their signatures, and their yaml."""

import re
from dataclasses import dataclass, field

from opcheck.rfc_lint.analysis.outline import lines_under
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.analysis.vocabulary import fold, paddle_names
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.parsing.markdown import Heading, Line, Span

OPERATOR = r"(?:kernel(?![_ ]?size)|核函数|算子|(?<![a-z_])op(?:erator)?s?(?![a-z_(]))"
# Python cannot call these libraries: only a kernel can.
LIBRARY_CALL = re.compile(
    r"(?i)(?:调用|\bcalls?\b)[^,。]{0,12}(?:lapack|cusolver|cublas|cusparse|cudnn|cufft)"
)
_OP_HEADING = re.compile(rf"(?i)底层|c\+\+|{OPERATOR}")
_CLASS_NAME = re.compile(r"(?<![A-Za-z0-9_])([A-Z][A-Za-z0-9]{1,60})Kernel(?:Impl)?(?![A-Za-z0-9])")
_DECLARATION = re.compile(r"\bvoid +\w{1,60}Kernel\w{0,20} ?\(")
_IN_CPP = re.compile(r"[a-z]Functor|(?:Dense|Sparse(?:Coo|Csr))Tensor ?[&*]|__global__")
_ARGUMENTS = re.compile(r"(?i)(?:入参|输入参数|\bargs|\barguments) ?:")
_YAML_START = re.compile(r"[\s-]*(op|api|backward_op|backward_api)\s*:\s*([A-Za-z_]\w*)\s*$")
_YAML_KEY = re.compile(r"\s*([a-z_]+)\s*:(?!:)")
_YAML_NAME = re.compile(r"\{[^{}]*\}?|([A-Za-z_]\w*)")


@dataclass
class YamlEntry:
    """One operator's entry in Paddle's yaml. A field of `kernel` has a key like `kernel.func`."""

    line: int
    name: str
    is_backward: bool
    fields: dict[str, list[Span]] = field(default_factory=dict)


@once
def _all_yaml_entries(document: Document) -> list[YamlEntry]:
    """Read line by line, because what authors paste is seldom valid yaml."""
    entries: list[YamlEntry] = []
    inside, group, current = False, "", ""
    for line in document.body("design"):
        if start := _YAML_START.match(line.text):
            entries.append(YamlEntry(line.number, start[2], start[1].startswith("backward")))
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
def _quoted_yaml_entries(document: Document) -> list[YamlEntry]:
    """The entries of operators that Paddle has already, which a design shows as a model."""
    own = subject(document)
    names = {entry.name: entry.name.removesuffix("_grad") for entry in _all_yaml_entries(document)}
    quoted = {
        name
        for name, forward in names.items()
        if own.names and not own.extends and fold(forward) in paddle_names()
        if not own.owns(forward.rstrip("_"))
    }
    return [entry for entry in _all_yaml_entries(document) if entry.name in quoted]


@once
def yaml_entries(document: Document) -> list[YamlEntry]:
    """The entries of the design's own operators."""
    quoted = {entry.line for entry in _quoted_yaml_entries(document)}
    return [entry for entry in _all_yaml_entries(document) if entry.line not in quoted]


def own_design(document: Document) -> list[Line]:
    """The design's lines, less the yaml that it quotes from other operators."""
    quoted = set()
    for entry in _quoted_yaml_entries(document):
        quoted |= {entry.line, *(span.line for spans in entry.fields.values() for span in spans)}
    return [line for line in document.body("design") if line.number not in quoted]


@once
def kernel_names(document: Document) -> set[str]:
    """The C++ kernels that the design names, folded: `IsnanCooKernel` gives `isnancoo`."""
    names = {m for line in document.body("design") for m in _CLASS_NAME.findall(line.text)}
    return {re.sub("cpu|gpu|cuda", "", fold(name)) for name in names}


def names_kernel(document: Document) -> bool:
    """Whether it gives a kernel's name, arguments or functor. The path of a file is not enough."""
    in_cpp = any(_IN_CPP.search(line.text) for line in document.body("design"))
    in_words = any(_ARGUMENTS.search(line.text) for line in operator_design(document))
    return in_cpp or in_words or bool(kernel_names(document) or yaml_entries(document))


def shows_kernel(document: Document) -> bool:
    """Whether the design holds a kernel's code or its yaml."""
    return bool(yaml_entries(document)) or any(
        (_CLASS_NAME if line.is_code else _DECLARATION).search(line.text)
        for line in document.body("design")
    )


def operator_design(document: Document) -> list[Line]:
    """What stands under the design's heading for the operator."""
    heading = operator_heading(document)
    return lines_under(document, "design", [heading]) if heading else []


def operator_heading(document: Document) -> Heading | None:
    design = document.section("design")
    return (
        next((h for h in design.subheadings if _OP_HEADING.search(h.title)), None)
        if design
        else None
    )
