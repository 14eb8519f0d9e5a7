"""`opcheck report`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli.commands._options import FILE, output_option
from opcheck.cli.output import InputError, emit, require_output
from opcheck.cli.running import engine
from opcheck.conformance.files import BadInput, read_file, read_limited
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.conformance.model import Report
    from opcheck.reports.storage import Saved


@click.command()
@click.argument("results", metavar="RESULTS.json", type=click.Path(allow_dash=True, path_type=Path))
@click.option("--format", "format_", type=click.Choice(formats.FORMATS), default="text")
@click.option("--against", type=FILE, metavar="OLD.json", help="Show what changed since this run.")
@click.option(
    "--bench",
    "benchmarks",
    type=FILE,
    multiple=True,
    metavar="BENCH.json",
    help="Put this benchmark's ratios on the HTML page. Repeatable.",
)
@output_option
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
    require_output(output, filter(None, (results, against, *benchmarks)))
    from opcheck.conformance.model import BenchResult, Report
    from opcheck.reports import rendering
    from opcheck.reports.comparison import compare
    from opcheck.reports.gate_result import GateResult

    with engine():
        formats.require(format_)
        shown: rendering.Shown
        if against:
            shown = compare(_run_in(results), _run_in(against), f"{results} against {against}")
        else:
            shown = _open(results)
        if benchmarks and not isinstance(shown, Report | GateResult):
            raise InputError("--bench goes with the results of a run or a gate")
        timings = []
        for path in benchmarks:
            if not isinstance(timed := _open(path), BenchResult):
                raise InputError(f"{path} is not the JSON of `opcheck bench`")
            timings.append(timed)
        text = rendering.render(shown, format_, benchmarks=timings)
    emit(text, output)
    raise SystemExit(rendering.exit_status(shown))


def _open(path: Path) -> "Saved":
    from opcheck.reports import storage

    try:
        if path == Path("-"):
            return storage.read(read_limited(sys.stdin.buffer, "a report"))
        return storage.read(read_file(path, "a report"))
    except BadInput as error:
        raise InputError(f"{path} is {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except storage.UnreadableReport as error:
        raise InputError(f"cannot open {path}: {error}") from None


def _run_in(path: Path) -> "Report":
    from opcheck.conformance.model import Report
    from opcheck.reports.gate_result import GateResult

    saved = _open(path)
    run = saved.report if isinstance(saved, GateResult) else saved
    if not isinstance(run, Report):
        raise InputError(f"--against compares the results of runs, and {path} holds none")
    return run
