"""`opcheck bench`."""

from pathlib import Path

import click

from opcheck.cli.output import InputError, emit
from opcheck.cli.running import engine, progress_bar
from opcheck.conformance.bench.result import NATIVE
from opcheck.reports.bench import bench_json, bench_text

_POSITIVE = click.IntRange(min=1)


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
    "--threads", type=_POSITIVE, multiple=True, metavar="N", help="Repeatable; default 1 and all."
)
@click.option(
    "--backend",
    "peers",
    multiple=True,
    metavar="NAME",
    help="A peer: torch, scipy, jax or paddle. Repeatable; default all that are installed.",
)
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the report here."
)
def command(
    ops: tuple[str, ...],
    dtypes: tuple[str, ...],
    sizes: tuple[int, ...],
    threads: tuple[int, ...],
    peers: tuple[str, ...],
    format_: str,
    output: Path | None,
) -> None:
    """Time the native kernels beside their peers, with each one's error."""
    with engine():
        from opcheck.conformance.bench.runner import bench, find_benchmarks

        benchmarks = find_benchmarks(ops)
        with progress_bar() as progress:
            result = bench(
                benchmarks,
                dtypes=dtypes,
                sizes=sizes,
                threads=threads,
                peers=peers,
                progress=progress,
            )
    native = [timing for timing in result.timings if timing.backend == NATIVE]
    emit(bench_json(result) if format_ == "json" else bench_text(result), output)
    if all(timing.status != "timed" for timing in native):
        raise InputError(f"the native kernel was not timed: {native[0].message}")
    if any(timing.status == "fail" for timing in native):
        raise SystemExit(1)
