"""`opcheck run`."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opcheck.cli.commands._options import (
    FILE,
    batch_option,
    calls_option,
    contract_options,
    forbid_option,
    impl_option,
    inputs_option,
    output_option,
    require_formula,
    scratch_option,
    seed_option,
    spec_option,
)
from opcheck.cli.output import InputError, locked, require_output, write_file
from opcheck.cli.running import deliver, engine, progress_bar, require_report_file
from opcheck.conformance.model import UsageError, framework_of, why_unchecked
from opcheck.reports import formats

if TYPE_CHECKING:
    from opcheck.conformance.model import Report, Spec
    from opcheck.rfc_lint import Claim


@click.command()
@click.argument("ops", metavar="OP...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every operator.")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="native (default), torch, paddle, jax, scipy or onnxruntime. Repeatable.",
)
@impl_option
@spec_option
@inputs_option
@calls_option
@scratch_option
@contract_options
@batch_option
@forbid_option
@click.option("--dtype", "dtypes", multiple=True, metavar="D", help="Repeatable; default all.")
@click.option("--device", "devices", multiple=True, metavar="cpu|cuda", help="Likewise.")
@click.option("--mode", "modes", multiple=True, metavar="eager|static", help="Likewise.")
@click.option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME",
    help="forward, grad and invalid by default; also grad2 and promotion.",
)
@click.option("--level", default="standard", metavar="quick|standard|deep", help="How many cases.")
@click.option("--bounds", metavar="standard|tight", help="Default: tight for native kernels only.")
@seed_option
@click.option("--jobs", type=int, help="Cases at a time. Default: the cores, at most 8.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one call. Default: 30.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure, and do not shrink it.")
@click.option("--baseline", type=FILE, help="Accept the failures listed here as known.")
@click.option("--update-baseline", is_flag=True, help="Accept what fails now; needs --reason.")
@click.option("--reason", metavar="TEXT", help="Why the new failures are accepted.")
@click.option("--rfc", type=FILE, help="Check what this design document's test plan claims.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the cases on this Dask cluster.")
@click.option("--format", "format_", type=click.Choice(formats.FORMATS), default="text")
@output_option
def command(
    ops: tuple[str, ...],
    everything: bool,
    inputs: str | None,
    calls: str | None,
    scratch: tuple[str, ...],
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
    """Judge implementations of operators against their exact values.

    OP is an operator or a family from `opcheck list`, any function such as
    paddle.rot90, or FILE.py:FORMULA in torch, NumPy, SciPy or Paddle.
    """
    formulas = [op for op in ops if ":" in op]
    if formulas and not impl:
        raise click.UsageError("Name the kernel to judge against the formula: --impl FILE.py:FUNC.")
    require_formula(bool(formulas), inputs, scratch, ops)
    if calls and (everything or inputs or formulas or choices["shape"]):
        raise click.UsageError("--calls has its own examples: drop --all, --inputs and --shape.")
    if bool(ops or calls) == everything:
        raise click.UsageError("Name the operators, or give --all. `opcheck list` shows them.")
    if impl and (everything or len(set(ops)) > 1):
        raise click.UsageError("--impl is one function, so name the one operator that it computes.")
    if update_baseline and not (baseline and reason and reason.strip()):
        raise click.UsageError("--update-baseline needs --baseline FILE and --reason TEXT.")
    if reason and not update_baseline:
        raise click.UsageError("--reason goes with --update-baseline.")
    if choices["fail_fast"] and (update_baseline or rfc):
        raise click.UsageError("--update-baseline and --rfc need a whole run, so drop --fail-fast.")
    if rfc and (everything or len(set(ops)) > 1):
        raise click.UsageError("--rfc is one design document, so name the one operator in it.")
    require_report_file(output, impl, baseline, rfc, calls, *choices["spec_files"])
    require_output(baseline if update_baseline else None, ())
    claims = _read_claims(rfc, output) if rfc else []
    unwritten = None
    with engine():
        formats.require(format_)
        from opcheck.conformance import backends, workers

        packages = [framework_of(op) for op in ops] or ["paddle"] * bool(calls)
        are_functions = bool(packages) and all(packages)
        second = [] if choices["spec_files"] or are_functions else [backends.SECOND_REFERENCE]
        default = packages if are_functions else [] if impl else ["native"]
        # The frameworks' slow imports begin before our own.
        for name in [*(choices["backends"] or default), *second]:
            if name in backends.BACKENDS:
                workers.preload(*backends.slow_imports(name))

        from opcheck.conformance.apis import api_spec, specs_of_calls, with_own_parameters
        from opcheck.conformance.operators import find_specs
        from opcheck.conformance.registry import (
            formula_spec,
            lacks_reference,
            load_specs,
            request_for,
        )
        from opcheck.conformance.runner import run
        from opcheck.conformance.triage import Baseline

        specs = (
            {} if are_functions and not choices["spec_files"] else load_specs(choices["spec_files"])
        )

        def named(name: str) -> "list[Spec]":
            if name in formulas:
                return [formula_spec(name, inputs, scratch)]
            is_function = framework_of(name) and name not in specs
            if is_function:
                return [api_spec(name, inputs)]
            try:
                return find_specs(name, specs)
            except UsageError as error:
                hint = f" With no spec, name Paddle's function in full, as in paddle.{name}."
                is_paddles = "paddle" in choices["backends"] and name.isidentifier()
                raise UsageError(f"{error}{hint * is_paddles}") from None

        listed, gaps = specs_of_calls(calls, ops) if calls else ([], [])
        groups = [listed] if calls else list(map(named, dict.fromkeys(ops or specs)))
        if len(listed) > 1 and (impl or rfc):
            raise click.UsageError(f"{calls} has several functions: name one for --impl or --rfc.")
        is_broad = everything or any(len(group) > 1 for group in groups)
        if is_broad and (impl or rfc):
            raise click.UsageError(f"{ops[0]} is a family. --impl and --rfc take one operator.")
        chosen = list(dict.fromkeys(spec for group in groups for spec in group))
        left_out = [spec for spec in chosen if spec.name not in ops and lacks_reference(spec)]
        notes = []
        if 0 < len(left_out) < len(chosen):
            notes.append(f"Left out {len(left_out)} operators, whose references need torch.")
            chosen = [spec for spec in chosen if spec not in left_out]
        request = request_for(
            chosen,
            impl,
            require_operators=bool(calls) or not is_broad,
            unchecked=tuple(gaps),
            **choices,
        )
        request = with_own_parameters(request)
        accepted = Baseline.read(baseline, may_be_new=update_baseline) if baseline else None
        review = accepted.review if accepted else None
        where = workers.connect(scheduler, frameworks=request.frameworks) if scheduler else None
        with where or contextlib.nullcontext() as distribute, progress_bar() as progress:
            report = run(request, progress=progress, review=review, distribute=distribute)
        report = replace(report, notes=(*notes, *report.notes))
        if accepted and reason and any(result.ran for result in report.results):
            try:
                report = _accept(report, accepted.path, reason)
            except InputError as error:
                unwritten = error
        if rfc:
            from opcheck.cli.gate.claims import with_claims

            report = with_claims(report, claims, str(rfc), request.specs[0])
    deliver(report, format_, output)
    if unwritten:
        raise unwritten
    if report.failures or report.broken_claims:
        raise SystemExit(1)
    if unchecked := why_unchecked(report):
        raise InputError(unchecked)


def _read_claims(rfc: Path, output: Path | None) -> "list[Claim]":
    from opcheck.cli.config import load_config
    from opcheck.cli.documents import read_document
    from opcheck.rfc_lint import read_claims

    config = load_config()
    require_output(output, [config.root / name for name in [config.lint.template] if name])
    return read_claims(read_document(rfc).text, template=config.lint_settings().template)


def _accept(report: "Report", path: Path, reason: str) -> "Report":
    from opcheck.conformance.triage import Baseline

    # It is read again, since another run may have updated it during this one.
    with locked(path):
        old = Baseline.read(path)
        new = old.updated(report, reason)
        write_file(path, new.text)
    removed = len(old.review(report).stale)
    added = len(new.entries) - len(old.entries) + removed
    note = f"Wrote {path}: {added} entries added, {removed} removed."
    causes = tuple(replace(cause, known=True) for cause in report.causes)
    return replace(new.review(report), causes=causes, notes=(*report.notes, note))
