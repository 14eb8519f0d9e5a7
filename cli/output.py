"""How every command delivers its result, or says why it has none."""

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

_SETTINGS = ("opcheck.toml", "pyproject.toml")


class InputError(click.ClickException):
    """Unreadable input, or nothing to check: a message with no traceback, and exit status 2."""

    exit_code = 2


def require_output(output: Path | None, inputs: Iterable[Path | str]) -> None:
    """Before any work: exits with 2 if `output` would replace an input, or cannot be written."""
    if output is None:
        return
    try:
        if output.exists() and not output.is_file():
            if output.is_dir() or not os.access(output, os.W_OK):
                raise InputError(f"cannot write {output}: it is a folder, or is not writable")
            return
        target = Path(os.path.realpath(output))
        for given in inputs:
            # An input may be yet to be made, as a new baseline is; or a hard link.
            is_linked = os.path.exists(given) and target.exists() and target.samefile(given)
            if is_linked or os.path.realpath(given) == str(target):
                raise InputError(f"--output {output} would replace the input {given}")
        if target.name in _SETTINGS and target.exists():
            raise InputError(f"--output {output} would replace the project's settings")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"cannot write {output}: it is read-only")
        # Only a trial knows of mounts, quotas and access lists. It leaves nothing behind.
        folder = next(folder for folder in target.parents if os.path.lexists(folder))
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error


def require_new_file(path: Path) -> None:
    """For a file that its owner will edit, and that opcheck therefore never replaces."""
    require_output(path, ())
    if path.is_file():
        raise InputError(f"{path} exists already. Remove it, or name another file with --output.")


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
    if output is not None:
        write_file(output, text)
        return
    try:
        click.echo(text, nl=False)
    except BrokenPipeError:
        raise
    except OSError as error:
        drop_unwritten_output()
        raise InputError(f"cannot write to standard output: {error.strerror}") from error


def drop_unwritten_output() -> None:
    """Or Python would try it again on exit, and change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds off other processes that would read and rewrite a file. A missing one is made empty."""
    import fcntl  # Not on Windows, where the linter runs.

    while True:
        try:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            file = path.open("ab")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            # The holder before us has replaced the file, if it wrote to it.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield
                return
