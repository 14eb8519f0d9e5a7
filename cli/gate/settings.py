"""The gate's part of the configuration, checked whole before anything runs."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from opcheck.cli.config import FILE_NAMES, Config, Table, parse_config
from opcheck.cli.gate.git import Change
from opcheck.cli.output import InputError
from opcheck.conformance.axes import BOUNDS, CHECKS, DEVICES, DTYPES, LEVELS, MODES, Level
from opcheck.conformance.backends import BACKENDS

AXES = {"dtypes": DTYPES, "devices": DEVICES, "modes": MODES, "checks": CHECKS}
_KERNEL_KEYS = ("op", "impl", "backend", "paths", "build", *AXES, "bounds", "level", "rfc", "speed")
_DEFAULT_COVERAGE = 90.0
_DEFAULT_SLOW_DOWN = 5.0


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One `[[kernels]]` entry."""

    op: str
    backend: str
    impl: str | None
    """As written: its file counts from the configuration's folder."""
    impl_file: str | None
    paths: tuple[str, ...]
    build: str | None
    listed: Mapping[str, tuple[str, ...]]
    """The axes that it lists, each with the values that must run."""
    bounds: str
    level: Level
    rfc: str | None
    speed: bool

    @property
    def title(self) -> str:
        return " · ".join(part for part in (self.op, self.backend, self.impl) if part)

    @property
    def sources(self) -> tuple[str, ...]:
        """Its `paths`, and the file that it is loaded from even if they leave that out."""
        return (*self.paths, self.impl_file) if self.impl_file else self.paths


@dataclass(frozen=True, kw_only=True)
class Coverage:
    reports: tuple[str, ...]
    minimum: float
    """In percent."""
    paths: tuple[str, ...] | None
    exclude: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are those of a project that has no configuration."""

    folder: str = "."
    """Where the configuration lies."""
    kernels: tuple[Kernel, ...] = ()
    rfcs: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    baseline: str | None = None
    lint: Mapping[str, Any] = field(default_factory=dict)
    template: str | None = None
    coverage: Coverage | None = None
    slow_down: float | None = None
    """The limit of the speed check in percent, or None without that check."""


def read_settings(config: Config, root: Path) -> Settings:
    """Raises `InputError`, which names the key, for anything that is wrong."""
    if not config.root.resolve().is_relative_to(root):
        raise InputError(f"{config.path} is outside the repository {root}. Move it inside.")
    reader = _Reader(root, config.root.resolve().relative_to(root).as_posix())
    top = config.table
    speed = top.table("speed")
    speed.allow(["limit"])
    limit = _percent(speed, "limit", _DEFAULT_SLOW_DOWN, 1000)
    return Settings(
        folder=reader.folder,
        kernels=tuple(map(reader.kernel, top.tables("kernels"))),
        rfcs=reader.patterns(top, "rfcs") or (),
        specs=tuple(map(reader.from_root, top.strings("specs") or ())),
        baseline=reader.file(top, "baseline"),
        lint=top.table("lint").values,
        template=reader.file(top.table("lint"), "template"),
        coverage=reader.coverage(top.table("coverage")) if "coverage" in top.values else None,
        slow_down=limit if "speed" in top.values else None,
    )


def settings_at_base(config: Config, head: Settings, change: Change) -> Settings:
    """The settings of the merge base. Where it had none that can be read, everything is new."""
    assert config.path is not None
    here = posixpath.normpath(posixpath.join(head.folder, config.path.name))
    beside = [posixpath.normpath(posixpath.join(head.folder, name)) for name in FILE_NAMES]
    for path in (change.files.get(here) or here, *beside):
        data = change.read_base(path)
        try:
            if data is not None and (old := parse_config(data, change.root / path)):
                return read_settings(old, change.root)
        except InputError:
            break
    return Settings()


def _percent(table: Table, key: str, default: float, most: float) -> float:
    value = table.number(key, 0, most)
    if value is not None and 0 < value < 1:
        table.fail(key, f"is in percent: write {100 * value:g}, not {value:g}.")
    return default if value is None else value


@dataclass(frozen=True)
class _Reader:
    root: Path
    folder: str

    def from_root(self, path: str) -> str:
        return os.path.relpath(self.root / self.folder / path, self.root)

    def file(self, table: Table, key: str) -> str | None:
        path = _text(table, key)
        return None if path is None else self.from_root(path)

    def patterns(self, table: Table, key: str) -> tuple[str, ...] | None:
        patterns = table.strings(key)
        for pattern in patterns or ():
            if not pattern.strip() or pattern.startswith("!") or "\\" in pattern:
                table.fail(key, f"holds '{pattern}'. A pattern is a path with /, *, ** and ?.")
            if self.from_root(pattern).split("/")[0] == "..":
                table.fail(key, f"holds '{pattern}', which is outside the repository.")
        return None if patterns is None else tuple(map(self.from_root, patterns))

    def kernel(self, entry: Table) -> Kernel:
        entry.allow(_KERNEL_KEYS)
        op, impl = _text(entry, "op"), _text(entry, "impl")
        if op is None:
            entry.fail("op", "is missing. Name the operator; `opcheck list` shows them.")
        where, _, function = (impl or "").rpartition(":")
        if impl and not (where and function):
            entry.fail("impl", f"is '{impl}', which names no function. Write FILE.py:FUNC.")
        impl_file = self.from_root(where) if where.endswith(".py") or "/" in where else None
        backend = entry.string("backend", BACKENDS) or ("scipy" if impl else None)
        if backend is None:
            entry.fail("impl", 'is missing. Write impl = "FILE.py:FUNC", or name a backend.')
        paths = self.patterns(entry, "paths") or ()
        if not paths and not impl_file:
            entry.fail("paths", "is missing. List the files whose change checks this kernel.")
        listed = {}
        for axis, known in AXES.items():
            values = entry.strings(axis, known)
            if values == ():
                entry.fail(axis, "is empty, so nothing would run. Leave it out to run all.")
            if values:
                listed[axis] = tuple(value for value in known if value in values)
        default_bounds = "standard" if impl else BACKENDS[backend].bounds
        return Kernel(
            op=op,
            backend=backend,
            impl=impl,
            impl_file=impl_file,
            paths=paths,
            build=_text(entry, "build"),
            listed=listed,
            bounds=entry.string("bounds", BOUNDS) or default_bounds,
            level=cast(Level, entry.string("level", LEVELS) or "standard"),
            rfc=self.file(entry, "rfc"),
            speed=entry.boolean("speed") is not False,
        )

    def coverage(self, table: Table) -> Coverage:
        table.allow(["reports", "minimum", "paths", "exclude"])
        reports = table.strings("reports")
        if not reports:
            table.fail("reports", 'is missing. List Cobertura or LCOV files: ["coverage.xml"].')
        return Coverage(
            reports=tuple(map(self.from_root, reports)),
            minimum=_percent(table, "minimum", _DEFAULT_COVERAGE, 100),
            paths=self.patterns(table, "paths") or None,
            exclude=self.patterns(table, "exclude") or (),
        )


def _text(table: Table, key: str) -> str | None:
    text = table.string(key)
    if text is not None and (not text.strip() or "\0" in text):
        table.fail(key, f"cannot be {text!r}. Fill it in, or leave it out.")
    return text
