"""What the commands that run the engine share: errors, progress, and delivery of the report."""

import contextlib
import gc
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from opcheck.cli.output import InputError, emit, require_output
from opcheck.conformance.files import printable
from opcheck.conformance.model import UsageError

if TYPE_CHECKING:
    from opcheck.reports.rendering import Shown


@contextlib.contextmanager
def engine() -> Iterator[None]:
    """Turns the engine's refusals into exit status 2, and keeps users' specs off stdout."""
    # This process computes nothing heavy, and BLAS threads would spin on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # It keeps hundreds of thousands of results, which the collector would walk again and again.
    gc.set_threshold(50_000)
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


def deliver(result: "Shown", format_: str, output: Path | None) -> None:
    """Write the report. When it goes to a file, the terminal still gets the verdict."""
    from opcheck.reports import rendering

    if format_ == "text" and output is None and sys.stdout.isatty():
        width, colour = shutil.get_terminal_size().columns, not os.environ.get("NO_COLOR")
        emit(rendering.render(result, "text", width=max(width, 60), colour=colour), None)
        return
    try:
        emit(rendering.render(result, format_), output)
    except InputError:
        print(printable(rendering.verdict_line(result)), file=sys.stderr)
        raise
    if output is not None:
        print(printable(f"{rendering.verdict_line(result)}; see {output}"), file=sys.stderr)


def require_report_file(
    output: Path | None, impl: str | None, *others: Path | str | None, is_script: bool = False
) -> None:
    """`require_output`, for a command that loads users' code."""
    where = (impl or "").rpartition(":")[0]
    module = where.replace(".", os.sep)
    files = [os.path.expanduser(file) for file in (where, *others) if file]
    for folder in ("", *sys.path) if where else ():
        files += [os.path.join(folder, module + end) for end in (".py", f"{os.sep}__init__.py")]
    require_output(output, filter(None, files))
    # Which other modules a kernel or a spec imports is not known before they run.
    if output and not is_script and output.resolve().suffix == ".py" and output.is_file():
        raise InputError(f"--output {output} would replace Python source with a report")
