"""Makes mutants of the kernels' source, and keeps them in mutants.csv."""

import csv
import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass

from binding import SOURCES, compiled

FROZEN = SOURCES.parent / "mutants.csv"
_FOR_EACH_KERNEL = 27
_FLOAT = r"(?<![\w.])(?!0\.0f)(\d+\.\d+f)"
# By kind of fault: a pattern within one line, and what takes its place.
_EDITS = {
    "bounds and masks": [
        (r" < ", " <= "),
        (r" <= ", " < "),
        (r" >= ", " > "),
        (r"(?<=; )(\w+ <=? [^;]+);", r"\1 - 1;"),
        (r"(?<=; )(\w+) < (\w+); (\+\+)", r"\1 < min(\2, 1024); \3"),
        (r"(?<=; )(\w+) < (\w+); (\w+ \+= kBlock)", r"\1 + kBlock <= \2; \3"),
        (r"(?<=for \(Index )(\w+) = 0;", r"\1 = 1;"),
        (r"(?<=, )\w+ (<|>=) \w+(?=[,)])", "true"),
        (r"min\((start \+ kBlock|kBlock), [^()]+\)", r"\1"),
        (r" \+ kBlock - 1\)", ")"),
        (r" && \w+ (<|>=) \w+", ""),
    ],
    "indices and strides": [
        (r"\w+\.stride\[\d\]", "1"),
        (r"(\w+)\.stride\[0\]", r"\1.size[1]"),
        (r"(\w+)\.stride\[1\]", r"\1.size[2]"),
        (r"(\w+)\.stride\[1\]", r"\1.stride[0]"),
        (r"\b[gt]\.stride", "x.stride"),
        (r"\b[kv]\.stride", "q.stride"),
        (r"\bb\.stride", "a.stride"),
        (r"\bsin\.stride", "cos.stride"),
        (r"\b(start|first|top|left) \+ (lane|member|i|j)\b", r"\2"),
        (r"\[(row|unit|col|channel)\]", "[0]"),
        (r"\b(row|head|batch|plane|channel) \* ", "0 * "),
    ],
    "operators": [
        (r" \+ ", " - "),
        (r" - ", " + "),
        (r" \* (?!\w+\.stride)", " + "),
        (r" / ", " * "),
        (r" [+*]= ", " = "),
        (r" && ", " || "),
        (r" != ", " == "),
        (r"fmaxf", "fminf"),
        (r"\b(exp|log)f", r"\g<1>2f"),
        (r"fabsf|sqrtf", ""),
    ],
    "constants": [
        (_FLOAT, r"(\1 * 1.1f)"),
        (_FLOAT, r"(\1 * 1.001f)", "float"),
        (r"(?<=\+ )eps", "0.0f"),
        (r"(?<=\+ )eps", "1e-6f"),
        (r"\bdelta\b", "1.0f", "float"),
        (r"(?<=/ )(n|count|rows|used)\b", r"(\1 + 1)"),
        (r"\b([12])\b(?![.\]])", r"(\1 + 1)"),
        (r"== kIgnored", "<= 0"),
    ],
    "initial values": [
        (r"-kInf|kLowest", "0.0f"),
        (r"-kInf|kLowest", "-1e4f"),
        (r"(?<=[=,] )0\.0f", "1.0f"),
        (r"(?<=[=,] )0\.0f", "1e-4f"),
        (r"= \{\};", "= {1.0f};"),
        (r"float (\w+(\[\w+\])*) = (0\.0f|\{\});", r"static float \1 = \3;"),
    ],
    "dropped statements": [
        (r"(?<=  )(if \(.*\) continue|(\*?\w+(\[.*?\])* [+*]?= |store\(|product\().*);$", ";"),
    ],
    "narrower dtypes": [
        (r"(?<=  )float (\w+(\[\w+\])* = (0\.0f|\{\}))", r"Bf16 \1"),
        # In a 16-bit kernel, the formula itself rounds what is not a running total.
        (r"(?<=const )float (\w+ =)", r"_Float16 \1", "float"),
        (r"(?<=  const )Index (base|place|id|label|other|col) =", r"short \1 ="),
    ],
}


@dataclass(frozen=True)
class Mutant:
    kernel: str
    kind: str
    line: int
    column: int
    old: str
    new: str

    @property
    def name(self) -> str:
        return f"{self.kernel}:{self.line}:{self.column} {self.new}".strip()

    @property
    def source(self) -> str:
        lines = source_of(self.kernel).splitlines()
        text = lines[self.line - 1]
        if not text.startswith(self.old, self.column):
            raise ValueError(f"{self.kernel}.cpp has changed since its mutants were made")
        lines[self.line - 1] = text[: self.column] + self.new + text[self.column + len(self.old) :]
        return "\n".join(lines)

    @property
    def is_in_backward(self) -> bool:
        return "void backward" in "".join(source_of(self.kernel).splitlines()[: self.line])


def source_of(kernel: str) -> str:
    return (SOURCES / f"{kernel}.cpp").read_text()


def _candidates(kernel: str, kind: str) -> Iterator[Mutant]:
    source = source_of(kernel)
    for number, line in enumerate(source.splitlines(), 1):
        # Neither declarations nor the step of a loop, without which it would never end.
        is_statement = line.startswith("  ") and not re.search(
            r"\bfloat\* |Tensor<|\bfloat\)", line
        )
        end = line.rfind(";") + 20 * (kind == "bounds and masks") if "for (" in line else len(line)
        for pattern, replacement, *dtype in _EDITS[kind] if is_statement else ():
            if all(f"using T = {x};" in source for x in dtype):
                for match in re.finditer(pattern, line[:end]):
                    new = match.expand(replacement)
                    yield Mutant(kernel, kind, number, match.start(), match[0], new)


def made_from(kernel: str) -> list[Mutant]:
    """A seeded sample that takes the kinds in turn. Each compiles, to code that is new."""
    seen = {library.read_bytes() for library in [compiled(source_of(kernel))] if library}

    def distinct(kind: str) -> Iterator[Mutant]:
        candidates = list(_candidates(kernel, kind))
        random.Random(f"{kernel}/{kind}").shuffle(candidates)
        for mutant in candidates:
            if (library := compiled(mutant.source)) and library.read_bytes() not in seen:
                seen.add(library.read_bytes())
                yield mutant

    in_turn = filter(
        None, itertools.chain.from_iterable(itertools.zip_longest(*map(distinct, _EDITS)))
    )
    return sorted(itertools.islice(in_turn, _FOR_EACH_KERNEL), key=lambda m: (m.line, m.column))


def freeze(mutants: list[Mutant]) -> None:
    with FROZEN.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(astuple, mutants))


def frozen() -> list[Mutant]:
    return [
        Mutant(kernel, kind, int(line), int(column), old, new)
        for kernel, kind, line, column, old, new in csv.reader(FROZEN.read_text().splitlines())
    ]
