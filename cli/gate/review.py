"""A change beside the settings of both its sides: what every step of the gate starts from."""

import os
import posixpath
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from opcheck import rfc_lint
from opcheck.cli.gate.git import Change
from opcheck.cli.gate.settings import Kernel, Settings
from opcheck.conformance.errors import UsageError
from opcheck.conformance.results import Report
from opcheck.reports.gate import SpeedRatio, Step

if TYPE_CHECKING:
    from opcheck.conformance.baseline import Baseline, Entry
    from opcheck.conformance.spec import Spec


@dataclass
class Found:
    """What the steps have found so far."""

    steps: list[Step] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    findings: list[rfc_lint.Finding] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    speeds: list[SpeedRatio] = field(default_factory=list)


@dataclass(frozen=True)
class Review:
    """The working directory is the configuration's folder, so messages name files from there."""

    change: Change
    head: Settings
    base: Settings
    lint: rfc_lint.Settings

    def local(self, path: str) -> str:
        return os.path.relpath(self.change.root / path)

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
        from opcheck.conformance.baseline import Baseline

        return Baseline.read(self.change.root / self.head.baseline)

    @cached_property
    def accepted(self) -> "tuple[list[Entry], list[Entry]]":
        """The entries of the base's baseline and of the head's; none if it is untouched."""
        old, new = self.base.baseline, self.head.baseline
        if old == new and new not in self.change.files:
            return [], []
        from opcheck.conformance.baseline import Baseline

        before = None
        if old is not None and (data := self.change.read_base(old)) is not None:
            try:
                before = Baseline.parse(data, self.change.root / old)
            except UsageError:
                before = None  # It accepted nothing, since nothing could read it.
        return _entries(before, old), _entries(self.baseline, new)


def _entries(baseline: "Baseline | None", path: str | None) -> "list[Entry]":
    """A baseline names files from its own folder; these entries name them from the root."""

    def rooted(entry: "Entry") -> "Entry":
        if entry.impl is None or not entry.impl.rpartition(":")[0].endswith(".py"):
            return entry
        folder = posixpath.dirname(path or "")
        return replace(entry, impl=posixpath.normpath(posixpath.join(folder, entry.impl)))

    return [rooted(entry) for entry in baseline.entries] if baseline else []


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def some(names: list[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
