"""The command group, which loads a command only when it is asked for."""

import importlib
import io
import pkgutil
import sys
from typing import Any

import click

from opcheck.cli import commands

INTERRUPTED = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(m.name for m in pkgutil.iter_modules(commands.__path__) if m.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name not in names:
            if ctx.resilient_parsing:
                return None
            from opcheck.conformance.files import suggest

            raise click.UsageError(f"No such command '{cmd_name}'. {suggest(cmd_name, names)}", ctx)
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # click would exit with 1, which here means that failures were found.
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except click.ClickException as error:
            from opcheck.conformance.files import printable_lines

            vars(error)["message"] = printable_lines(error.message)  # It may quote a kernel.
            raise
        except BrokenPipeError:
            raise  # click ends quietly, as `opcheck ... | head` expects.
        except (OSError, MemoryError) as error:
            # A full disk can strike any temporary file, and is no fault of a kernel.
            from opcheck.cli.output import InputError, drop_unwritten_output

            drop_unwritten_output()
            raise InputError(ascii(str(error))[1:-1] or "there is not enough memory") from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opcheck")
def main() -> None:
    """Check tensor operators, from design document to merged kernel."""
    for stream in (sys.stdout, sys.stderr):
        # A terminal that cannot show a character must not cost the user the report.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
