"""`opcheck gate`."""

import contextlib
import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli.output import InputError, emit
from opcheck.cli.running import engine, progress_bar
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.reports.gate import GateResult

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--base", required=True, metavar="REF", help="The branch that the change goes into.")
@click.option(
    "--pr-body",
    metavar="FILE",
    help="The pull request's description; - reads stdin. Default: GitHub's event file.",
)
@click.option(
    "--config",
    "config_path",
    type=FILE,
    help="The settings. Default: the nearest opcheck.toml or pyproject.toml.",
)
@click.option(
    "--jobs", type=click.IntRange(1), help="Cases at a time. Default: the cores, at most 8."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    metavar="SECONDS",
    help="For one call of a kernel. Default: 30.",
)
@click.option("--format", "format_", type=click.Choice(formats.FORMATS), default="text")
@click.option("--output", type=FILE, help="Write the report here.")
def command(
    base: str,
    pr_body: str | None,
    config_path: Path | None,
    jobs: int | None,
    timeout: float | None,
    format_: str,
    output: Path | None,
) -> None:
    """Check what changed since the merge base with REF, as a reviewer would.

    Uncommitted changes count too. Exit status: 0 nothing wrong; 1 a step failed; 2 wrong usage, or
    a step that was due could not be done.
    """
    from opcheck.cli.config import load_config
    from opcheck.cli.gate.documents import read_description
    from opcheck.cli.gate.git import Change, find_root
    from opcheck.cli.gate.routine import gate
    from opcheck.cli.gate.settings import read_settings

    root = find_root(Path.cwd())
    config = load_config(config_path)
    change = Change.since(base, root)
    if config.path is None:
        raise InputError(
            f"found no opcheck.toml, and no [tool.opcheck] in a pyproject.toml, from here up to "
            f'{root}. Write one with rfcs = ["rfcs/**/*.md"] or a [[kernels]] entry (op, impl, '
            "paths), or name it with --config."
        )
    settings = read_settings(config, root)
    description = read_description(pr_body)
    if output and change.is_tracked(output):
        raise click.UsageError(f"--output would overwrite {output}, which git tracks.")
    with engine(), _without_bytecode(), progress_bar() as progress:
        formats.require(format_)
        result = gate(
            base,
            change,
            config,
            settings,
            description,
            progress=progress,
            jobs=jobs,
            timeout=timeout,
        )
    _deliver(result, format_, output)
    raise SystemExit(result.exit_status)


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    """Importing a kernel's neighbours must not write into the repository."""
    was, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = was


def _deliver(result: "GateResult", format_: str, output: Path | None) -> None:
    from opcheck.reports import gate_text

    if format_ == "text" and output is None and sys.stdout.isatty():
        width, colour = shutil.get_terminal_size().columns, not os.environ.get("NO_COLOR")
        emit(gate_text.render(result, width=max(width, 60), colour=colour), None)
        return
    emit(importlib.import_module(f"opcheck.reports.gate_{format_}").render(result), output)
    if output is not None:
        click.echo(f"{result.verdict} {result.summary}; see {output}", err=True)
