"""`opcheck list`."""

import json
import textwrap
from fnmatch import fnmatchcase
from itertools import groupby

import click

from opcheck.cli.commands._options import spec_option
from opcheck.cli.output import InputError
from opcheck.cli.running import engine
from opcheck.conformance.files import printable, suggest


@click.command()
@click.argument("pattern", default="*")
@spec_option
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text")
def command(pattern: str, spec_files: tuple[str, ...], format_: str) -> None:
    """List the operators by family, and the backends.

    PATTERN is part of an operator's or a family's name, or a glob such as 'conv*'.
    """
    with engine():
        from opcheck.conformance.backends import BACKENDS, is_installed
        from opcheck.conformance.operators import family_of
        from opcheck.conformance.registry import load_specs

        known = {spec: family_of(spec) for spec in load_specs(spec_files).values()}
    glob = pattern.lower() if set(pattern) & set("*?[") else f"*{pattern.lower()}*"
    specs = [s for s in known if any(fnmatchcase(x.lower(), glob) for x in (s.name, known[s]))]
    if not specs:
        near = [*(spec.name for spec in known), *dict.fromkeys(known.values())]
        raise InputError(f"no operator matches '{pattern}'. {suggest(pattern, near)}")
    installed = {name: is_installed(entry.framework) for name, entry in BACKENDS.items()}
    if format_ == "json":
        operators = [
            {
                "name": spec.name,
                "family": known[spec],
                "signature": spec.signature,
                "summary": spec.summary,
                "dtypes": spec.dtypes,
                "gradient": spec.gradient is not None,
            }
            for spec in specs
        ]
        click.echo(json.dumps({"version": 1, "operators": operators, "backends": installed}))
        return
    for family, members in groupby(sorted(specs, key=known.__getitem__), known.__getitem__):
        click.secho(f"== {family} ==", fg="cyan")
        for spec in members:
            facts = [spec.summary, ", ".join(spec.dtypes), "" if spec.gradient else "no gradient"]
            click.secho(
                textwrap.fill(printable(spec.signature), 80, subsequent_indent="  "), bold=True
            )
            text = printable(" ".join("; ".join(fact for fact in facts if fact).split()))
            click.echo(textwrap.fill(text, 80, initial_indent="    ", subsequent_indent="    "))
        click.echo()
    names = (name if present else f"{name} (not installed)" for name, present in installed.items())
    click.echo(textwrap.fill(f"Backends: {', '.join(names)}", 80))
