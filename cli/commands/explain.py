"""`opcheck explain`: what a lint rule finds, and why."""

import click

from opcheck.cli.commands._linter import LANGUAGES, configuration, rfc_lint


@click.command("explain")
@click.argument("name", metavar="[RULE]", required=False)
@click.option(
    "--lang",
    type=click.Choice(LANGUAGES),
    help="The language. Default: the configuration's, else the locale's.",
)
def command(name: str | None, lang: str | None) -> None:
    """Explain the lint rule RULE, or list them all."""
    language = configuration.load_config().language(lang)
    if name is None:
        width = max(len(rule.name) for rule in rfc_lint.all_rules())
        for rule in rfc_lint.all_rules():
            click.echo(f"{rule.name:{width}}  {rule.severity:7}  {rule.summary(language)}")
        return
    try:
        rule = rfc_lint.find_rule(name)
    except rfc_lint.LintError as error:
        raise click.UsageError(str(error)) from error
    fix = ", --fix" if rule.fixable else ""
    click.echo(f"{rule.name} ({rule.severity}{fix})\n\n{rule.explanation(language)}")
