"""A change beside the settings of both its sides: what every step of the gate starts from."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from opcheck import rfc_lint
from opcheck.cli.gate.git import Change
from opcheck.cli.gate.patterns import is_compiled, matching
from opcheck.cli.gate.selection.imports import ImportGraph, Needs
from opcheck.cli.gate.settings import Kernel, Settings
from opcheck.conformance.model import NumberChange, Report, SpeedRatio, UsageError
from opcheck.reports.gate_result import Step

if TYPE_CHECKING:
    from opcheck.conformance.model import Spec
    from opcheck.conformance.triage import Baseline, Entry


@dataclass
class Found:
    """What the steps have found so far."""

    steps: list[Step] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    findings: list[rfc_lint.Finding] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    speeds: list[SpeedRatio] = field(default_factory=list)
    numbers: list[NumberChange] = field(default_factory=list)
    loosenings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Review:
    """The working directory is the configuration's folder, so messages name files from there."""

    change: Change
    head: Settings
    base: Settings
    lint: rfc_lint.Settings
    build_environ: Mapping[str, str] = field(default_factory=dict)
    _needs: dict[object, Needs] = field(default_factory=dict)

    def local(self, path: str) -> str:
        return os.path.relpath(self.change.root / path)

    @cached_property
    def graph(self) -> ImportGraph:
        return ImportGraph(self.change.root, [*self.change.present, *self.change.files])

    def needs_of(self, kernel: Kernel) -> Needs:
        """What its function imports, and what the compiled sources in its `paths` include."""
        if kernel.is_mapped:
            return Needs()
        key = (kernel.impl, kernel.paths)
        if key not in self._needs:
            files = matching(kernel.paths, self._compiled)
            files += [kernel.impl_file] if kernel.impl_file else []
            module = kernel.impl.rpartition(":")[0] if kernel.impl and not kernel.impl_file else ""
            self._needs[key] = self.graph.needs(files, [module] if module else [])
        return self._needs[key]

    def needs_of_formula(self, kernel: Kernel) -> Needs:
        if kernel.formula not in self._needs:
            files = [target.file for target in kernel.formula if target.file]
            modules = [target.where for target in kernel.formula if not target.file]
            self._needs[kernel.formula] = self.graph.needs(files, modules)
        return self._needs[kernel.formula]

    def needs_of_rules(self, kernel: Kernel) -> Needs:
        """What the kernel is judged by: its formula, or else the spec files."""
        return self.needs_of_formula(kernel) if kernel.formula else self.needs_of_specs

    @cached_property
    def needs_of_specs(self) -> Needs:
        return self.graph.needs(self.head.specs)

    @cached_property
    def _compiled(self) -> list[str]:
        return list(filter(is_compiled, self.change.present))

    @cached_property
    def pairs(self) -> list[tuple[Kernel | None, Kernel | None]]:
        """(at the base, at the head) for each kernel, with None on the side that lacks it."""
        unpaired = list(self.base.kernels)
        before: dict[int, Kernel] = {}
        for likeness in (
            lambda k: k,
            lambda k: (k.title, k.listed),
            lambda k: k.title,
            lambda k: (k.op, k.backend),
            lambda k: (k.impl, k.backend) if k.impl else id(k),
        ):
            for index, kernel in enumerate(self.head.kernels):
                alike = [old for old in unpaired if likeness(old) == likeness(kernel)]
                if alike and index not in before:
                    before[index] = alike[0]
                    unpaired.remove(alike[0])
        kept = [(before.get(index), kernel) for index, kernel in enumerate(self.head.kernels)]
        return [*kept, *((old, None) for old in unpaired)]

    @cached_property
    def specs(self) -> "dict[str, Spec]":
        from opcheck.conformance.registry import load_specs

        return load_specs(map(self.local, self.head.specs))

    @cached_property
    def baseline(self) -> "Baseline | None":
        if self.head.baseline is None:
            return None
        from opcheck.conformance.triage import Baseline

        return Baseline.read(self.change.root / self.head.baseline)

    @cached_property
    def accepted(self) -> "tuple[list[Entry], list[Entry]]":
        """The entries of the base's baseline and of the head's; none if it is untouched."""
        old, new = self.base.baseline, self.head.baseline
        if old == new and new not in self.change.files:
            return [], []
        return _entries(self.base_baseline, old), _entries(self.baseline, new)

    @cached_property
    def base_baseline(self) -> "Baseline | None":
        path = self.base.baseline
        if path is None or (data := self.change.read_base(path)) is None:
            return None
        from opcheck.conformance.triage import Baseline

        try:
            return Baseline.parse(data, self.change.root / path)
        except UsageError:
            return None  # It accepted nothing, since nothing could read it.


def _entries(baseline: "Baseline | None", path: str | None) -> "list[Entry]":
    """A baseline names files from its own folder; these entries name them from the root."""

    def rooted(entry: "Entry") -> "Entry":
        if entry.impl is None or not entry.impl.rpartition(":")[0].endswith(".py"):
            return entry
        folder = posixpath.dirname(path or "")
        return replace(entry, impl=posixpath.normpath(posixpath.join(folder, entry.impl)))

    return [rooted(entry) for entry in baseline.entries] if baseline else []


def some(names: list[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
