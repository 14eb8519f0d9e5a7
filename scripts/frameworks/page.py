"""Writes what a survey found: the tables of docs/frameworks.md, and a baseline for each backend."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import survey
from faults import KINDS, Fault, Seen, faults_of

from opcheck.cli.output import write_file
from opcheck.conformance.model import Cause, Report
from opcheck.conformance.operators import built_in
from opcheck.conformance.triage import baseline_file

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "frameworks.md"
MARK = "<!-- scripts/frameworks/run.py writes all that follows. -->\n"
NAMES = {
    "torch": "torch",
    "paddle": "Paddle",
    "jax": "JAX",
    "scipy": "SciPy",
    "onnxruntime": "ONNX Runtime",
}


def title_of(cause: Cause) -> str:
    return f"{cause.symptom} [{cause.description}]"


@dataclass
class Findings:
    """All of one backend's reports, with each cause put down to its faults."""

    backend: str
    ops_of: dict[Fault, list[str]]
    unexplained: list[Cause] = field(default_factory=list)
    entries: list[str] = field(default_factory=list)
    offered: set[str] = field(default_factory=set)
    version: str = ""

    @classmethod
    def read(cls, backend: str) -> "Findings":
        found = cls(backend, {fault: [] for fault in faults_of(backend)})
        for op in built_in():
            for report in survey.reports(backend, op):
                found._add(report)
        return found

    def _add(self, report: Report) -> None:
        ran = [result for result in report.results if result.ran]
        self.offered.update(result.op for result in ran)
        for cause in report.causes:
            (subject,) = report.subjects
            self.version = subject.version
            faults = [fault for fault in self.ops_of if fault.explains(cause.op, title_of(cause))]
            for fault in faults:
                self.ops_of[fault].append(cause.op)
            self.unexplained += [] if faults else [cause]
            reason = " ".join(fault.says for fault in faults)
            table = baseline_file.table_for(cause, ran, None, reason, subject, report.level)
            self.entries.append(table)

    def write_baseline(self) -> None:
        origin = f"# The faults of {self.version} that docs/frameworks.md lists.\n"
        text = "\n".join([origin + baseline_file.HEADER, *self.entries])
        write_file(ROOT / "baselines" / f"{self.backend}.toml", text)

    @property
    def not_run(self) -> str:
        left = {op: survey.dtypes_left(self.backend, op) for op in built_in()}
        whole = [op for op, dtypes in left.items() if len(dtypes) == len(built_in()[op].dtypes)]
        counts = Counter(dtype for op in self.offered for dtype in left[op])
        parts = [f"{dtype} of {count}" for dtype, count in counts.most_common()]
        return ", ".join([*parts, *(f"`{op}`" for op in whole)]) or "nothing"


def _line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def _table(header: str, lines: Iterable[str]) -> list[str]:
    columns = header.split(", ")
    return [_line(columns), _line(["---"] * len(columns)), *lines]


def _row(fault: Fault, ops: Sequence[str], seen: Seen) -> list[str]:
    example = "<br>".join(f"`{line}`" for line in fault.got.strip().splitlines())
    got = seen.got.partition(":")[0] if seen.failed else seen.got
    if fault.kind == "lax" and not seen.failed:
        got = "a result"
    exact = "an error" if fault.kind == "lax" else seen.exact or "a result"
    operators = ", ".join(dict.fromkeys(ops))
    return [KINDS[fault.kind], NAMES[fault.backend], operators, fault.says, example, got, exact]


def write_page(findings: Sequence[Findings], seen: dict[Fault, Seen]) -> None:
    """The rows of the other backends stay as they are."""
    introduction, _, tables = PAGE.read_text(encoding="utf-8").partition(MARK)
    lines = tables.splitlines()
    runs = {b: [line for line in lines if line.startswith(f"| {b} ")] for b in NAMES}
    faults = {b: [line for line in lines if f" | {NAMES[b]} | " in line] for b in NAMES}
    for f in findings:
        counts = [len(f.offered), len(f.entries), len(f.ops_of)]
        runs[f.backend] = [_line([f.version, *counts, f.not_run])]
        faults[f.backend] = [_line(_row(one, ops, seen[one])) for one, ops in f.ops_of.items()]
    serious_first = (
        line
        for kind in KINDS.values()
        for line in chain(*faults.values())
        if line.startswith(f"| {kind} | ")
    )
    lines = [
        *("", "## What has run", ""),
        *_table("Framework, Operators, Causes, Faults, Not run", chain(*runs.values())),
        *("", "## The faults", ""),
        *_table("Kind, Framework, Operators, Fault, Example, Gives, Should give", serious_first),
    ]
    write_file(PAGE, introduction + MARK + "\n".join(lines) + "\n")
