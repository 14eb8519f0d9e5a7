"""Writes what a survey found: the tables of docs/frameworks.md, and a baseline for each backend."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import survey
from faults import KINDS, Fault, Seen, faults_of

from opcheck.cli.output import write_file
from opcheck.conformance.model import Cause, Report
from opcheck.conformance.operators import built_in
from opcheck.conformance.triage import baseline_file
from opcheck.conformance.triage.baseline import SHIPPED

ROOT = Path(__file__).parents[3]
PAGE = ROOT / "docs" / "frameworks.md"
MARK = "<!-- scripts/experiments/frameworks/run.py writes all that follows. -->\n"
FUNCTIONS_MARK = "<!-- scripts/experiments/frameworks/functions.py writes this table. -->\n"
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
        self.offered.update(result.op for result in ran if result.op in built_in())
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
        write_file(SHIPPED / f"{self.backend}.toml", text)

    @property
    def not_run(self) -> str:
        left = {op: survey.dtypes_left(self.backend, op) for op in built_in()}
        whole = [op for op, dtypes in left.items() if len(dtypes) == len(built_in()[op].dtypes)]
        counts = Counter(dtype for op in self.offered for dtype in left[op])
        parts = [f"{dtype} of {count}" for dtype, count in counts.most_common()]
        return ", ".join([*parts, *(f"`{op}`" for op in whole)]) or "nothing"


def _line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def _table(header: str, rows: Iterable[Iterable[object]]) -> list[str]:
    columns = header.split(", ")
    return [_line(columns), _line(["---"] * len(columns)), *map(_line, rows)]


def _example(fault: Fault) -> str:
    return "<br>".join(f"`{line}`" for line in fault.got.strip().splitlines())


def _row(fault: Fault, ops: Sequence[str], seen: Seen) -> list[str]:
    got = seen.got.partition(":")[0] if seen.failed else seen.got
    if fault.kind == "lax" and not seen.failed:
        got = "a result"
    exact = "an error" if fault.kind == "lax" else seen.exact or "a result"
    operators, name = ", ".join(dict.fromkeys(ops)), NAMES[fault.backend]
    return [KINDS[fault.kind], name, operators, fault.says, _example(fault), got, exact]


def write_functions(found: Iterable[tuple[Fault, Sequence[str], Seen]]) -> None:
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(FUNCTIONS_MARK)
    rows = ([kind, *others] for kind, _, *others in (_row(*one) for one in found))
    table = "\n".join(_table("Kind, Functions, Fault, Example, Gives, Should give", rows))
    write_file(PAGE, f"{before}{FUNCTIONS_MARK}\n{table}\n\n{MARK}{rest.partition(MARK)[2]}")


def _cells(line: str) -> list[str]:
    return [cell.replace(r"\|", "|") for cell in line[2:-2].split(" | ")]


def write_page(findings: Sequence[Findings], seen: dict[Fault, Seen]) -> None:
    """The other backends keep their rows, each in the table where its fault now belongs."""
    introduction, _, tables = PAGE.read_text(encoding="utf-8").partition(MARK)
    old = [_cells(line) for line in tables.splitlines() if line.startswith("| ")]
    runs = {b: next(row for row in old if row[0].startswith(f"{b} ")) for b in NAMES}
    rows = {b: [row[:7] for row in old if row[1] == name] for b, name in NAMES.items()}
    for f in findings:
        runs[f.backend] = [f.version, str(len(f.offered)), str(len(f.entries)), f.not_run]
        rows[f.backend] = [_row(fault, ops, seen[fault]) for fault, ops in f.ops_of.items()]
    counts, faults, documented = [], [], []
    for backend, run in runs.items():
        excuses = {(f.says, _example(f)): f.documented for f in faults_of(backend)}
        excused = [[*row, text] for row in rows[backend] if (text := excuses[row[3], row[4]])]
        others = [row for row in rows[backend] if not excuses[row[3], row[4]]]
        counts.append([*run[:3], len(others), len(excused), run[-1]])
        faults += others
        documented += excused

    def serious_first(some: list[list[str]]) -> list[list[str]]:
        return sorted(some, key=lambda row: list(KINDS.values()).index(row[0]))

    columns = "Kind, Framework, Operators, {}, Example, Gives, {}"
    lines = [
        *("", "## What has run", ""),
        *_table("Framework, Operators, Causes, Faults, Documented, Not run", counts),
        *("", "## The faults", ""),
        *_table(columns.format("Fault", "Should give"), serious_first(faults)),
        *("", "## Documented behaviour", ""),
        *_table(columns.format("Behaviour", "Exact, Its documentation"), serious_first(documented)),
    ]
    write_file(PAGE, introduction + MARK + "\n".join(lines) + "\n")
