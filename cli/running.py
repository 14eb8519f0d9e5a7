"""What the commands that run the engine share: errors, progress, and delivery of the report."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opcheck.cli.output import InputError, emit
from opcheck.conformance.errors import UsageError
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.conformance.results import Report


@contextlib.contextmanager
def engine() -> Iterator[None]:
    """Turns the engine's refusals into exit status 2, and keeps users' specs off stdout."""
    # This process computes nothing heavy, and BLAS threads would spin on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except UsageError as error:
        raise InputError(str(error)) from None


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A function of (what, done, total) that draws on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda what, done, total: bar.update(
            task, description=what, completed=done, total=total or None
        )


def deliver(report: "Report", format_: str, output: Path | None) -> None:
    """Write the report. When it goes to a file, the terminal still gets the verdict."""
    from opcheck.reports import matrix, results_text

    if format_ == "text" and output is None and sys.stdout.isatty():
        width, colour = shutil.get_terminal_size().columns, not os.environ.get("NO_COLOR")
        emit(results_text.render(report, width=max(width, 60), colour=colour), None)
        return
    emit(formats.render(report, format_), output)
    if output is not None:
        print(
            f"{matrix.verdict(report)} {matrix.counts_line(report)}; see {output}", file=sys.stderr
        )
