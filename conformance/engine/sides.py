"""One side of a comparison, and where its worker finds the project's modules."""

import contextlib
import importlib.util
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from opcheck.conformance.engine.execute import subject_function
from opcheck.conformance.engine.hosts import Hosts
from opcheck.conformance.model import UsageError
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.supervisor import Supervisor
from opcheck.conformance.workers.trees import Imports


@dataclass(frozen=True)
class Side:
    op: str
    backend: str
    impl: Impl | None
    imports: Imports = field(default_factory=Imports.here)


@dataclass(frozen=True)
class Origins:
    """Where a side's worker finds some modules."""

    files: dict[str, Path]
    commits: dict[str, str]
    """The commit that a package says it was built from, as Paddle and torch do."""


def origins(side: Side, modules: Sequence[str]) -> Origins:
    """Raises `UsageError` if the worker dies on the way."""
    host = Hosts().of_kernel(side.backend, side.impl, side.imports)
    try:
        with closing(Supervisor(host, imports=side.imports)) as supervisor:
            return supervisor.call(_locate, side, modules)
    except WorkerError as error:
        what = side.impl.label if side.impl else side.backend
        raise UsageError(f"{what} failed to import: {error.summary}") from None


def _locate(side: Side, modules: Sequence[str]) -> Origins:
    """The function is loaded first, since its file may alter the path."""
    with contextlib.suppress(Exception):  # The run meets it too, and reports it.
        subject_function(side.backend, side.op, side.impl)
    files, commits = {}, {}
    for name in modules:
        with contextlib.suppress(Exception, SystemExit):
            spec = importlib.util.find_spec(name)
            if spec and spec.has_location and spec.origin:
                files[name] = Path(spec.origin).parent.resolve() / Path(spec.origin).name
        version = sys.modules.get(f"{name}.version")
        if commit := getattr(version, "commit", None) or getattr(version, "git_version", None):
            commits[name] = str(commit)
    return Origins(files, commits)
