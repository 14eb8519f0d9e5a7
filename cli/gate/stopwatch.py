"""The part of the speed check that runs in a worker: load one side of the change, and time it."""

import importlib.metadata
import importlib.util
import os
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from threadpoolctl import threadpool_limits

from opcheck.cli.gate.patterns import is_projects_own
from opcheck.conformance import backends, binaries
from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.bench import pinning
from opcheck.conformance.implementation import Impl
from opcheck.conformance.perform import subject_function
from opcheck.conformance.sparse import Sparse
from opcheck.conformance.spec import Case

_HARNESS = ("opcheck.cli", "opcheck.conformance")
_calls: dict[int, Callable[[], None]] = {}


@dataclass(frozen=True)
class BaseTree:
    """A copy of the merge base."""

    head_root: Path
    root: Path
    site: Path
    """Where pip puts what the base's build installs."""


@dataclass(frozen=True)
class Side:
    op: str
    backend: str
    impl: Impl | None
    folder: Path
    base: BaseTree | None = None


class _BaseFinder:
    """Imports the base's copy of each of the project's modules.

    An editable install, or a path in the environment, would otherwise have the head race itself.
    """

    def __init__(self, tree: BaseTree) -> None:
        self._tree = tree
        self._installed: dict[Path, Path] = {}
        for built in importlib.metadata.distributions(path=[str(tree.site)]):
            # pip writes this file for the project, and not for the dependencies that come with it.
            if built.read_text("direct_url.json"):
                for ours in importlib.metadata.distributions(name=built.name):
                    for file in built.files or ():
                        self._installed[Path(str(ours.locate_file(file))).resolve()] = (
                            tree.site / file
                        )

    def twin(self, path: str) -> Path | None:
        file = Path(path).resolve()
        if file not in self._installed and is_projects_own(file, self._tree.head_root):
            twin = self._tree.root / file.relative_to(self._tree.head_root)
            return twin if twin.exists() else None
        return self._installed.get(file)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.has_location and spec.origin and not name.startswith(_HARNESS):
            twin = self.twin(spec.origin)
            return importlib.util.spec_from_file_location(name, twin) if twin else spec
        return spec


def enter(side: Side) -> None:
    """Turn a fresh worker into one side's."""
    warnings.simplefilter("ignore")
    os.chdir(side.folder)
    # Threads that wait for each other on a busy machine drown any change in noise.
    pinning.pin(pinning.usable_cores()[-1:])
    threadpool_limits(1)
    if side.base:
        finder = _BaseFinder(side.base)
        sys.path[:] = [str(finder.twin(entry) or entry) for entry in sys.path]
        sys.meta_path.insert(0, finder)
    subject_function(side.backend, side.op, side.impl)


def prepare(side: Side, slot: int, case: Case) -> None:
    """Make a call ready to time, and run it once."""
    sparse = any(isinstance(value, Sparse) for value in case.arrays)
    # The native kernels take NumPy's and SciPy's arrays.
    carrier = backends.load("scipy" if side.backend == "native" else side.backend, sparse=sparse)
    pairs = zip(case.arrays, case.layouts(), strict=True)
    arrays = [carrier.to_framework(value, layout, "cpu") for value, layout in pairs]
    function = subject_function(side.backend, side.op, side.impl)

    def call() -> None:
        outputs: Any = as_tuple(function(*arrays, **case.params))
        for output in outputs:
            if hasattr(output, "block_until_ready"):
                output.block_until_ready()  # JAX returns a promise.

    call()
    _calls[slot] = call


def fastest_call(slot: int, seconds: float) -> float:
    """Repeat a prepared call for about this long, and return its shortest time."""
    call, best = _calls[slot], float("inf")
    end = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        stop = time.perf_counter()
        best = min(best, stop - start)
        if stop >= end:
            return best


def loaded_binaries() -> list[str]:
    return list(binaries.loaded())
