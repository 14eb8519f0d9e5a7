"""`opcheck lint`: what reviewers would ask of a design document or a pull request."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from opcheck import rfc_lint
from opcheck.cli.config import LANGUAGES, load_config
from opcheck.cli.documents import STDIN, find_documents, read_document, unified_diff
from opcheck.cli.output import InputError, emit, write_file
from opcheck.reports import findings as report

# A fix can uncover another, as when a corrected word turns out to be a name to correct.
_FIX_ROUNDS = 5


@dataclass
class _Outcome:
    findings: list[rfc_lint.Finding] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    checked: int = 0
    changed: int = 0


def _rule_names(values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.replace(",", " ").split()]


def _fixed(
    text: str, findings: list[rfc_lint.Finding], path: str | None, settings: rfc_lint.Settings
) -> tuple[str, list[rfc_lint.Finding]]:
    """The text with every safe fix, and the findings that are left in it."""
    for _ in range(_FIX_ROUNDS):
        if not any(finding.fixes for finding in findings):
            break
        text = rfc_lint.apply_fixes(text, findings)
        findings = rfc_lint.lint_document(text, path=path, settings=settings)
    return text, findings


def _check_document(
    name: str, settings: rfc_lint.Settings, outcome: _Outcome, *, fix: bool, diff: bool
) -> None:
    source = read_document(name)
    # A pipe, as in `<(git show HEAD:rfc.md)`, has a name that says nothing about the document.
    path = name if name != STDIN and os.path.isfile(name) else None
    findings = rfc_lint.lint_document(source.text, path=path, settings=settings)
    if fix or diff:
        text, left = _fixed(source.text, findings, path, settings)
        if diff:
            click.echo(unified_diff(source, text, path or "<stdin>"), nl=False)
        elif path is None:
            click.echo(source.encode(text), nl=False)
        elif text != source.text:
            if not os.access(path, os.W_OK):
                outcome.findings += findings
                raise InputError(f"cannot fix {path}: it is read-only")
            write_file(Path(path), source.encode(text))
        outcome.changed += text != source.text
        findings = left
    outcome.findings += findings
    outcome.checked += 1


def _summary(outcome: _Outcome, language: rfc_lint.Language) -> str:
    errors = sum(finding.severity == "error" for finding in outcome.findings)
    warnings = len(outcome.findings) - errors
    fixable = sum(bool(finding.fixes) for finding in outcome.findings)
    if language == "zh":
        return (
            f"检查了 {outcome.checked} 个文件：{errors} 个错误，{warnings} 个警告。"
            + (f"已修改 {outcome.changed} 个文件。" if outcome.changed else "")
            + (f"其中 {fixable} 个可用 --fix 修复。" if fixable else "")
            + "\n"
        )

    def count(number: int, noun: str) -> str:
        return f"{number} {noun}{'' if number == 1 else 's'}"

    return (
        f"Checked {count(outcome.checked, 'file')}: "
        f"{count(errors, 'error')}, {count(warnings, 'warning')}."
        + (f" Fixed {count(outcome.changed, 'file')}." if outcome.changed else "")
        + (f" --fix mends {fixable}." if fixable else "")
        + "\n"
    )


def _render(outcome: _Outcome, output_format: str, language: rfc_lint.Language) -> str:
    if output_format == "json":
        return report.findings_json(outcome.findings, refusals=outcome.refusals)
    if output_format == "sarif":
        return report.findings_sarif(outcome.findings, refusals=outcome.refusals, language=language)
    if output_format == "github":
        return report.findings_github(outcome.findings, refusals=outcome.refusals)
    summary = _summary(outcome, language) if outcome.checked else ""
    return report.findings_text(outcome.findings) + summary


@click.command("lint")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--pr", metavar="FILE", help="Check a pull request's description; - reads stdin.")
@click.option("--select", multiple=True, metavar="RULES", help="Run only these, comma-separated.")
@click.option("--ignore", multiple=True, metavar="RULES", help="Leave these out.")
@click.option("--strict", is_flag=True, help="Make every warning an error.")
@click.option("--fix", is_flag=True, help="Apply the safe fixes, and report what is left.")
@click.option("--diff", is_flag=True, help="Print the safe fixes as a patch, and change nothing.")
@click.option(
    "--lang",
    type=click.Choice(LANGUAGES),
    help="The language of findings. Default: the configuration's, else the locale's.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "sarif", "github"]),
    default="text",
    show_default=True,
    help="The form of the report.",
)
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the report here."
)
@click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The settings. Default: the nearest opcheck.toml or pyproject.toml.",
)
def command(
    paths: tuple[str, ...],
    pr: str | None,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    strict: bool,
    fix: bool,
    diff: bool,
    lang: str | None,
    output_format: str,
    output: Path | None,
    config_path: Path | None,
) -> None:
    """Check API design documents: files, folders, or - for standard input.

    Exit status: 0 no errors; 1 errors, or with --diff something to fix; 2 wrong usage, or a file
    that could not be checked. `opcheck explain` lists the rules.
    """
    if not paths and pr is None:
        raise click.UsageError("Name a file or a folder, - for standard input, or --pr FILE.")
    if pr == STDIN and STDIN in paths:
        raise click.UsageError("Standard input cannot be both a document and --pr.")
    if diff and (fix or pr is not None or output or output_format != "text"):
        raise click.UsageError("--diff prints a patch: drop --fix, --pr, --format and --output.")
    config = load_config(config_path)
    settings = config.lint_settings(lang)
    selected = _rule_names(select)
    # What the command line selects runs, even if the configuration ignores it.
    ignored = [name for name in settings.ignore if name not in selected] + _rule_names(ignore)
    try:
        settings = replace(
            settings,
            select=selected if select else settings.select,
            ignore=ignored,
            strict=strict or settings.strict,
        )
    except rfc_lint.LintError as error:
        raise click.UsageError(str(error)) from error
    if (paths and not settings.rules()) or (pr is not None and not settings.rules(pr=True)):
        raise InputError("nothing was checked: the select and ignore lists leave no rule to run.")

    outcome = _Outcome()
    exclude = config.table.table("lint").strings("exclude") or ()
    names, outcome.refusals = find_documents(paths, config.root, exclude)
    if output and any(os.path.realpath(n) == os.path.realpath(output) for n in [*names, pr or ""]):
        raise click.UsageError(f"--output would overwrite {output}, which is being checked.")
    for name in names:
        try:
            _check_document(name, settings, outcome, fix=fix, diff=diff)
        except InputError as error:
            outcome.refusals.append(error.message)
    if pr is not None:
        try:
            text, shown = read_document(pr).text, "<stdin>" if pr == STDIN else pr
            outcome.findings += rfc_lint.lint_pr(text, path=shown, settings=settings)
            outcome.checked += 1
        except InputError as error:
            outcome.refusals.append(error.message)

    rendered = _render(outcome, output_format, settings.language)
    if fix and output is None and any(n == STDIN or Path(n).is_fifo() for n in names):
        click.echo(rendered, nl=False, err=True)  # Standard output holds the fixed document.
    elif not diff:
        emit(rendered, output)
    for refusal in outcome.refusals:
        click.echo(f"Error: {report.printable(refusal)}", err=True)
    failed = outcome.changed if diff else any(f.severity == "error" for f in outcome.findings)
    click.get_current_context().exit(
        InputError.exit_code if outcome.refusals else int(bool(failed))
    )
