"""`opcheck gate`."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opcheck.cli.commands._options import config_option, output_option
from opcheck.cli.output import InputError, require_output
from opcheck.cli.running import deliver, engine, progress_bar
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.cli.config import Config
    from opcheck.cli.gate.git import Change
    from opcheck.cli.gate.settings import Settings


@click.command()
@click.option("--base", required=True, metavar="REF", help="The branch that the change goes into.")
@click.option(
    "--head",
    metavar="REF",
    envvar="PRE_COMMIT_TO_REF",
    help="Judge this commit. Default: what pre-commit is pushing, or else the working tree.",
)
@click.option("--strict", is_flag=True, help="Fail where the change asks less than its base.")
@click.option(
    "--pr-body",
    metavar="FILE",
    help="The pull request's description; - reads stdin. Default: GitHub's event file.",
)
@config_option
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
@output_option
def command(
    base: str,
    head: str | None,
    strict: bool,
    pr_body: str | None,
    config_path: Path | None,
    jobs: int | None,
    timeout: float | None,
    format_: str,
    output: Path | None,
) -> None:
    """Check what changed since the merge base with REF, as a reviewer would.

    Uncommitted changes count too. Exit status: 0 nothing wrong, or only something to review; 1 a
    step failed; 2 wrong usage, or a step that was due could not be done.
    """
    from opcheck.cli.gate.git import Change, find_root
    from opcheck.cli.gate.routine import gate, with_files
    from opcheck.cli.gate.settings import read_settings
    from opcheck.cli.gate.steps.documents import read_description

    root = find_root(Path.cwd())
    with _tidy_ending(), with_files(Change.since(base, root, head)) as (change, build_environ):
        config = _config(config_path, change)
        settings = read_settings(config, change.root)
        description = read_description(pr_body)
        if output and change.is_tracked(output):
            raise click.UsageError(f"--output would overwrite {output}, which git tracks.")
        if output:
            given = [config.path, pr_body, os.environ.get("GITHUB_EVENT_PATH")]
            require_output(output, [*filter(None, given), *_inputs(change, settings)])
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
                strict=strict,
                build_environ=build_environ,
            )
        deliver(result, format_, output)
    raise SystemExit(result.exit_status)


def _config(path: Path | None, change: "Change") -> "Config":
    """The settings of the head, which may be a copy of a commit."""
    from opcheck.cli.config import FILE_NAMES, load_config

    if change.is_working_tree:
        config = load_config(path)
    elif path is not None and path.resolve().is_relative_to(change.repository):
        config = load_config(change.root / path.resolve().relative_to(change.repository))
    elif path is not None:
        raise InputError(f"{path} is outside the repository {change.repository}. Move it inside.")
    else:
        config = load_config(
            start=change.root / Path.cwd().resolve().relative_to(change.repository)
        )
    if config.path is None or not (path or config.root.resolve().is_relative_to(change.root)):
        raise InputError(
            f"found no {FILE_NAMES[0]}, and no [tool.opcheck] in a pyproject.toml, from here up to "
            f'{change.repository}. Write one with rfcs = ["rfcs/**/*.md"] or a [[kernels]] entry '
            "(op, impl, paths), or name it with --config."
        )
    return config


def _inputs(change: "Change", settings: "Settings") -> list[Path]:
    """The files that the gate may read, though git does not track them."""
    from opcheck.cli.gate.patterns import is_compiled, matching
    from opcheck.cli.gate.selection.imports import ImportGraph

    patterns = [*settings.rfcs, *settings.designs]
    named = [*settings.specs, settings.baseline, settings.template]
    named += settings.coverage.reports if settings.coverage else ()
    if form := settings.lint.get("pr_template"):
        named.append(os.path.join(settings.folder, form))
    named += [file for kernel in settings.kernels for file in (*kernel.files, kernel.rfc)]
    named += matching(patterns, change.files)
    named += [path for path in change.files if path.endswith(".py") or is_compiled(path)]
    needs = ImportGraph(change.root, change.present).needs(filter(None, named))
    return [change.repository / path for path in needs.files]


@contextlib.contextmanager
def _tidy_ending() -> Iterator[None]:
    """CI cancels a job by SIGTERM, which would leave the copies of the tree behind."""

    def stop(number: int, _: object) -> None:
        for one in handled:  # A second one must not cut the tidying short.
            signal.signal(one, signal.SIG_IGN)
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    endings = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    handled = [one for one in endings if signal.getsignal(one) == signal.SIG_DFL]
    for one in handled:
        signal.signal(one, stop)
    try:
        yield
    finally:
        for one in handled:
            signal.signal(one, signal.SIG_DFL)


@contextlib.contextmanager
def _without_bytecode() -> Iterator[None]:
    """Importing a kernel's neighbours must not write into the repository."""
    was, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = was
