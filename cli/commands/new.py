"""`opcheck new`: start a design document."""

import datetime
import re
from pathlib import Path

import click

from opcheck import rfc_lint
from opcheck.cli.config import LANGUAGES, load_config
from opcheck.cli.output import InputError, write_file

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


@click.command("new")
@click.argument("name")
@click.option("--rfc", is_flag=True, help="Write the skeleton of a design document.")
@click.option(
    "--lang",
    type=click.Choice(LANGUAGES),
    help="The document's language. Default: the configuration's, else the locale's.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The file to write, or - for standard output. Default: DATE_api_design_for_NAME.md.",
)
def command(name: str, rfc: bool, lang: str | None, output: Path | None) -> None:
    """Write a skeleton for the new operator NAME."""
    if not _NAME.fullmatch(name):
        raise click.UsageError(f"'{name}' is not a Python name, such as i0e or paddle.linalg.eigh.")
    if not rfc:
        raise click.UsageError("Say what to write: --rfc.")
    settings = load_config().lint_settings(lang)
    today = datetime.date.today()
    to_stdout = output == Path("-")
    path = Path(rfc_lint.rfc_file_name(name, today)) if output is None or to_stdout else output
    text = rfc_lint.rfc_skeleton(
        name,
        date=today,
        file_name=path.name,
        language=settings.language,
        template=settings.template,
    )
    if to_stdout:
        click.echo(text, nl=False)
    elif path.is_file():
        raise InputError(f"{path} exists already. Remove it, or name another file with --output.")
    else:
        write_file(path, text)
        click.echo(f"Wrote {path}. Replace each TODO, then check it with `opcheck lint`.")
