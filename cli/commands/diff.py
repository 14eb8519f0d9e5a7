"""`opcheck diff`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from opcheck.cli.commands._options import (
    contract_options,
    inputs_option,
    output_option,
    require_formula,
    scratch_option,
    spec_option,
)
from opcheck.cli.output import InputError, emit
from opcheck.cli.running import engine, progress_bar, require_report_file


@click.command()
@click.argument("op")
@click.option(
    "--impl",
    "new",
    required=True,
    metavar="FILE.py:FUNC",
    help="The new function; or MODULE:FUNC, or a backend's name for its own operator.",
)
@click.option(
    "--against", "old", required=True, metavar="FILE.py:FUNC", help="The old one, likewise."
)
@click.option(
    "--backend", metavar="NAME", help="Whose arrays the functions take. Default: as in `run`."
)
@spec_option
@inputs_option
@scratch_option
@contract_options
@click.option("--dtype", "dtypes", multiple=True, metavar="D", help="Repeatable; default all.")
@click.option("--device", "devices", multiple=True, metavar="cpu|cuda", help="Likewise.")
@click.option(
    "--check", "checks", multiple=True, type=click.Choice(["forward", "grad"]), help="Likewise."
)
@click.option("--level", default="standard", metavar="quick|standard|deep", help="How many cases.")
@click.option("--seed", default=0, help="Chooses the random values.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one call. Default: 30.")
@click.option(
    "--format", "format_", type=click.Choice(["text", "json", "markdown"]), default="text"
)
@output_option
def command(
    op: str,
    new: str,
    old: str,
    backend: str | None,
    inputs: str | None,
    scratch: tuple[str, ...],
    format_: str,
    output: Path | None,
    **choices: Any,
) -> None:
    """Say whether two implementations of an operator give the same numbers.

    OP is a name from `opcheck list`, or FILE.py:FORMULA.

    Exit status: 0 identical bits; 1 they differ; 2 wrong usage, or nothing could be compared.
    """
    require_formula(":" in op, inputs, scratch)
    for target in (new, old, op, inputs):
        require_report_file(output, target, *choices["spec_files"])
    with engine():
        from opcheck.conformance.backends import BACKENDS
        from opcheck.conformance.diff import compare_numbers
        from opcheck.conformance.engine import Side
        from opcheck.conformance.operators import find_spec
        from opcheck.conformance.registry import formula_spec, is_formula, load_specs, request_for
        from opcheck.conformance.workers import Impl
        from opcheck.reports import differences

        specs = load_specs(choices["spec_files"])
        spec = formula_spec(op, inputs, scratch) if is_formula(op) else find_spec(op, specs)
        request = request_for([spec], backends=[backend] if backend else [], **choices)

        def side(target: str) -> Side:
            if target in BACKENDS:
                return Side(spec.name, target, None)
            impl = Impl.of(target).adapted_by(spec.adapter)
            return Side(spec.name, replace(request, impl=impl).backend_names[0], impl)

        with progress_bar() as progress:
            changes, _ = compare_numbers(spec.name, request, side(old), side(new), progress)
    compared = [change for change in changes if change.results]
    if not compared:
        raise InputError(
            "nothing was compared: on no case do both give a result. `opcheck run` says why."
        )
    for key in ("dtype", "device", "check"):
        if idle := set(choices[f"{key}s"]) - {getattr(change, key) for change in changes}:
            raise InputError(
                f"nothing was compared for {', '.join(sorted(idle))}. `opcheck run` says why."
            )
    emit(differences.render(changes, new, old, format_), output)
    if output is not None:
        print(f"{differences.verdict_line(changes)}; see {output}", file=sys.stderr)
    raise SystemExit(0 if differences.are_alike(changes) else 1)
