"""`opcheck report`."""

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli.output import InputError, emit
from opcheck.cli.running import engine
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.conformance.results import Report
    from opcheck.reports.blocks import Document
    from opcheck.reports.saved import Saved

_FILE = click.Path(dir_okay=False, path_type=Path)

Writers = Mapping[str, Callable[[], str]]


@click.command()
@click.argument("results", metavar="RESULTS.json", type=click.Path(allow_dash=True, path_type=Path))
@click.option("--format", "format_", type=click.Choice(formats.FORMATS), default="text")
@click.option("--against", type=_FILE, metavar="OLD.json", help="Show what changed since this run.")
@click.option(
    "--bench",
    "benchmarks",
    type=_FILE,
    multiple=True,
    metavar="BENCH.json",
    help="Put this benchmark's ratios on the HTML page. Repeatable.",
)
@click.option("--output", type=_FILE, help="Write the report here.")
def command(
    results: Path,
    format_: str,
    against: Path | None,
    benchmarks: tuple[Path, ...],
    output: Path | None,
) -> None:
    """Show the saved JSON of a run, gate, sweep or benchmark in another format.

    The exit status is that of the saved verdict; with --against, 1 if anything broke.
    """
    if benchmarks and (format_ != "html" or against):
        raise click.UsageError("--bench goes with --format html, and not with --against.")
    for source in filter(None, (results, against, *benchmarks)):
        if output and output.is_file() and source.is_file() and output.samefile(source):
            raise click.UsageError(f"--output would overwrite {source}, which is being read.")
    with engine():
        formats.require(format_)
        if against:
            kind, writers, status = _comparison(results, against)
        else:
            kind, writers, status = _conversion(_open(results), benchmarks)
    if format_ not in writers:
        raise InputError(f"{kind} has no {format_} format. Choose from: {', '.join(writers)}.")
    emit(writers[format_](), output)
    raise SystemExit(status)


def _open(path: Path) -> "Saved":
    from opcheck.reports import saved
    from opcheck.reports.results_json import UnreadableReport

    try:
        with click.open_file(path, "rb") as file:
            return saved.read(file.read())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnreadableReport as error:
        raise InputError(f"cannot open {path}: {error}") from None


def _document_writers(document: "Document") -> Writers:
    from opcheck.reports import blocks_markdown, blocks_text, page

    writers = {"text": blocks_text, "markdown": blocks_markdown, "html": page}
    return {name: partial(writer.render, document) for name, writer in writers.items()}


def _conversion(saved: "Saved", benchmarks: tuple[Path, ...]) -> tuple[str, Writers, int]:
    """What the result is, the formats that it has, and its exit status."""
    from opcheck.conformance.bench.result import BenchResult
    from opcheck.conformance.results import Report
    from opcheck.reports import bench, bench_blocks, matrix, sweep_formats
    from opcheck.reports.gate import GateResult

    if isinstance(saved, Report | GateResult):
        extra = []
        for path in benchmarks:
            if not isinstance(timed := _open(path), BenchResult):
                raise InputError(f"{path} is not the JSON of `opcheck bench`")
            extra += bench_blocks.sections(timed)
        prefix = "results" if isinstance(saved, Report) else "gate"

        def write(name: str) -> str:
            render = importlib.import_module(f"opcheck.reports.{prefix}_{name}").render
            return str(render(saved, extra=extra) if extra else render(saved))

        if isinstance(saved, Report):
            status = {"PASS": 0, "FAIL": 1}.get(matrix.verdict(saved), 2)
        else:
            status = saved.exit_status
        return "a run", {name: partial(write, name) for name in formats.FORMATS}, status
    if benchmarks:
        raise InputError("--bench goes with the results of a run or a gate")
    writers: Writers
    if isinstance(saved, BenchResult):
        writers = {
            **_document_writers(bench_blocks.document(saved)),
            "text": partial(bench.bench_text, saved),
            "json": partial(bench.bench_json, saved),
        }
        return "a benchmark", writers, int(not bench_blocks.is_ok(saved))
    writers = {name: partial(render, saved) for name, render in sweep_formats.RENDERERS.items()}
    return "a sweep", writers, 0 if saved.ok else 1 if saved.failed else 2


def _run_in(path: Path) -> "Report":
    from opcheck.conformance.results import Report
    from opcheck.reports.gate import GateResult

    saved = _open(path)
    run = saved.report if isinstance(saved, GateResult) else saved
    if not isinstance(run, Report):
        raise InputError(f"--against compares the results of runs, and {path} holds none")
    return run


def _comparison(new: Path, old: Path) -> tuple[str, Writers, int]:
    from opcheck.reports import comparison_formats
    from opcheck.reports.comparison import compare

    comparison = compare(_run_in(new), _run_in(old))
    writers: Writers = {
        **_document_writers(comparison_formats.document(comparison, str(new), str(old))),
        "json": partial(comparison_formats.to_json, comparison),
    }
    return "a comparison", writers, int(not comparison.ok)
