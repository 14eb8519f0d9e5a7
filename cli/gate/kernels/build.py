"""Runs a kernel's `build` command."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

_LOG_LINES = 40
_LOG_BYTES = 8000
_MOST_LOG_BYTES = 16 << 20


@dataclass(frozen=True)
class BuildFailure:
    how: str
    log: str
    """The end of what it printed."""


def pip_into(site: Path) -> dict[str, str]:
    """The variables under which a plain `pip install .` leaves the user's environment alone."""
    return {"PIP_TARGET": str(site), "PIP_UPGRADE": "1"}


def build(
    command: str, folder: Path, timeout: float, environ: Mapping[str, str] = {}
) -> BuildFailure | None:
    """Run it in a shell. Its text comes from the configuration, and nothing is put into it."""
    path = os.environ.get("PATH", os.defpath).split(os.pathsep)
    # `python` must be the one whose workers load the result, activated or not.
    if (ours := os.path.dirname(sys.executable)) not in path or sys.prefix != sys.base_prefix:
        path.insert(0, ours)
    with tempfile.TemporaryFile("a+b", buffering=0) as log, _process_group() as group:
        shell = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": os.pathsep.join(path), "PWD": str(folder), **environ},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=group,
        )
        try:
            status = _wait(shell, log, timeout)
        finally:
            if shell.poll() is None:
                os.killpg(group, signal.SIGKILL)
                shell.wait()
        if status == 0:
            return None
        lines = _tail(log).decode(errors="replace").splitlines()
    if status is None:
        how = f"it was stopped after {timeout:g} s. Raise `build_timeout` if it needs longer"
    else:
        how = f"exit status {status}"
        with contextlib.suppress(ValueError):
            how = signal.Signals(-status).name
    return BuildFailure(how, "\n".join(lines[-_LOG_LINES:]))


@contextlib.contextmanager
def _process_group() -> Iterator[int]:
    """A group for the build and its compilers. Its leader kills it if the gate itself is killed."""
    script = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
    with subprocess.Popen(script, stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            leader.kill()


def _wait(shell: "subprocess.Popen[bytes]", log: IO[bytes], timeout: float) -> int | None:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return shell.wait(min(left, 0.2))
        if os.fstat(log.fileno()).st_size > _MOST_LOG_BYTES:  # It must not fill the disk.
            end = _tail(log)
            log.truncate(0)
            log.write(end)
    return None


def _tail(log: IO[bytes]) -> bytes:
    start = max(0, os.fstat(log.fileno()).st_size - _LOG_BYTES)
    return os.pread(log.fileno(), _LOG_BYTES, start)
