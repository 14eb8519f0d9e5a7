"""What a sweep does in the subject's worker. The results are judged in another process."""

import hashlib
import sys
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opcheck.conformance import backends
from opcheck.conformance.engine import execute
from opcheck.conformance.model import Call, Capabilities, Case, Output, UsageError
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.sweep.grid import grid_of
from opcheck.conformance.workers import binaries


class NoResults(Exception):
    """A call gave no results that can be judged."""


@dataclass(frozen=True)
class Description:
    capabilities: Capabilities
    skips_subnormals: bool = False
    files: tuple[tuple[str, str], ...] = ()
    """The libraries and modules that the function brought in, each with its SHA-256."""


def with_input(call: Call, x: Array) -> Call:
    cotangents = (np.ones_like(x),) if call.cell.check == "grad" else ()
    return replace(
        call, case=Case((x,)), outputs=(Output(x.shape, call.dtype),), cotangents=cotangents
    )


def describe(call: Call) -> Description:
    if call.impl is not None:
        backends.load(call.backend)  # The framework's own modules are covered by its version.
    before = set(sys.modules)
    capabilities = execute.capabilities_of(
        call.backend, call.op, call.impl, [call.cell], call.level
    )
    if capabilities.lacks or capabilities.skips:
        return Description(capabilities)
    files = binaries.loaded()
    if call.impl is not None:
        files |= _sources(set(sys.modules) - before)
    subnormal = replace(call, traits=("subnormal",))
    skips = backends.load(call.backend).declines(subnormal) is not None
    return Description(capabilities, skips, tuple(sorted(files.items())))


def _sources(modules: set[str]) -> dict[str, str]:
    standard = sysconfig.get_path("stdlib")
    paths = {getattr(sys.modules[name], "__file__", None) or "" for name in modules}
    return {
        path: hashlib.sha256(Path(path).read_bytes()).hexdigest()
        for path in paths
        if path.endswith(".py")
        and ("-packages" in path or not path.startswith(standard))
        and Path(path).is_file()
    }


def evaluate(call: Call, ordinals: range | list[int]) -> Array:
    outcome = execute.execute(with_input(call, grid_of(call.dtype).values(ordinals)))
    if outcome.skip and not outcome.problems:
        raise UsageError(f"nothing to sweep, since this is unsupported: {outcome.skip.reason}")
    if problems := [*outcome.problems, *filter(None, [outcome.raised])]:
        raise NoResults(problems[0].message)
    results = outcome.gradients if call.cell.check == "grad" else outcome.outputs
    assert results is not None
    if not isinstance(results[0], np.ndarray):
        raise NoResults("the output is sparse, not dense")
    return results[0]


def evaluate_into(call: Call, ordinals: range, path: str, position: int) -> None:
    """Write the results to a file, which is much faster than sending them."""
    results = evaluate(call, ordinals)
    with open(path, "r+b") as file:
        file.seek(position * results.itemsize)
        file.write(results.view(np.uint8).data)
