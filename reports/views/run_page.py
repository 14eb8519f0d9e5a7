"""A run as a page. It shows cells and causes, not cases, so a large run makes no large page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from opcheck.conformance.model import DTYPES, EVERY_FAMILY, MODES, Report, Result, Subject
from opcheck.reports import blocks as b
from opcheck.reports.formats import html
from opcheck.reports.views import extents, layers, matrix, run_parts
from opcheck.reports.views.matrix import group_by, number, tally
from opcheck.reports.views.plots import Plot, error_plot, spread_plot

_SIGNS = {"pass": "✓", "fail": "✕", "known": "!", "unsupported": "–", "unavailable": "?"}
_PLOTTED = {"forward": "value", "grad": "gradient"}
_MOST_OPERATORS_UNFOLDED = 3

Judged = tuple[Subject, list[Result]]


@dataclass(frozen=True)
class _Cell:
    tone: b.Tone
    text: str
    hint: str


@dataclass(frozen=True, kw_only=True)
class _Row:
    op: str
    backend: str
    device: str
    anchor: str
    status: str
    cells: Sequence[_Cell | None]
    not_run: str


def blocks(report: Report) -> list[b.Block]:
    environment = run_parts.environment(report.environment)
    return [
        *sections(report),
        *([b.Heading("About this run"), *environment] if environment else []),
    ]


def sections(report: Report) -> list[b.Block]:
    by_op: dict[str, list[Judged]] = {}
    for subject, results in matrix.subjects(report):
        if any(result.family != EVERY_FAMILY for result in results):
            by_op.setdefault(subject.op, []).append((subject, results))
    anchors = {op: f"op-{place}" for place, op in enumerate(by_op)}
    blocks: list[b.Block] = [b.Heading("Matrix")]
    if by_op:
        blocks.append(_matrix([one for judged in by_op.values() for one in judged], anchors))
    blocks += [*run_parts.absent(report), *run_parts.remarks(report)]
    blocks += run_parts.claims(report)
    failures: dict[object, Result] = {(r.subject, r.id): r for r in report.results if r.problems}
    picture = partial(extents.picture, failures=failures)
    for heading, known in (("Failures", False), ("Known failures", True)):
        if folds := run_parts.cause_folds(report, known=known, picture=picture):
            blocks += [b.Heading(heading), *folds]
    if report.layers:
        plot = html.draw("plots", plots=[layers.plot(report.layers)])
        blocks += [b.Heading("Layers"), plot, *layers.folded(report, in_full=True)]
    if by_op:
        blocks += [b.Heading("Accuracy"), *run_parts.resolutions(report)]
    few = len(by_op) <= _MOST_OPERATORS_UNFOLDED
    return blocks + [_operator(judged, anchors[op], few) for op, judged in by_op.items()]


def _matrix(judged: Sequence[Judged], anchors: dict[str, str]) -> b.Drawing:
    seen = {(result.dtype, result.mode) for _, results in judged for result in results}
    dtypes = [dtype for dtype in DTYPES if any(dtype == pair[0] for pair in seen)]
    modes = [mode for mode in MODES if any(mode == pair[1] for pair in seen)]
    columns = [(dtype, mode) for dtype in dtypes for mode in modes]
    rows = []
    for subject, results in judged:
        devices = group_by(results, lambda result: result.device)
        # A device on which nothing ran takes a few words, not a row of empty cells.
        live = [d for d in devices if any(result.ran for result in devices[d])] or list(devices)
        idle = [f"{d} {tally(devices[d]).status}" for d in devices if d not in live]
        for device in live:
            cells = group_by(devices[device], lambda result: (result.dtype, result.mode))
            total = tally(devices[device])
            row = _Row(
                op=subject.op,
                backend=_label(subject),
                device=device,
                anchor=anchors[subject.op],
                status=total.status,
                cells=[_cell(cells[c], subject) if c in cells else None for c in columns],
                not_run=", ".join(filter(None, [matrix.not_run(total), *idle])),
            )
            rows.append(row)
    return html.draw("matrix", dtypes=dtypes, modes=modes, rows=rows)


def _label(subject: Subject) -> str:
    return f"{subject.impl} ({subject.backend})" if subject.impl else subject.backend


def _cell(results: Sequence[Result], subject: Subject) -> _Cell:
    cell = tally(results)
    text, hint = _SIGNS[cell.status], ", ".join(f"{n} {s}" for s, n in cell.counts.items())
    if cell.error is not None:
        hint += f"; error {number(cell.error)}, bound {number(cell.bound)} {subject.unit}"
        if cell.status == "pass":
            text = number(cell.error)
        elif cell.error > (cell.bound or 0):
            text += f" {number(cell.error)}"
    return _Cell(b.TONES[cell.status], text, hint)


def _operator(judged: Sequence[Judged], anchor: str, is_open: bool) -> b.Fold:
    plots = _error_plots(judged) or _spread_plots(judged)
    blocks: list[b.Block] = [html.draw("plots", plots=plots)] if plots else []
    summary: list[b.Span] = [b.Strong(judged[0][0].op)]
    for subject, results in judged:
        status = tally(results).status
        summary += [" ", b.Mark(f"{_SIGNS[status]} {_label(subject)}", b.TONES[status])]
        heading = (run_parts.status_mark(status), " ", matrix.title(subject))
        blocks.append(b.Fold(heading, run_parts.subject_details(subject, results)))
    status = tally([result for _, results in judged for result in results]).status
    return b.Fold(tuple(summary), blocks, open=is_open, anchor=anchor, status=status)


def _error_plots(judged: Sequence[Judged]) -> list[Plot]:
    plots = []
    widest = (r.bound or 0 for _, results in judged for r in results if r.profile)
    reach = max([1.0, *filter(math.isfinite, widest)])
    for subject, results in judged:
        profiled = [result for result in results if result.profile]
        for (device, check), members in group_by(profiled, lambda r: (r.device, r.check)).items():
            points = {
                dtype: [point for result in same for point in result.profile]
                for dtype, same in group_by(members, lambda result: result.dtype).items()
            }
            title = f"{_label(subject)} · {device} · {_PLOTTED.get(check, check)}, {subject.unit}"
            ascending = sorted(members, key=lambda result: result.bound or 0)
            bounds = {result.dtype: result.bound or 0 for result in ascending}
            plots.append(error_plot(title, points, bounds, reach=reach))
    return [plot for plot in plots if plot is not None]


def _spread_plots(judged: Sequence[Judged]) -> list[Plot]:
    shares: dict[tuple[str, str], dict[tuple[str, str], list[float]]] = {}
    for subject, results in judged:
        for result in results:
            # A bound of zero asks for equality, which leaves no spread to show.
            if result.check in _PLOTTED and result.error is not None and result.bound:
                rows = shares.setdefault((result.device, result.check), {})
                row = rows.setdefault((subject.impl or subject.backend, result.dtype), [])
                row.append(result.error / result.bound)
    return [
        spread_plot(f"{device} · {_PLOTTED[check]}", rows)
        for (device, check), rows in shares.items()
    ]
