"""`opcheck new`: start an operator's spec, its unit test or its design document."""

from __future__ import annotations

import datetime
import keyword
import re
from collections.abc import Sequence
from pathlib import Path

import click

from opcheck.cli.commands._linter import LANGUAGES, configuration, rfc_lint
from opcheck.cli.output import emit, require_new_file, write_file
from opcheck.cli.running import engine
from opcheck.conformance.files import printable_lines

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_OF_A_REFERENCE = re.compile(r"^(ref|reference|np|numpy|scipy)_|_(ref|reference|np|numpy|scipy)$")
_HIGHEST_PADDLE_RANK = 9


@click.command("new")
@click.argument("name")
@click.option("--rfc", is_flag=True, help="Write a design document, with the spec's test plan.")
@click.option("--test", is_flag=True, help="Write the unit test that Paddle's CI wants.")
@click.option(
    "--reference",
    "--formula",
    metavar="FILE.py:FUNC",
    help="With --test: the function in NumPy, SciPy or Paddle to compare with, which may be in a "
    "design. Default: the one in NAME_spec.py, else NumPy's or SciPy's of that name. "
    "Without --test: the function whose signature to start from.",
)
@click.option(
    "--inputs",
    metavar="FILE.py:FUNC",
    help="With --test: it gives one input. Default: get_inputs beside the reference, "
    "else an example from NAME's docstring.",
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    help="With --test: a dtype to test. Default: those that NAME documents and takes.",
)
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
    "Default: NAME_spec.py, test_NAME.py or DATE_api_design_for_NAME.md.",
)
def command(
    name: str,
    rfc: bool,
    test: bool,
    reference: str | None,
    inputs: str | None,
    dtypes: tuple[str, ...],
    spec_files: tuple[str, ...],
    lang: str | None,
    output: Path | None,
) -> None:
    """Write a spec that runs for the operator NAME, its unit test, or its design document.

    FILE.py:FUNC or DESIGN.md:FUNC as NAME stands for FUNC, with that as --reference.
    """
    if ":" in name and not (reference or rfc):
        function = name.rpartition(":")[2].partition("@")[0]
        name, reference = _OF_A_REFERENCE.sub("", function) or function, name
    if not _NAME.fullmatch(name):
        raise click.UsageError(f"'{name}' is not a Python name, such as i0e or paddle.linalg.eigh.")
    if not rfc and (spec_files or lang):
        raise click.UsageError("--spec and --lang go with --rfc.")
    if not test and (inputs or dtypes):
        raise click.UsageError("--inputs and --dtype go with --test.")
    if rfc and (test or reference):
        raise click.UsageError("--rfc goes with neither --test nor --reference.")
    if test and any(map(keyword.iskeyword, name.split("."))):
        raise click.UsageError(f"'{name}' is a keyword of Python, so no function can have it.")
    today = datetime.date.today()
    usual = rfc_lint.rfc_file_name(name, today) if rfc else f"{name.replace('.', '_')}_spec.py"
    usual = f"test_{name.rpartition('.')[2]}.py" if test else usual
    to_stdout = output == Path("-")
    path = Path(usual) if output is None or to_stdout else output
    if not to_stdout:
        require_new_file(path)
    if rfc:
        text, notes = _design(name, path.name, today, spec_files, lang)
    else:
        with engine():
            from opcheck.conformance import authoring

            written = (
                authoring.unit_test(name, reference, inputs, dtypes)
                if test
                else authoring.spec_file(name, str(path), reference)
            )
        text, notes = written.text, "\n".join(written.notes)
    if to_stdout:
        emit(text, None)
        click.echo(printable_lines(notes), err=True)
    else:
        require_new_file(path)  # It may have come into being meanwhile.
        write_file(path, text)
        click.echo(printable_lines(f"Wrote {path}. {notes}"))


def _design(
    name: str, file_name: str, date: datetime.date, spec_files: Sequence[str], lang: str | None
) -> tuple[str, str]:
    """Its text, and advice."""
    settings = configuration.load_config().lint_settings(lang)
    with engine():
        facts = plan_facts(name, spec_files)
    text = rfc_lint.rfc_skeleton(
        name,
        date=date,
        file_name=file_name,
        facts=facts,
        language=settings.language,
        template=settings.template,
    )
    plan = "Its test plan is the spec's" if facts else f"{name} has no spec to give a test plan"
    return text, f"{plan}.\nReplace each TODO, then check it with `opcheck lint`."


def plan_facts(api: str, spec_files: Sequence[str]) -> rfc_lint.PlanFacts | None:
    """What the spec of an API such as paddle.sparse.sum tests, if it has one."""
    from opcheck.conformance.engine import plan_cases
    from opcheck.conformance.model import family_name
    from opcheck.conformance.operators import find_spec
    from opcheck.conformance.registry import load_specs

    *modules, function = api.split(".")
    specs = load_specs(spec_files)
    name = api if api in specs else f"sparse_{function}" if "sparse" in modules else function
    if name not in specs and not spec_files:
        return None
    spec = find_spec(name, specs)
    cases = [
        planned for planned in plan_cases(spec, spec.dtypes[:1], 0, "standard") if planned.valid
    ]
    ranks = {max(array.ndim for array in planned.case.arrays) for planned in cases}
    if modules[:1] in ([], ["paddle"]):
        # The document is for Paddle, and must not promise a rank that Paddle's tensors lack.
        ranks = {min(rank, _HIGHEST_PADDLE_RANK) for rank in ranks}
    return rfc_lint.PlanFacts(
        dtypes=spec.dtypes,
        highest_rank=max(ranks, default=0),
        reference="mpmath",
        backward=spec.gradient is not None,
        error_cases=tuple(family_name(family).replace("-", " ") for family in spec.invalid),
    )
