"""The gate's part of the configuration, checked whole before anything runs."""

import contextlib
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BeforeValidator

from opcheck.cli.config import FILE_NAMES, Config, naming, parse_config
from opcheck.cli.gate.git import Change
from opcheck.cli.output import InputError
from opcheck.conformance.backends import BACKENDS
from opcheck.conformance.files import (
    FieldError,
    Flag,
    Location,
    Number,
    require_choice,
    strict_keys,
    validate,
)
from opcheck.conformance.model import (
    CHECKS,
    DEVICES,
    DTYPES,
    MODES,
    Bounds,
    Contract,
    Level,
    UsageError,
)

AXES = {"dtypes": DTYPES, "devices": DEVICES, "modes": MODES, "checks": CHECKS}
DESIGN_SUFFIXES = (".md", ".markdown")
_BUILD_SECONDS = 1800.0
_MOST_BUILD_SECONDS = 10**6


@dataclass(frozen=True)
class Target:
    """A function that is named as FILE.py:FUNC or MODULE:FUNC."""

    where: str
    name: str
    file: str | None
    """From the repository's root. None for a module."""


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One `[[kernels]]` entry."""

    op: str
    backend: str
    impl: str | None
    """As written: its file counts from the configuration's folder."""
    impl_file: str | None
    inputs: str | None
    scratch: tuple[str, ...]
    formula: tuple[Target, ...]
    """A formula, and the function that makes its example. Empty for a named operator."""
    contract: Contract
    seed: int | str
    shapes: tuple[str, ...]
    paths: tuple[str, ...]
    build: str | None
    build_timeout: float = field(compare=False)
    listed: Mapping[str, tuple[str, ...]]
    """The axes that it lists, each with the values that must run."""
    bounds: str
    level: Level
    rfc: str | None
    speed: bool
    numbers: bool
    fail_fast: bool = field(compare=False)
    is_mapped: bool = False
    """Whether a preset made it, with the changed files that reach it for its `paths`."""

    @property
    def is_frameworks_own(self) -> bool:
        return self.impl is None or self.is_mapped

    @property
    def is_api(self) -> bool:
        """Whether a preset named a function of the framework's, and not an operator's spec."""
        return self.is_mapped and self.op.startswith(f"{self.backend}.")

    @property
    def title(self) -> str:
        if self.is_api:
            return self.op
        return " · ".join(part for part in (self.op, self.backend, self.impl) if part)

    @property
    def demands(self) -> tuple[object, ...]:
        """All in the entry that decides whether a function passes."""
        cases = self.listed, self.level, self.seed, self.shapes
        return *cases, self.bounds, self.contract, self.scratch

    @property
    def files(self) -> tuple[str, ...]:
        """Those that its entry names."""
        return tuple(filter(None, [self.impl_file, *(target.file for target in self.formula)]))

    @property
    def sources(self) -> tuple[str, ...]:
        """Its `paths`, and the file that it is loaded from even if they leave that out."""
        return (*self.paths, self.impl_file) if self.impl_file else self.paths


@strict_keys
@dataclass(frozen=True, kw_only=True)
class Coverage:
    reports: tuple[str, ...] = ()
    minimum: Number = 90.0
    """In percent."""
    paths: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()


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
    strict: bool = False
    """Whether a change that asks less than its base fails."""
    numbers: bool = True
    designs: tuple[str, ...] = ()
    """Patterns for the documents whose functions are run."""
    preset: Kernel | None = None
    """The entry that each of Paddle's operators gets, apart from `op` and `paths`."""


def plain_entry(op: str, impl: str, backend: str, settings: Settings, root: Path) -> Kernel:
    """The entry of a function for which the settings have none."""
    entry = _KernelTable(op=op, impl=impl, backend=backend)
    return _Reader(root, settings.folder).kernel(("kernels",), entry)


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


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_shapes(value: object) -> object:
    """As `check` takes them: "x=4x8" or {x = [4, 8]}, or a list of either."""

    def typed(one: Any) -> object:
        is_table = isinstance(one, dict) and all(isinstance(x, list) for x in one.values())
        return _spelt(one) if is_table else one

    return list(map(typed, value if isinstance(value, list) else [value]))


@strict_keys
@dataclass(frozen=True, kw_only=True)
class _HowToCheck:
    """The keys that a kernel's entry shares with a preset."""

    build: str | None = None
    build_timeout: Number = _BUILD_SECONDS
    dtypes: tuple[str, ...] | None = None
    devices: tuple[str, ...] | None = None
    modes: tuple[str, ...] | None = None
    checks: tuple[str, ...] | None = None
    bounds: Bounds | None = None
    level: Level = "standard"
    speed: Flag = True
    numbers: Flag = True
    allow: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    assume: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    forbid: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    seed: Any = 0
    deterministic: Flag = False
    batch_invariant: Flag = False
    fail_fast: Flag = False


@strict_keys
@dataclass(frozen=True, kw_only=True)
class _KernelTable(_HowToCheck):
    op: str
    impl: str | None = None
    inputs: str | None = None
    scratch: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    shape: Annotated[tuple[str, ...], BeforeValidator(_as_shapes)] = ()
    backend: str | None = None
    paths: tuple[str, ...] = ()
    rfc: str | None = None


@strict_keys
@dataclass(frozen=True, kw_only=True)
class _PresetTable(_HowToCheck):
    name: Literal["paddle"]
    level: Level = "quick"


@strict_keys
@dataclass(frozen=True)
class _SpeedTable:
    limit: Number = 5.0


@dataclass(frozen=True)
class _Tables:
    """The gate's keys as they are written."""

    kernels: tuple[_KernelTable, ...] = ()
    rfcs: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    baseline: str | None = None
    coverage: Coverage | None = None
    speed: _SpeedTable | None = None
    loosening: Literal["review", "fail"] = "review"
    numbers: Flag = True
    designs: tuple[str, ...] = ()
    preset: _PresetTable | None = None


def read_settings(config: Config, root: Path) -> Settings:
    """Raises `InputError`, which names the key, for anything that is wrong."""
    if not config.root.resolve().is_relative_to(root):
        raise InputError(f"{config.path} is outside the repository {root}. Move it inside.")
    reader = _Reader(root, config.root.resolve().relative_to(root).as_posix())
    with naming(config.path):
        values = dict(config.values)
        if isinstance(preset := values.get("preset"), str):
            require_choice(("preset",), preset, ["paddle"])
            values["preset"] = {"name": preset}
        top = validate(_Tables, values)
        return Settings(
            folder=reader.folder,
            kernels=tuple(reader.kernel(("kernels", n), k) for n, k in enumerate(top.kernels)),
            rfcs=reader.patterns(("rfcs",), top.rfcs),
            specs=tuple(map(reader.from_root, top.specs)),
            baseline=reader.file(("baseline",), top.baseline),
            lint=config.values.get("lint", {}),
            template=reader.file(("lint", "template"), config.lint.template),
            coverage=top.coverage and reader.coverage(top.coverage),
            slow_down=_percent(("speed", "limit"), top.speed.limit, 1000) if top.speed else None,
            strict=top.loosening == "fail",
            numbers=top.numbers,
            designs=reader.patterns(("designs",), top.designs),
            preset=reader.preset(top.preset) if top.preset else None,
        )


def _percent(key: Location, value: float, most: float) -> float:
    if not 0 <= value <= most:
        raise FieldError(key, f"must be from 0 to {most}, not {value:g}.")
    if 0 < value < 1:
        raise FieldError(key, f"is in percent: write {100 * value:g}, not {value:g}.")
    return value


def _require_text(key: Location, text: str | None) -> None:
    if text is not None and (not text.strip() or "\0" in text):
        raise FieldError(key, f"cannot be {text!r}. Fill it in, or leave it out.")


@contextlib.contextmanager
def _at(key: Location) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise FieldError(key, f"is wrong: {error}") from None


def _contract(place: Location, entry: _HowToCheck) -> Contract:
    with _at((*place, "allow")):
        Contract.of(entry.allow)
    with _at((*place, "assume")):
        Contract.of(assume=entry.assume)
    with _at((*place, "forbid")):
        flags = entry.deterministic, entry.batch_invariant
        return Contract.of(entry.allow, entry.assume, *flags, entry.forbid)


def _shapes(key: Location, written: Sequence[str]) -> tuple[str, ...]:
    """Each in one spelling."""
    if not written:
        return ()
    from opcheck.conformance.cases import parse_shapes  # It needs NumPy.

    with _at(key):
        cases = [dict(sorted(case.items())) for case in parse_shapes(written)]
    return tuple(map(_spelt, cases))


def _spelt(case: Mapping[str, Sequence[object]]) -> str:
    return ",".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in case.items())


@dataclass(frozen=True)
class _Reader:
    root: Path
    folder: str

    def from_root(self, path: str) -> str:
        return os.path.relpath(self.root / self.folder / path, self.root)

    def file(self, key: Location, path: str | None) -> str | None:
        _require_text(key, path)
        return None if path is None else self.from_root(path)

    def patterns(self, key: Location, patterns: Sequence[str]) -> tuple[str, ...]:
        for pattern in patterns:
            if not pattern.strip() or pattern.startswith("!") or "\\" in pattern:
                raise FieldError(
                    key, f"holds '{pattern}'. A pattern is a path with /, *, ** and ?."
                )
            if self.from_root(pattern).split("/")[0] == "..":
                raise FieldError(key, f"holds '{pattern}', which is outside the repository.")
        return tuple(map(self.from_root, patterns))

    def kernel(self, place: Location, entry: _KernelTable) -> Kernel:
        def fail(key: str, problem: str) -> NoReturn:
            raise FieldError((*place, key), problem)

        for key in ("op", "impl", "inputs", "build"):
            _require_text((*place, key), getattr(entry, key))
        impl = entry.impl
        impl_file = self.target((*place, "impl"), impl).file if impl else None
        is_design = (impl_file or "").lower().endswith(DESIGN_SUFFIXES)
        formula = self.formula(place, entry)
        if not 0 < entry.build_timeout <= _MOST_BUILD_SECONDS:
            fail("build_timeout", f"must be above 0 and at most {_MOST_BUILD_SECONDS:,} seconds.")
        if entry.backend is None and not impl:
            fail("impl", 'is missing. Write impl = "FILE.py:FUNC", or name a backend.')
        backend = entry.backend
        if backend is None:
            backend = "paddle" if is_design else "torch" if formula else "scipy"
        require_choice((*place, "backend"), backend, BACKENDS)
        if not entry.paths and not impl_file:
            fail("paths", "is missing. List the files whose change checks this kernel.")
        if entry.forbid and not (impl and backend == "torch"):
            fail("forbid", 'needs an impl that takes torch\'s tensors, with backend = "torch".')
        if type(entry.seed) is not int and entry.seed != "random":
            fail("seed", f'must be a whole number or "random", not {entry.seed!r}.')
        listed = {}
        for axis, known in AXES.items():
            if (values := getattr(entry, axis)) == ():
                fail(axis, "is empty, so nothing would run. Leave it out to run all.")
            for value in values or ():
                require_choice((*place, axis), value, known)
                listed[axis] = tuple(name for name in known if name in values)
        return Kernel(
            op=entry.op,
            backend=backend,
            impl=impl,
            impl_file=impl_file,
            inputs=entry.inputs,
            scratch=tuple(sorted(set(entry.scratch))),
            formula=formula,
            contract=_contract(place, entry),
            seed=entry.seed,
            shapes=_shapes((*place, "shape"), entry.shape),
            paths=self.patterns((*place, "paths"), entry.paths),
            build=entry.build,
            build_timeout=entry.build_timeout,
            listed=listed,
            bounds=entry.bounds or ("standard" if impl else BACKENDS[backend].bounds),
            level=entry.level,
            rfc=self.file((*place, "rfc"), entry.rfc),
            speed=entry.speed,
            numbers=entry.numbers,
            fail_fast=entry.fail_fast,
        )

    def target(self, key: Location, text: str) -> Target:
        where, _, name = text.rpartition(":")
        if not (where and name):
            raise FieldError(key, f"is '{text}', which names no function. Write FILE.py:FUNC.")
        is_file = where.lower().endswith((".py", *DESIGN_SUFFIXES)) or "/" in where
        return Target(where, name, self.from_root(where) if is_file else None)

    def formula(self, place: Location, entry: _KernelTable) -> tuple[Target, ...]:
        if ":" not in entry.op and not entry.op.endswith(".py"):
            for key in filter(vars(entry).get, ("inputs", "scratch")):
                raise FieldError((*place, key), 'goes with op = "FILE.py:FORMULA".')
            return ()
        formula = self.target((*place, "op"), entry.op)
        if not entry.impl:
            raise FieldError(
                (*place, "impl"), "is missing. Name the kernel that the formula judges."
            )
        inputs = entry.inputs or f"{formula.where}:get_inputs"
        return formula, self.target((*place, "inputs"), inputs)

    def preset(self, table: _PresetTable) -> Kernel:
        keys = {key: value for key, value in vars(table).items() if key != "name"}
        entry = _KernelTable(op="each operator", backend=table.name, paths=(".",), **keys)
        return self.kernel(("preset",), entry)

    def coverage(self, table: Coverage) -> Coverage:
        if not table.reports:
            problem = 'is missing. List Cobertura or LCOV files: ["coverage.xml"].'
            raise FieldError(("coverage", "reports"), problem)
        return Coverage(
            reports=tuple(map(self.from_root, table.reports)),
            minimum=_percent(("coverage", "minimum"), table.minimum, 100),
            paths=self.patterns(("coverage", "paths"), table.paths or ()) or None,
            exclude=self.patterns(("coverage", "exclude"), table.exclude),
        )
