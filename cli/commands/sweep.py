"""`opcheck sweep`."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from opcheck.cli.output import InputError, emit, write_file
from opcheck.cli.running import engine, progress_bar
from opcheck.reports import formats
from opcheck.reports import sweep as reports

Command = Callable[..., None]

FILE = click.Path(dir_okay=False, path_type=Path)
_FORMATS = ("text", "json", "markdown", "html")


def _once(_context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    """`run` takes these several times over. Keeping only the last would pass what never ran."""
    if len(set(values)) > 1:
        raise click.UsageError(f"A sweep takes one {option.opts[0]}; run one for each.")
    return values[:1]


def _axis(flag: str, metavar: str, help_: str, **more: Any) -> Callable[[Command], Command]:
    return click.option(
        flag, f"{flag[2:]}s", multiple=True, callback=_once, metavar=metavar, help=help_, **more
    )


def _require_writable(path: Path) -> None:
    """A sweep can take an hour, which must not end in a report that has nowhere to go."""
    nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"cannot write {path}: {nearest} is read-only or is no folder")


@click.command()
@click.argument("op")
@_axis("--dtype", "D", "float16, bfloat16, float32, or float64 for a search.", required=True)
@_axis("--backend", "NAME", "native (default), torch, paddle, jax or scipy.")
@click.option(
    "--impl",
    metavar="FILE.py:FUNC",
    help="Judge this function, or MODULE:FUNC, on the arrays of --backend (default scipy).",
)
@click.option("--spec", "spec_files", multiple=True, metavar="FILE.py", help="Load your own specs.")
@_axis("--range", "LOW:HIGH", "Only these inputs, both ends included.")
@_axis("--check", "forward|grad", "The function (default) or its derivative.", default=["forward"])
@_axis("--device", "cpu|cuda", "Default: cpu.", default=["cpu"])
@_axis("--mode", "eager|static", "Default: eager.", default=["eager"])
@click.option("--bounds", metavar="standard|tight", help="Default: tight for native kernels only.")
@click.option(
    "--budget", type=click.IntRange(1), metavar="N", help="Inputs for a search. Default: 200000."
)
@click.option("--seed", default=0, help="Chooses the inputs of a search.")
@click.option("--checkpoint", type=FILE, help="Keep the progress here, and resume from it.")
@click.option("--jobs", type=int, help="Tasks at a time. Default: the cores.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one call. Default: 30.")
@click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
@click.option("--format", "format_", type=click.Choice(_FORMATS), default="text")
@click.option("--output", type=FILE, help="Write the report here.")
def command(
    op: str,
    impl: str | None,
    ranges: tuple[str, ...],
    budget: int | None,
    checkpoint: Path | None,
    scheduler: str | None,
    format_: str,
    output: Path | None,
    **choices: Any,
) -> None:
    """Try an elementwise operator on every input of a dtype."""
    if checkpoint and output and checkpoint.resolve() == output.resolve():
        raise click.UsageError("--checkpoint and --output name the same file.")
    if output:
        _require_writable(output)
    with engine(), contextlib.ExitStack() as stack:
        formats.require(format_)
        from opcheck.conformance import cluster
        from opcheck.conformance.implementation import Impl
        from opcheck.conformance.registry import find_spec, load_specs
        from opcheck.conformance.request import Request
        from opcheck.conformance.sweep.checkpoint import Checkpoint
        from opcheck.conformance.sweep.grid import parse_interval
        from opcheck.conformance.sweep.runner import Sweep, sweep

        request = Request(
            specs=[find_spec(op, load_specs(choices["spec_files"]))],
            impl=Impl.of(impl) if impl is not None else None,
            **choices,
        )
        interval = parse_interval(ranges[0]) if ranges else None
        distribute = None
        if scheduler is not None:
            connection = cluster.connect(scheduler, backends=request.backend_names)
            distribute = stack.enter_context(connection)
        result = sweep(
            Sweep(request=request, interval=interval, budget=budget),
            progress=stack.enter_context(progress_bar()),
            checkpoint=Checkpoint(checkpoint, write_file) if checkpoint else None,
            distribute=distribute,
        )
    from opcheck.reports.sweep_formats import RENDERERS

    emit(RENDERERS[format_](result), output)
    if output is not None:
        print(f"{reports.verdict(result)}; see {output}", file=sys.stderr)
    if result.failed:
        raise SystemExit(1)
    if not result.checked:
        raise InputError(f"nothing was checked: {result.backend} supports none of these inputs")
