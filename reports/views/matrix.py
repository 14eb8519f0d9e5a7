"""What every format shows of a run: the matrix of cells, and what was left out."""

import json
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from opcheck.conformance.model import (
    CHECKS,
    LAYERS,
    STATUSES,
    WHOLE_MODEL,
    Cause,
    CheckedClaim,
    Fault,
    OfSubject,
    Report,
    Result,
    Status,
    Subject,
    Witness,
    coverage_terms,
    gravest_first,
)
from opcheck.reports import blocks as b

K = TypeVar("K")
T = TypeVar("T")

CLAIM_TONES: dict[str, b.Tone] = {"broken": "bad", "unchecked": "muted", "met": "good"}
CLAIM_WORDS = {"met": "met", "broken": "BROKEN", "unchecked": "not checkable here"}


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@dataclass(frozen=True)
class Tally:
    """Any set of results in a few figures."""

    status: Status
    counts: Counter[str]
    error: float | None
    """The error that comes closest to its bound, or passes it furthest."""
    bound: float | None
    torch_error: float | None
    """torch's error on the case where it does worst, by the same yardstick."""
    ranks: tuple[int, ...]

    @property
    def ran(self) -> int:
        return self.counts["pass"] + self.counts["fail"] + self.counts["known"]


def _share(error: float | None, bound: float | None) -> float:
    return (error or 0.0) / bound if bound else math.inf if error else 0.0


def tally(results: Sequence[Result]) -> Tally:
    counts: Counter[str] = Counter(result.status for result in results)
    gravest: tuple[Status, ...] = ("fail", "known", "pass", "unavailable", "unsupported")
    measured = [result for result in results if result.error is not None]
    worst = max(measured, key=lambda r: _share(r.error, r.bound), default=None)
    beside = [result for result in results if result.torch_error is not None]
    second = max(beside, key=lambda r: _share(r.torch_error, r.bound or 1), default=None)
    return Tally(
        status=next(status for status in gravest if counts[status]),
        counts=counts,
        error=worst.error if worst else None,
        bound=worst.bound if worst else None,
        torch_error=second.torch_error if second else None,
        ranks=tuple(sorted({r.rank for r in results if r.ran and r.check != "invalid"})),
    )


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if 0 < value < 0.005:
        return "0.00"
    if not math.isfinite(value) or value == 0 or value >= 1e4:
        return f"{value:.1g}".replace("e+0", "e").replace("e+", "e")
    if value == int(value):
        return str(int(value))
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"


def spans(ranks: Sequence[int]) -> str:
    """(0, 1, 2, 5) as "0-2,5"."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def left_out(results: Iterable[Result]) -> list[tuple[str, int, str]]:
    """(status, cases, reason) for each reason why cases did not run."""
    counts = Counter((r.status, r.message) for r in results if not r.ran)
    return [(status, count, reason) for (status, reason), count in counts.most_common()]


def not_run(cell: Tally) -> str:
    statuses = ("unsupported", "unavailable")
    return ", ".join(f"{cell.counts[s]:,} {s}" for s in statuses if cell.counts[s])


def subjects(report: Report) -> list[tuple[Subject, list[Result]]]:
    """Each subject with its results. A report from another writer may describe no subject."""
    described = {subject.subject: subject for subject in report.subjects}
    grouped = group_by(report.results, lambda result: result.subject)
    for op, backend, impl in grouped:
        bare = Subject(op=op, backend=backend, impl=impl, bounds="", unit="")
        described.setdefault(bare.subject, bare)
    return [(subject, grouped[key]) for key, subject in described.items() if key in grouped]


def causes(report: Report) -> list[Cause]:
    """The report's causes, and one for each subject's failures that it has not grouped."""
    explained = {(cause.impl, id_) for cause in report.causes for id_ in cause.cases}
    loose = (r for r in report.failures if (r.impl, r.id) not in explained)
    more = map(_cause_of, group_by(loose, lambda r: r.subject).values())
    return list(gravest_first([*report.causes, *more]))


def _cause_of(failures: Sequence[Result]) -> Cause:
    first = failures[0]
    bare = Witness(id=first.id, inputs=None, params=first.params, message=first.message)
    return Cause(
        **first.naming,
        faults=(Fault("other", detail="fails"),),
        description="",
        cases=tuple(result.id for result in failures),
        witness=first.witness or bare,
    )


def rows(results: Sequence[Result]) -> dict[tuple[str, str, str], list[Result]]:
    """By dtype, device and mode. A device or mode on which nothing ran takes one row, the last."""
    live_devices = {result.device for result in results if result.ran}
    live = {(result.device, result.mode) for result in results if result.ran}

    def row_of(result: Result) -> tuple[str, str, str]:
        if (result.device, result.mode) in live:
            return result.dtype, result.device, result.mode
        return "all", result.device, result.mode if result.device in live_devices else "all"

    return dict(sorted(group_by(results, row_of).items(), key=lambda row: row[0][0] == "all"))


def title(subject: OfSubject) -> str:
    return " · ".join(part for part in (subject.op, subject.backend, subject.impl) if part)


def design_line(report: Report, cause: Cause) -> int | None:
    """In a design document: the line that raised, or else the one that defines the function."""
    defined = next((s.impl_line for s in report.subjects if s.subject == cause.subject), None)
    return cause.witness.line or defined


def design_place(report: Report, cause: Cause) -> list[str]:
    """`DESIGN.md:LINE`, if the function comes from a document."""
    line = design_line(report, cause)
    return [f"{cause.impl.rpartition(':')[0]}:{line}"] if line and cause.impl else []


def replay_command(report: Report, cause: Cause) -> str:
    options = next((s.replay for s in report.subjects if s.subject == cause.subject), ())
    return replay_line(cause.witness.id, options)


def replay_line(case_id: str, options: Sequence[str]) -> str:
    if case_id.split("/")[-2:-1] in ([LAYERS], [WHOLE_MODEL]):
        # A layer's input comes from a run of the whole model.
        return shlex.join(["opcheck", "run", *(word for word in options if word != "--formula")])
    return shlex.join(["opcheck", "replay", case_id, *options])


def verdict(report: Report) -> str:
    if report.failures or report.broken_claims:
        return "FAIL"
    if report.ok:
        return "PASS"
    has_run = report.coverage.lost or any(result.measured for result in report.results)
    return "INCOMPLETE" if has_run else "NOTHING CHECKED"


def without_unavailable(report: Report) -> Report:
    return replace(report, results=tuple(r for r in report.results if r.status != "unavailable"))


def counts_line(report: Report) -> str:
    summary = report.summary
    counts = [f"{summary[s]} {s}" for s in STATUSES if summary[s] or s in ("pass", "fail")]
    if report.ok and any(subject.is_own_reference for subject in report.subjects):
        counts.insert(0, "consistent")
    if declined := sum(result.declined for result in report.results):
        counts.append(f"{declined} declined by the kernel")
    interpreted = Counter(r.interpreter for r in report.results if r.ran and r.interpreter)
    counts += [f"{count} run on the CPU by {name}" for name, count in interpreted.items()]
    if broken := len(report.broken_claims):
        counts.append(f"{broken} broken claim{'s' * (broken > 1)}")
    counts += coverage_terms(report.coverage)
    contracts = dict.fromkeys(" ".join(s.contract) for s in report.subjects if s.contract)
    return ", ".join(counts) + "".join(f", with {contract}" for contract in contracts)


_LONGEST_INPUT = 220


def describe_input(witness: Witness, longest: int = _LONGEST_INPUT) -> str:
    """The arguments on one line: their values if these are short, or else their shapes."""
    params = [f"{name}={value!r}" for name, value in witness.params.items()]
    integers = [witness.integers] if witness.integers else []
    if witness.inputs is None:
        return ", ".join([witness.forms or "a large input", *integers, *params])
    values = [f"{name}={_values(array)}" for name, array in witness.inputs.items()]
    if sum(map(len, values)) > longest:
        shapes = [f"{name} of shape {tuple(a['shape'])}" for name, a in witness.inputs.items()]
        values = [witness.forms] if 0 < len(witness.forms) <= longest else shapes
        values += integers
    return ", ".join([*values, *params])


def _values(array: Mapping[str, Any]) -> str:
    def compact(values: Any) -> str:
        return json.dumps(values, separators=(",", ":")).replace('"', "")

    if "format" in array:
        parts = [f"{k} {compact(array[k])}" for k in ("indptr", "indices", "values") if k in array]
        return f"{array['format'].upper()}{tuple(array['shape'])} with {' '.join(parts)}"
    if 0 in array["shape"]:
        return f"empty{tuple(array['shape'])}"
    return compact(array["values"]) + (f" ({array['layout']})" if "layout" in array else "")


def stale_lines(report: Report) -> list[str]:
    return [f"No longer fails, so its baseline entry can go: {entry}" for entry in report.stale]


def claim_mark(claim: CheckedClaim) -> b.Mark:
    return b.Mark(CLAIM_WORDS[claim.status], CLAIM_TONES[claim.status])


def table(
    subject: Subject, results: Sequence[Result], cell: Callable[[Tally, str, bool], b.Line]
) -> b.Table:
    """`cell` is told the check, and whether torch's error belongs beside this subject's."""
    checks = [check for check in CHECKS if any(result.check == check for result in results)]
    beside = subject.backend != "torch" or subject.impl is not None
    lines: list[list[b.Line]] = []
    for key, members in rows(results).items():
        cells, whole = group_by(members, lambda result: result.check), tally(members)
        shown = [cell(tally(cells[c]), c, beside) if c in cells else "" for c in checks]
        if not whole.ran and len(whole.counts) == 1:
            shown = [b.Mark(whole.status, "muted"), *[""] * (len(checks) - 1)]
        lines.append([*key, *shown, spans(whole.ranks)])
    return b.Table(["dtype", "device", "mode", *checks, "ranks"], lines)
