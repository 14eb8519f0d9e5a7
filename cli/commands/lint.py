"""`opcheck lint`: what reviewers would ask of a design document or a pull request."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from opcheck.cli.commands._linter import LANGUAGES, configuration, documents, rfc_lint
from opcheck.cli.commands._options import config_option, output_option
from opcheck.cli.output import InputError, emit, require_output, write_file
from opcheck.reports import blocks, formats

# A fix can uncover another, as when a corrected word turns out to be a name to correct.
_FIX_ROUNDS = 5


@dataclass
class _Outcome:
    findings: list[rfc_lint.Finding] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    checked: int = 0
    changed: int = 0


def _rule_names(values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.replace(",", " ").split()]


def _changes(text: str, findings: list[rfc_lint.Finding]) -> Iterator[str]:
    lines = text.split("\n" if "\n" in text else "\r")
    pairs = ((fix, finding) for finding in findings for fix in finding.fixes)
    for fix, finding in sorted(pairs, key=lambda pair: (pair[0].line, pair[0].column)):
        old = lines[fix.line - 1][fix.column - 1 : fix.end_column - 1]
        place = f"{finding.path}:{fix.line}:{fix.column}"
        yield f"{place}: fixed: '{old}' -> '{fix.text}' [{finding.rule}]"


def _fixed(
    text: str, findings: list[rfc_lint.Finding], path: str | None, settings: rfc_lint.Settings
) -> tuple[str, list[rfc_lint.Finding], list[str]]:
    """The text with every safe fix, the findings that are left in it, and a line for each fix."""
    changes: list[str] = []
    for _ in range(_FIX_ROUNDS):
        if not any(finding.fixes for finding in findings):
            break
        changes += _changes(text, findings)
        text = rfc_lint.apply_fixes(text, findings)
        findings = rfc_lint.lint_document(text, path=path, settings=settings)
    return text, findings, changes


def _operator_for(names: tuple[str, ...]) -> str | None:
    """The catalogue has torch's names, and a design has Paddle's."""
    # The catalogue is slow to import, and few designs get this far.
    from opcheck.conformance.backends import paddle_functions
    from opcheck.conformance.operators import built_in

    renamed = {
        "sparse_" * (".sparse." in called[0]) + called[0].rpartition(".")[2]: op
        for op, called in paddle_functions().items()
        if len(called) == 1
    }
    operators = (name if name in built_in() else renamed.get(name) for name in names)
    return next(filter(None, operators), None)


def _run_hints(text: str, path: str, settings: rfc_lint.Settings) -> Iterator[str]:
    """The command for each function that an operator of the catalogue can judge."""
    for function in rfc_lint.runnable_functions(text, template=settings.template):
        if op := _operator_for(function.operators):
            command = shlex.join(["opcheck", "run", op, "--impl", f"{path}:{function.name}"])
            words = "可以运行这个函数：" if settings.language == "zh" else "To run this function: "
            yield f"{path}:{function.line}:1: note: {words}{command}"


def _check_document(
    name: str, settings: rfc_lint.Settings, outcome: _Outcome, *, fix: bool, diff: bool
) -> None:
    source = documents.read_document(name)
    # A pipe, as in `<(git show HEAD:rfc.md)`, has a name that says nothing about the document.
    path = name if name != documents.STDIN and os.path.isfile(name) else None
    findings = rfc_lint.lint_document(source.text, path=path, settings=settings)
    if fix or diff:
        text, left, changes = _fixed(source.text, findings, path, settings)
        if diff:
            _print_bytes(documents.unified_diff(source, text, path or "<stdin>"))
        elif path is None:
            _print_bytes(source.encode(text))
        elif text != source.text:
            if not os.access(path, os.W_OK):
                outcome.findings += findings
                raise InputError(f"cannot fix {path}: it is read-only")
            write_file(Path(path), source.encode(text))
        outcome.changed += text != source.text
        outcome.fixed += changes if fix else []
        findings = left
    if path and not diff:
        outcome.hints += _run_hints(source.text, path, settings)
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

    return (
        f"Checked {blocks.plural(outcome.checked, 'file')}: "
        f"{blocks.plural(errors, 'error')}, {blocks.plural(warnings, 'warning')}."
        + (f" Fixed {blocks.plural(outcome.changed, 'file')}." if outcome.changed else "")
        + (f" --fix mends {fixable}." if fixable else "")
        + "\n"
    )


def _text(lines: list[str]) -> str:
    return "".join(f"{blocks.printable(line)}\n" for line in lines)


def _print_bytes(data: bytes) -> None:
    """A patch or a document goes to a pipe as it is, and to a terminal as harmless text."""
    if sys.stdout.isatty():
        click.echo(_text(data.decode(errors="replace").expandtabs().splitlines()), nl=False)
    else:
        click.echo(data, nl=False)


def _render(outcome: _Outcome, output_format: str, language: rfc_lint.Language) -> str:
    if output_format == "json":
        from opcheck.reports import storage

        return storage.findings_json(outcome.findings, refusals=outcome.refusals)
    if output_format == "text":
        summary = _summary(outcome, language) if outcome.checked else ""
        lines = [*outcome.fixed, *map(blocks.finding_line, outcome.findings), *outcome.hints]
        return _text(lines) + summary
    found = blocks.Annotations(
        outcome.findings, outcome.refusals, complete=not outcome.refusals, language=language
    )
    return formats.render(blocks.Document(blocks=[found]), output_format)


@click.command("lint")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--pr", metavar="FILE", help="Check a pull request's description; - reads stdin.")
@click.option(
    "--base-branch", metavar="NAME", help="The branch that --pr is for. Default: develop."
)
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
@output_option
@config_option
def command(
    paths: tuple[str, ...],
    pr: str | None,
    base_branch: str | None,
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
    if base_branch is not None and pr is None:
        raise click.UsageError("--base-branch goes with --pr.")
    if pr == documents.STDIN and documents.STDIN in paths:
        raise click.UsageError("Standard input cannot be both a document and --pr.")
    if diff and (fix or pr is not None or output or output_format != "text"):
        raise click.UsageError("--diff prints a patch: drop --fix, --pr, --format and --output.")
    config = configuration.load_config(config_path)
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
        raise click.UsageError(blocks.printable(str(error))) from error
    if (paths and not settings.rules()) or (pr is not None and not settings.rules(pr=True)):
        raise InputError("nothing was checked: the select and ignore lists leave no rule to run.")

    outcome = _Outcome()
    exclude = config.lint.exclude
    names, outcome.refusals = documents.find_documents(paths, config.root, exclude)
    templates = [
        config.root / name for name in (config.lint.template, config.lint.pr_template) if name
    ]
    require_output(output, [name for name in (*names, pr, config.path, *templates) if name])
    for name in names:
        try:
            _check_document(name, settings, outcome, fix=fix, diff=diff)
        except InputError as error:
            outcome.refusals.append(error.message)
    if pr is not None:
        try:
            text, shown = (
                documents.read_document(pr).text,
                "<stdin>" if pr == documents.STDIN else pr,
            )
            outcome.findings += rfc_lint.lint_pr(
                text, path=shown, settings=settings, base_branch=base_branch
            )
            outcome.checked += 1
        except InputError as error:
            outcome.refusals.append(error.message)

    rendered = _render(outcome, output_format, settings.language)
    if fix and output is None and any(n == documents.STDIN or Path(n).is_fifo() for n in names):
        click.echo(rendered, nl=False, err=True)  # Standard output holds the fixed document.
    elif not diff:
        try:
            emit(rendered, output)
        except InputError as error:
            outcome.refusals.append(error.message)
        if output is not None or output_format != "text":
            # The other formats have no place for these, and a file may not have been written.
            click.echo(_text([*outcome.fixed, *outcome.hints]), nl=False, err=True)
        if output is not None and outcome.checked:
            click.echo(_summary(outcome, settings.language), nl=False, err=True)
    for refusal in outcome.refusals:
        click.echo(f"Error: {blocks.printable(refusal)}", err=True)
    failed = outcome.changed if diff else any(f.severity == "error" for f in outcome.findings)
    click.get_current_context().exit(
        InputError.exit_code if outcome.refusals else int(bool(failed))
    )
