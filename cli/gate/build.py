"""Runs a kernel's `build` command."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_LOG_LINES = 40
_LOG_BYTES = 8000


@dataclass(frozen=True)
class BuildFailure:
    how: str
    log: str
    """The end of what it printed."""


def build(command: str, folder: Path, environ: Mapping[str, str] = {}) -> BuildFailure | None:
    """Run it in a shell. Its text comes from the configuration, and nothing is put into it."""
    path = os.environ.get("PATH", os.defpath).split(os.pathsep)
    # `python` must be the one whose workers load the result, activated or not.
    if (ours := os.path.dirname(sys.executable)) not in path or sys.prefix != sys.base_prefix:
        path.insert(0, ours)
    with tempfile.TemporaryFile() as log:
        shell = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": os.pathsep.join(path), "PWD": str(folder), **environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            status = shell.wait()
        finally:
            if shell.poll() is None:
                shell.terminate()
                shell.wait()
        if status == 0:
            return None
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        lines = log.read().decode(errors="replace").splitlines()
    how = f"exit status {status}"
    with contextlib.suppress(ValueError):
        how = signal.Signals(-status).name
    return BuildFailure(how, "\n".join(lines[-_LOG_LINES:]))
