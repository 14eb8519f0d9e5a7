"""`opcheck new`: start an operator's spec, or its design document."""

from __future__ import annotations

import datetime
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from opcheck.cli.commands._linter import LANGUAGES, configuration, rfc_lint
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
        settings = configuration.load_config().lint_settings(lang)
        with engine():
            facts = plan_facts(name, spec_files)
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
        text = spec_skeleton(name, str(path))
        advice = f"Judge its kernel with:\n  {run_command(name, str(path))}"
    if to_stdout:
        click.echo(text, nl=False)
    else:
        write_file(path, text)
        click.echo(f"Wrote {path}. {advice}")


_HIGHEST_PADDLE_RANK = 9

_SPEC = '''\
"""The spec of {name}, and a kernel to judge. Both compute x / (1 + |x|) until you edit them.

{command}
"""

import math

import numpy as np

from opcheck.conformance import elementwise


def exact(x):
    """The mathematics, on mpmath numbers. opcheck derives the gradient from it."""
    return x / (1 + abs(x))


spec = elementwise(
    "{name}",
    exact=exact,
    domain=(-math.inf, math.inf),  # Outside it, the result must be NaN.
    landmarks=[0],  # Zeros, poles and kinks. Cases crowd around them, on both sides.
)


def kernel(x):
    """The code under test. It gets NumPy arrays, or those of --backend."""
    return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))).astype(x.dtype)
'''


def run_command(name: str, file: str) -> str:
    return shlex.join(["opcheck", "run", name, "--spec", file, "--impl", f"{file}:kernel"])


def spec_skeleton(name: str, file: str) -> str:
    command = run_command(name, file).replace("\\", "\\\\").replace('"', '\\"')
    return _SPEC.format(name=name, command=command)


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
