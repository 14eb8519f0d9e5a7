"""`opcheck sweep`."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from opcheck.cli.commands._options import FILE, impl_option, output_option, spec_option
from opcheck.cli.output import InputError, write_file
from opcheck.cli.running import deliver, engine, progress_bar, require_report_file
from opcheck.reports import formats

Command = Callable[..., None]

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


@click.command()
@click.argument("op")
@_axis("--dtype", "D", "float16, bfloat16, float32, or float64 for a search.", required=True)
@_axis("--backend", "NAME", "native (default), torch, paddle, jax or scipy.")
@impl_option
@spec_option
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
@output_option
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
    require_report_file(output, impl, checkpoint, *choices["spec_files"])
    with engine(), contextlib.ExitStack() as stack:
        formats.require(format_)
        from opcheck.conformance import workers
        from opcheck.conformance.operators import find_spec
        from opcheck.conformance.registry import load_specs, request_for
        from opcheck.conformance.sweep import Checkpoint, Sweep, parse_interval, sweep

        request = request_for([find_spec(op, load_specs(choices["spec_files"]))], impl, **choices)
        interval = parse_interval(ranges[0]) if ranges else None
        distribute = None
        if scheduler is not None:
            connection = workers.connect(scheduler, frameworks=request.frameworks)
            distribute = stack.enter_context(connection)
        result = sweep(
            Sweep(request=request, interval=interval, budget=budget),
            progress=stack.enter_context(progress_bar()),
            checkpoint=Checkpoint(checkpoint, write_file) if checkpoint else None,
            distribute=distribute,
        )
    deliver(result, format_, output)
    if result.failed:
        raise SystemExit(1)
    if not result.checked:
        raise InputError(f"nothing was checked: {result.backend} supports none of these inputs")
