"""`opcheck run`."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opcheck.cli.output import InputError, write_file
from opcheck.cli.running import deliver, engine, progress_bar
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.conformance.baseline import Baseline
    from opcheck.conformance.results import Report
    from opcheck.rfc_lint import Claim

FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("ops", metavar="OP...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every operator.")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="native (default), torch, paddle, jax or scipy. Repeatable.",
)
@click.option(
    "--impl",
    metavar="FILE.py:FUNC",
    help="Judge this function, or MODULE:FUNC, on the arrays of --backend (default scipy).",
)
@click.option("--spec", "spec_files", multiple=True, metavar="FILE.py", help="Load your own specs.")
@click.option("--dtype", "dtypes", multiple=True, metavar="D", help="Repeatable; default all.")
@click.option("--device", "devices", multiple=True, metavar="cpu|cuda", help="Likewise.")
@click.option("--mode", "modes", multiple=True, metavar="eager|static", help="Likewise.")
@click.option("--check", "checks", multiple=True, metavar="forward|grad|invalid", help="Likewise.")
@click.option("--level", default="standard", metavar="quick|standard|deep", help="How many cases.")
@click.option("--bounds", metavar="standard|tight", help="Default: tight for native kernels only.")
@click.option("--seed", default=0, help="Chooses the random values.")
@click.option("--jobs", type=int, help="Cases at a time. Default: the cores, at most 8.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one call. Default: 30.")
@click.option("--baseline", type=FILE, help="Accept the failures listed here as known.")
@click.option("--update-baseline", is_flag=True, help="Accept what fails now; needs --reason.")
@click.option("--reason", metavar="TEXT", help="Why the new failures are accepted.")
@click.option("--rfc", type=FILE, help="Check what this design document's test plan claims.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the cases on this Dask cluster.")
@click.option("--format", "format_", type=click.Choice(formats.FORMATS), default="text")
@click.option("--output", type=FILE, help="Write the report here.")
def command(
    ops: tuple[str, ...],
    everything: bool,
    impl: str | None,
    baseline: Path | None,
    update_baseline: bool,
    reason: str | None,
    rfc: Path | None,
    scheduler: str | None,
    format_: str,
    output: Path | None,
    **choices: Any,
) -> None:
    """Judge implementations of operators against their exact values."""
    if bool(ops) == everything:
        raise click.UsageError("Name the operators, or give --all. `opcheck list` shows them.")
    if impl and (everything or len(set(ops)) > 1):
        raise click.UsageError("--impl is one function, so name the one operator that it computes.")
    if update_baseline and not (baseline and reason and reason.strip()):
        raise click.UsageError("--update-baseline needs --baseline FILE and --reason TEXT.")
    if reason and not update_baseline:
        raise click.UsageError("--reason goes with --update-baseline.")
    if rfc and (everything or len(set(ops)) > 1):
        raise click.UsageError("--rfc is one design document, so name the one operator in it.")
    claims = _read_claims(rfc) if rfc else []
    with engine():
        formats.require(format_)
        from opcheck.conformance import backends

        second = [] if choices["spec_files"] else [backends.SECOND_REFERENCE]
        backends.start([*(choices["backends"] or ([] if impl else ["native"])), *second])

        from opcheck.cli.claims import with_claims
        from opcheck.conformance import cluster
        from opcheck.conformance.api import why_unchecked
        from opcheck.conformance.baseline import Baseline
        from opcheck.conformance.implementation import Impl
        from opcheck.conformance.registry import find_spec, load_specs
        from opcheck.conformance.request import Request
        from opcheck.conformance.runner import run

        specs = load_specs(choices["spec_files"])
        request = Request(
            specs=[find_spec(name, specs) for name in dict.fromkeys(ops or specs)],
            impl=Impl.of(impl) if impl is not None else None,
            **choices,
        )
        accepted = Baseline.read(baseline, may_be_new=update_baseline) if baseline else None
        review = accepted.review if accepted else None
        where = cluster.connect(scheduler, backends=request.backend_names) if scheduler else None
        with where or contextlib.nullcontext() as distribute, progress_bar() as progress:
            report = run(request, progress=progress, review=review, distribute=distribute)
        if accepted and reason and why_unchecked(report) is None:
            report = _accept(report, accepted, reason)
        if rfc:
            report = with_claims(report, claims, str(rfc), request.specs[0])
    deliver(report, format_, output)
    if report.failures or report.broken_claims:
        raise SystemExit(1)
    if unchecked := why_unchecked(report, ops):
        raise InputError(unchecked)


def _read_claims(rfc: Path) -> "list[Claim]":
    from opcheck.cli.config import load_config
    from opcheck.cli.documents import read_document
    from opcheck.rfc_lint import read_claims

    return read_claims(read_document(rfc).text, template=load_config().lint_settings().template)


def _accept(report: "Report", old: "Baseline", reason: str) -> "Report":
    new = old.updated(report, reason)
    write_file(new.path, new.text)
    added = sum(not cause.known for cause in report.causes)
    note = f"Wrote {new.path}: {added} entries added, {len(report.stale)} removed."
    causes = tuple(replace(cause, known=True) for cause in report.causes)
    return replace(new.review(report), causes=causes, notes=(*report.notes, note))
