"""`opcheck replay`."""

from pathlib import Path
from typing import Any

import click

from opcheck.cli.output import InputError, emit
from opcheck.cli.running import deliver, engine
from opcheck.reports.formats import FORMATS


@click.command()
@click.argument("case_id")
@click.option("--script", is_flag=True, help="Print a stand-alone reproduction instead.")
@click.option("--impl", metavar="FILE.py:FUNC", help="The function that the run judged.")
@click.option("--spec", "spec_files", multiple=True, metavar="FILE.py", help="Load your own specs.")
@click.option("--level", default="standard", metavar="quick|standard|deep", help="As in the run.")
@click.option("--bounds", metavar="standard|tight", help="As in the run.")
@click.option("--seed", default=0, help="As in the run.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one call. Default: 30.")
@click.option("--format", "format_", type=click.Choice(FORMATS), default="text")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="Write it here.")
def command(
    case_id: str, script: bool, impl: str | None, format_: str, output: Path | None, **choices: Any
) -> None:
    """Run one case again, and shrink it if it fails."""
    with engine():
        from opcheck.conformance.api import why_unchecked
        from opcheck.conformance.implementation import Impl
        from opcheck.conformance.registry import load_specs
        from opcheck.conformance.replay import replay
        from opcheck.conformance.request import Request

        options = Request(specs=[], impl=None if impl is None else Impl.of(impl), **choices)
        report, source = replay(case_id, load_specs(choices["spec_files"]), options)
    if not script:
        deliver(report, format_, output)
    if unchecked := why_unchecked(report):
        raise InputError(unchecked)
    if script and source is None:
        raise InputError("the worker died before it could write the script; try again")
    if script:
        emit(source or "", output)
    elif report.failures:
        raise SystemExit(1)
