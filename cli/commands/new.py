"""`opcheck new`: start an operator's spec, or its design document."""

import datetime
import re
from pathlib import Path

import click

from opcheck import rfc_lint
from opcheck.cli import skeletons
from opcheck.cli.config import LANGUAGES, load_config
from opcheck.cli.output import InputError, write_file
from opcheck.cli.running import engine

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


@click.command("new")
@click.argument("name")
@click.option("--rfc", is_flag=True, help="Write a design document, with the spec's test plan.")
@click.option(
    "--spec",
    "spec_files",
    multiple=True,
    metavar="FILE.py",
    help="With --rfc: find the operator's spec here.",
)
@click.option(
    "--lang",
    type=click.Choice(LANGUAGES),
    help="With --rfc: the document's language. Default: the configuration's, else the locale's.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The file to write, or - for standard output. "
    "Default: NAME_spec.py, or DATE_api_design_for_NAME.md.",
)
def command(
    name: str, rfc: bool, spec_files: tuple[str, ...], lang: str | None, output: Path | None
) -> None:
    """Write a spec that runs for the new operator NAME, or its design document."""
    if not _NAME.fullmatch(name):
        raise click.UsageError(f"'{name}' is not a Python name, such as i0e or paddle.linalg.eigh.")
    if not rfc and (spec_files or lang):
        raise click.UsageError("--spec and --lang go with --rfc.")
    today = datetime.date.today()
    to_stdout = output == Path("-")
    usual = rfc_lint.rfc_file_name(name, today) if rfc else f"{name.replace('.', '_')}_spec.py"
    path = Path(usual) if output is None or to_stdout else output
    if not to_stdout and path.is_file():
        raise InputError(f"{path} exists already. Remove it, or name another file with --output.")
    if rfc:
        settings = load_config().lint_settings(lang)
        with engine():
            facts = skeletons.plan_facts(name, spec_files)
        text = rfc_lint.rfc_skeleton(
            name,
            date=today,
            file_name=path.name,
            facts=facts,
            language=settings.language,
            template=settings.template,
        )
        plan = "Its test plan is the spec's" if facts else f"{name} has no spec to give a test plan"
        advice = f"{plan}.\nReplace each TODO, then check it with `opcheck lint`."
    else:
        text = skeletons.spec_skeleton(name, str(path))
        advice = f"Judge its kernel with:\n  {skeletons.run_command(name, str(path))}"
    if to_stdout:
        click.echo(text, nl=False)
    else:
        write_file(path, text)
        click.echo(f"Wrote {path}. {advice}")
