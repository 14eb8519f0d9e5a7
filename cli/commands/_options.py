"""The options that several commands take."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from opcheck.conformance.model import framework_of

FILE = click.Path(dir_okay=False, path_type=Path)
output_option = click.option("--output", type=FILE, help="Write the report here.")
spec_option = click.option(
    "--spec", "spec_files", multiple=True, metavar="FILE.py", help="Load your own specs."
)
impl_option = click.option(
    "--impl",
    metavar="FILE.py:FUNC",
    help="Judge this function, or MODULE:FUNC, on the arrays of --backend (default scipy).",
)
config_option = click.option(
    "--config",
    "config_path",
    type=FILE,
    help="The settings. Default: the nearest opcheck.toml or pyproject.toml.",
)


inputs_option = click.option(
    "--inputs",
    metavar="FILE.py:FUNC",
    help="Makes the example. Default: get_inputs beside a formula, or a function's docstring.",
)
calls_option = click.option(
    "--calls", metavar="FILE", help="Judge the calls that are listed there, as by PaddleAPITest."
)
scratch_option = click.option(
    "--scratch",
    multiple=True,
    metavar="NAME",
    help="What is written to this argument of a formula is no result. Repeatable.",
)
batch_option = click.option(
    "--batch-invariant", is_flag=True, help="A row's bits must not depend on the rest of its batch."
)
forbid_option = click.option(
    "--forbid",
    multiple=True,
    metavar="fallback",
    help="The kernel's own code must do the arithmetic, not torch's operators.",
)
seed_option = click.option(
    "--seed",
    default="0",
    metavar="N|random",
    help="Chooses the random values. With random, the report gives the seed that was drawn.",
)


def require_formula(
    has_formula: bool, inputs: str | None, scratch: Sequence[str], ops: Sequence[str] = ()
) -> None:
    """A framework's function takes an example too."""
    is_for_function = len(set(ops)) == 1 and framework_of(ops[0])
    for option, value in {"--inputs": not is_for_function and inputs, "--scratch": scratch}.items():
        if value and not has_formula:
            raise click.UsageError(f"{option} goes with a formula, named as FILE.py:FORMULA.")


def contract_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--allow",
            multiple=True,
            metavar="WHAT",
            help="What the kernel may do. tf32: round float32 factors to 10 bits. flush-to-zero: "
            "drop subnormals. approximate=R: be off by a further share R. split-k: round a few "
            "partial sums to the result's dtype. fast-accumulation: add float8 products in 14 "
            "bits. result-dtype: return another dtype of the same kind. "
            "overwrite-input, overwrite-cotangent: use those as scratch. raising: decline a "
            "case off the example by any exception. Repeatable.",
        ),
        click.option(
            "--assume",
            multiple=True,
            metavar="WHAT",
            help="Try no other inputs: finite, contiguous or non-empty. For a formula also: "
            "equal-axes, so that those which are equal in its example, or 1, stay so; "
            "fixed-widths, for a module; or no-slot-0. Repeatable.",
        ),
        click.option("--deterministic", is_flag=True, help="Two calls must give the same bits."),
        click.option(
            "--shape", multiple=True, metavar="NAME=4x4096", help="Also try this shape. Repeatable."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
