"""`opcheck bench`."""

from pathlib import Path

import click

from opcheck.cli.commands._options import output_option
from opcheck.cli.output import InputError
from opcheck.cli.running import deliver, engine, progress_bar, require_report_file
from opcheck.conformance.model import NATIVE

_POSITIVE = click.IntRange(min=1)
_KINDS = ("forward", "backward", "call")


@click.command()
@click.argument("ops", metavar="OP...", nargs=-1, required=True)
@click.option("--dtype", "dtypes", multiple=True, metavar="D", help="Repeatable.")
@click.option(
    "--size",
    "sizes",
    type=_POSITIVE,
    multiple=True,
    metavar="N",
    help="The order of the matrices, or the number of values. Repeatable.",
)
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(_KINDS),
    multiple=True,
    help="The forward pass, both passes, or one small call. Repeatable; default all, "
    "or forward alone with --dtype, --size, --backend or --impl.",
)
@click.option(
    "--threads", type=_POSITIVE, multiple=True, metavar="N", help="Repeatable; default 1 and all."
)
@click.option(
    "--backend",
    "peers",
    multiple=True,
    metavar="NAME",
    help="A peer: torch, scipy, jax or paddle. Repeatable; default all that are installed.",
)
@click.option("--device", default="cpu", metavar="cpu|cuda", help="Default: cpu.")
@click.option(
    "--impl",
    metavar="FILE.py:FUNC",
    help="Time this function too, on the arrays of the first --backend "
    "(default scipy, or torch on cuda).",
)
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text")
@output_option
def command(
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    sizes: tuple[int, ...],
    kinds: tuple[str, ...],
    threads: tuple[int, ...],
    peers: tuple[str, ...],
    device: str,
    impl: str | None,
    format_: str,
    output: Path | None,
) -> None:
    """Time the native kernels beside their peers, with each one's error."""
    if impl and len(set(ops)) > 1:
        raise click.UsageError("--impl is one function, so name the one operator that it computes.")
    if impl and peers[:1] == (NATIVE,):
        raise click.UsageError("--impl takes the arrays of torch, scipy, jax or paddle.")
    if impl and set(kinds) - {"forward"}:
        raise click.UsageError("--impl is timed on the forward pass alone, so leave out --kind.")
    kinds = kinds or (("forward",) if dtypes or sizes or peers or impl else _KINDS)
    require_report_file(output, impl)
    with engine():
        from opcheck.conformance.timing import bench, find_benchmarks
        from opcheck.conformance.workers import Impl

        benchmarks = find_benchmarks(ops, kinds)
        with progress_bar() as progress:
            result = bench(
                benchmarks,
                dtypes=dtypes,
                sizes=sizes,
                threads=threads,
                peers=peers,
                device=device,
                impl=None if impl is None else Impl.of(impl),
                progress=progress,
            )
    native = [timing for timing in result.timings if timing.backend == NATIVE]
    deliver(result, format_, output)
    if all(timing.status != "timed" for timing in native):
        raise InputError(f"the native kernel was not timed: {native[0].message}")
    users = [timing for timing in result.timings if timing.contender == impl]
    if any(timing.status == "fail" for timing in native + users):
        raise SystemExit(1)
