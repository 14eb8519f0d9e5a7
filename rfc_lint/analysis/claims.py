"""What a test plan promises, each promise with its line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from opcheck.rfc_lint.parsing.document import Document, Section
from opcheck.rfc_lint.parsing.markdown import Line
from opcheck.rfc_lint.parsing.template import Template, default_template

ClaimKind = Literal["dtype", "device", "mode", "rank", "backward"]

# `\b` is of no use beside Chinese, whose characters count as letters.
_DTYPE = re.compile(
    r"(?<![a-z])(bfloat|bf|float|fp|uint|int|complex)\s?(\d{1,3}(?:\s?/\s?\d{1,3}){0,4})(?!\d)"
    r"|(?<![a-z])(bool|double|half)(?:ean)?(?![a-z]|[ _-]?(?:grad|back|check))"
)
_FAMILIES = {"bf": "bfloat", "fp": "float"}
_ALIASES = {"double": "float64", "half": "float16", "bool": "bool"}
_KNOWN_DTYPES = re.compile(r"bfloat16|float(16|32|64)|u?int(8|16|32|64)|complex(64|128)")
_WORDS: dict[tuple[ClaimKind, str], re.Pattern[str]] = {
    ("device", "cpu"): re.compile(r"(?<![a-z])cpu"),
    ("device", "cuda"): re.compile(r"(?<![a-z])(?:gpu|cuda)"),
    ("mode", "eager"): re.compile(
        r"动态图|动[、/和与]?静|静[、/和与]?动|动态\s?[、/和与及,]\s?静态|静态图?\s?[、/和与及,]\s?动态"
        r"|dygraph|dynamic(?! shape)|eager|imperative"
    ),
    ("mode", "static"): re.compile(
        r"静态图|动[、/和与转]?静|静[、/和与]?动|动态图?\s?[、/和与及,]\s?静态(?!图)|静态\s?[、/和与及,]\s?动态"
        r"|static(?! shape|method|_cast)|(?<![a-z])pir(?![a-z])"
    ),
    ("backward", "backward"): re.compile(
        r"反向|后向|前反|梯度|求导|导数|backward|(?<![a-z])(?<!stop_)(?<!no_)grad(?!u)|autograd"
    ),
}
_NUMERALS = "零一二三四五六七八九十"
_RANK = re.compile(
    r"(?<![a-z\d_.])(\d{1,2})\s?-?d(?:im|(?![a-z0-9]))"
    # "第 2 维" and "最后一维" pick an axis; they state no rank.
    rf"|(?<![\d.第某每任这同单])(?<!第 |最后|其中)(\d{{1,2}}|[{_NUMERALS}])\s?(?:维|个维度)"
    r"|(?:ranks?|ndim|维度数?|维数|秩|dimensions?)"
    r"(?:[ :=<为是从]|最[高大多]|不超过|范围|up to|from|of|is|at most){0,8}"
    r"(?:\d\s?(?:[-~到至]|to)\s?)?(\d{1,2})(?![\d*x×]|\.\d)"
)
_DENIAL = re.compile(
    r"不支持|不需要?|无需|无须|没有|不涉及|不测|不考虑|不存在|不可[导微]|不包?[括含]|无(?=反向|梯度)"
    r"|\b(?:not|no|without|unsupported|except)\b|n't"
)
_REFUSAL = re.compile(
    r"报错|抛出|异常|非法|\braises?\b|typeerror|valueerror|\brejected\b|\brefused\b"
)
_ON_DTYPES = re.compile("dtype|数据类型|data type")
_BULLET = re.compile(r"[-*+] |\d+[.)、]")
_CLAUSE = re.compile(r"(?:(?!但是?|\bbut\b)[^。;.()]|\.(?=\w))+")


@dataclass(frozen=True)
class Claim:
    """One promise of a test plan, at the place where it is first made.

    `value` is a dtype's name, `cpu` or `cuda`, `eager` or `static`, the highest rank in digits,
    or `backward`.
    """

    kind: ClaimKind
    value: str
    line: int
    column: int


def dtypes_in(text: str) -> Iterator[tuple[str, int]]:
    """Each dtype that lower-case `text` names, as NumPy spells it, with its offset."""
    for match in _DTYPE.finditer(text):
        if match[3]:
            yield _ALIASES[match[3]], match.start()
            continue
        for bits in re.findall(r"\d+", match[2]):
            if _KNOWN_DTYPES.fullmatch(name := _FAMILIES.get(match[1], match[1]) + bits):
                yield name, match.start()


def _lower(text: str) -> str:
    return text.replace("İ", "I").lower()  # The one letter that would grow, and shift the offsets.


def mentions(text: str) -> Iterator[tuple[ClaimKind, str, int]]:
    """The kind, value and offset of all that `text` names, whether to promise or to deny it."""
    text = _lower(text)
    for name, offset in dtypes_in(text):
        yield "dtype", name, offset
    for (kind, value), pattern in _WORDS.items():
        for match in pattern.finditer(text):
            yield kind, value, match.start()
    for match in _RANK.finditer(text):
        digits = match[match.lastindex or 0]
        rank = _NUMERALS.index(digits) if digits in _NUMERALS else int(digits)
        yield "rank", str(rank), match.start()


def _denied(text: str) -> list[bool]:
    """For each offset, whether its phrase denies something or describes a refusal."""
    denied = [False] * len(text)
    for clause in _CLAUSE.finditer(text):
        phrases = clause[0].split(",")
        # In "for an int32 input, it raises" the subject stands before the refusal, and in
        # "these raise: int32, bool" after it. "float32 is right, int32 raises" has two subjects.
        refusal = next((i for i, phrase in enumerate(phrases) if _REFUSAL.search(phrase)), None)
        if refusal and not any(mentions(phrases[refusal])):
            refusal = 0
        start = clause.start()
        for index, phrase in enumerate(phrases):
            if _DENIAL.search(phrase) or (refusal is not None and index >= refusal):
                denied[start : start + len(phrase)] = [True] * len(phrase)
            start += len(phrase) + 1
    return denied


def _promising_lines(plan: Section) -> Iterator[Line]:
    """The plan's prose, less what is listed under "unsupported:" or "error cases"."""
    muted_below: tuple[int, int] | None = None
    for line in plan.lines:
        if line.text and line.kind in ("prose", "heading", "quote"):
            text = line.visible.lower()
            body = text.lstrip()
            hashes = len(body) - len(body.lstrip("#"))
            depth = (
                (0, hashes) if hashes else (1 + bool(_BULLET.match(body)), len(text) - len(body))
            )
            if muted_below is None or depth <= muted_below:
                introduces = body.endswith(":") or len(body) < 24
                label = body.rpartition(",")[2] if body.endswith(":") else body
                mutes = introduces and (_DENIAL.search(label) or _REFUSAL.search(body))
                muted_below = depth if mutes else None
                yield line


def _claims(document: Document, plan: Section) -> list[Claim]:
    first: dict[tuple[ClaimKind, str], Claim] = {}
    for line in _promising_lines(plan):
        text = _lower(line.visible)
        found = list(mentions(text))
        denied = _denied(text) if found else []
        # A lone bool is likelier the type of a flag than a dtype.
        on_dtypes = _ON_DTYPES.search(text) or any(
            k == "dtype" and v != "bool" for k, v, _ in found
        )
        for kind, value, offset in found:
            if not denied[offset] and (value != "bool" or on_dtypes):
                column = document.page.raw[line.number - 1].column(offset)
                first.setdefault((kind, value), Claim(kind, value, line.number, column))
    highest = max((int(value) for kind, value in first if kind == "rank"), default=0)
    kept = [c for c in first.values() if c.kind != "rank" or int(c.value) == highest]
    return sorted(kept, key=lambda claim: (claim.line, claim.column))


def read_claims(text: str, *, template: Template | None = None) -> list[Claim]:
    """What a document's test plan claims, in order. "float16 is not supported" claims nothing."""
    document = Document(text, "", template or default_template())
    plan = document.section("tests")
    return _claims(document, plan) if plan else []
