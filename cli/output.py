"""How every command delivers its result, or says why it has none."""

import os
import shutil
import uuid
from pathlib import Path

import click


class InputError(click.ClickException):
    """Unreadable input, or nothing to check: a message with no traceback, and exit status 2."""

    exit_code = 2


def write_file(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that an interruption leaves the old file whole."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or /dev/stdout can be written to but not replaced.
            return
        target = path.resolve()  # Through a link, the file changes and the link stays.
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".opcheck-{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def emit(text: str, output: Path | None) -> None:
    """Send a finished report to the `--output` file, or else to standard output."""
    if output is None:
        click.echo(text, nl=False)
    else:
        write_file(output, text)
