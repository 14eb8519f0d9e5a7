"""`opcheck replay`."""

from pathlib import Path
from typing import Any

import click

from opcheck.cli.commands._options import (
    batch_option,
    calls_option,
    contract_options,
    forbid_option,
    inputs_option,
    output_option,
    require_formula,
    scratch_option,
    spec_option,
)
from opcheck.cli.output import InputError, emit, require_new_file
from opcheck.cli.running import deliver, engine, require_report_file
from opcheck.reports import formats


@click.command()
@click.argument("case_id")
@click.option("--script", is_flag=True, help="Print a stand-alone reproduction instead.")
@click.option("--test", is_flag=True, help="Print it as a unit test for Paddle instead.")
@click.option("--impl", metavar="FILE.py:FUNC", help="The function that the run judged.")
@spec_option
@click.option("--formula", metavar="FILE.py:FORMULA", help="The formula that the run was given.")
@inputs_option
@calls_option
@scratch_option
@contract_options
@batch_option
@forbid_option
@click.option("--level", default="standard", metavar="quick|standard|deep", help="As in the run.")
@click.option("--bounds", metavar="standard|tight", help="As in the run.")
@click.option("--seed", default="0", metavar="N", help="As in the run.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one call. Default: 30.")
@click.option("--format", "format_", type=click.Choice(formats.FORMATS), default="text")
@output_option
def command(
    case_id: str,
    formula: str | None,
    inputs: str | None,
    calls: str | None,
    scratch: tuple[str, ...],
    script: bool,
    test: bool,
    impl: str | None,
    format_: str,
    output: Path | None,
    **choices: Any,
) -> None:
    """Run one case again, and shrink it if it fails."""
    op = case_id.partition("/")[0]
    require_formula(bool(formula), inputs, scratch, [op])
    if choices["seed"] == "random":
        raise click.UsageError("A case is rebuilt from its run's seed: give the one in the report.")
    if script and test:
        raise click.UsageError("Give --script or --test, not both.")
    if test and output:
        require_new_file(output)
    read = [calls, *(x.rpartition(":")[0] for x in (formula, inputs) if x), *choices["spec_files"]]
    require_report_file(output, impl, *read, is_script=script or test)
    with engine():
        formats.require(format_)
        from opcheck.conformance.apis import api_spec, own_parameters_spec, specs_of_calls
        from opcheck.conformance.model import OWN_PARAMETERS, framework_of, why_unchecked
        from opcheck.conformance.registry import formula_spec, load_specs, request_for
        from opcheck.conformance.triage import replay_case

        options = request_for([], impl, **choices)
        specs = load_specs(choices["spec_files"])
        if formula:
            spec = formula_spec(formula, inputs, scratch)
            specs[spec.name] = spec
        elif framework_of(op) and OWN_PARAMETERS in case_id.split("/"):
            specs[op] = own_parameters_spec(op)
        elif framework_of(op) and op not in specs:
            specs[op] = specs_of_calls(calls, [op])[0][0] if calls else api_spec(op, inputs)
        if test:
            from opcheck.conformance.authoring import regression_test

            source: str | None = regression_test(case_id, specs, options)
        else:
            report, source = replay_case(case_id, specs, options)
    if test:
        emit(source or "", output)
        return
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
