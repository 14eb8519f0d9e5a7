"""From a kernel's entry to the request that judges it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opcheck import rfc_lint
from opcheck.cli.gate.kernels.loaded import LoadedCode
from opcheck.cli.gate.settings import Kernel, Settings
from opcheck.conformance.engine import Progress, Request, Side
from opcheck.conformance.model import RANDOM_SEED, Report, Spec, drew_seed, seed_of
from opcheck.conformance.operators import find_spec
from opcheck.conformance.registry import formula_spec, request_for
from opcheck.conformance.workers import Impl


@dataclass(frozen=True)
class RunOptions:
    progress: Progress
    jobs: int | None
    timeout: float | None
    drawn_seed: int = field(default_factory=partial(seed_of, RANDOM_SEED))
    """For each entry whose seed is random. The base's rules must meet the same cases."""


@dataclass(frozen=True)
class Judged:
    """A kernel that ran at the head."""

    request: Request
    report: Report
    code: LoadedCode
    conforms: bool
    sides: tuple[Side, Side] | str | None = None
    """The base and the head, where a preset has them ready; or why it has no base."""

    @property
    def binaries(self) -> Mapping[str, str]:
        return {path: digest for s in self.report.subjects for path, digest in s.binaries.items()}


def request_of(
    kernel: Kernel,
    specs: Mapping[str, Spec],
    settings: Settings,
    options: RunOptions,
    claims: Sequence[rfc_lint.Claim] = (),
) -> Request:
    """All but its `impl`. The working directory is the folder of these settings."""
    if kernel.formula:
        spec = formula_spec(kernel.op, kernel.inputs, kernel.scratch)
    else:
        spec = find_spec(kernel.op, specs)
    axes = _axes(kernel, claims, spec)
    # The replay commands repeat a choice of bounds, so the default one is left unsaid.
    is_default = kernel.impl is not None and kernel.bounds == "standard"
    is_drawn = kernel.seed == RANDOM_SEED
    request = request_for(
        [spec],
        backends=[kernel.backend],
        dtypes=axes.get("dtypes", ()),
        devices=axes.get("devices", ()),
        modes=axes.get("modes", ()),
        checks=axes.get("checks", ()),
        level=kernel.level,
        seed=options.drawn_seed if is_drawn else kernel.seed,
        notes=(drew_seed(options.drawn_seed),) * is_drawn,
        bounds=None if is_default else kernel.bounds,
        jobs=options.jobs,
        timeout=options.timeout,
        spec_files=[os.path.relpath(file, settings.folder) for file in settings.specs],
        require_devices=False,
        shape=kernel.shapes,
        fail_fast=kernel.fail_fast,
    )
    return replace(request, contract=kernel.contract)


def with_impl(request: Request, impl: Impl | None) -> Request:
    return replace(request, impl=impl and impl.adapted_by(request.specs[0].adapter))


def _axes(kernel: Kernel, claims: Sequence[rfc_lint.Claim], spec: Spec) -> dict[str, list[str]]:
    """What the entry lists and what the RFC claims: a short list must not excuse a promise."""
    axes = {axis: list(values) for axis, values in kernel.listed.items()}
    if kernel.level == "quick" and any(claim.value == "static" for claim in claims):
        axes.setdefault("modes", ["eager"])
    for claim in claims:
        axis, value = f"{claim.kind}s", claim.value
        if claim.kind == "backward":
            axis, value = "checks", "grad"
        if claim.kind == "dtype" and value not in spec.dtypes:
            continue
        if axis in axes or axis in spec.defaults:
            axes[axis] = [*(axes.get(axis) or spec.defaults[axis]), value]
    return axes
