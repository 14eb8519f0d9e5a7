"""`opcheck list`."""

import json
import textwrap

import click

from opcheck.cli.running import engine


@click.command()
@click.option("--spec", "spec_files", multiple=True, metavar="FILE.py", help="Load your own specs.")
@click.option("--format", "format_", type=click.Choice(["text", "json"]), default="text")
def command(spec_files: tuple[str, ...], format_: str) -> None:
    """List the operators and the backends."""
    with engine():
        from opcheck.conformance.backends import BACKENDS, is_installed
        from opcheck.conformance.registry import load_specs

        specs = load_specs(spec_files).values()
    installed = {name: is_installed(entry.framework) for name, entry in BACKENDS.items()}
    if format_ == "json":
        operators = [
            {
                "name": spec.name,
                "signature": spec.signature,
                "summary": spec.summary,
                "dtypes": spec.dtypes,
                "gradient": spec.gradient is not None,
            }
            for spec in specs
        ]
        click.echo(json.dumps({"version": 1, "operators": operators, "backends": installed}))
        return
    for spec in specs:
        facts = [spec.summary, ", ".join(spec.dtypes), "" if spec.gradient else "no gradient"]
        click.secho(spec.signature, bold=True)
        text = "; ".join(fact for fact in facts if fact)
        click.echo(textwrap.fill(text, 80, initial_indent="    ", subsequent_indent="    "))
    names = (name if present else f"{name} (not installed)" for name, present in installed.items())
    click.echo("\n" + textwrap.fill(f"Backends: {', '.join(names)}", 80))
