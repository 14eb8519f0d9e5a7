"""Finds and reads `opcheck.toml`, or `[tool.opcheck]` in `pyproject.toml`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opcheck import rfc_lint
from opcheck.cli.output import InputError
from opcheck.conformance.files import (
    BadInput,
    FieldError,
    Flag,
    Integer,
    read_file,
    read_toml,
    require_choice,
    require_size,
    strict_keys,
    validate,
)

VERSION = 1
FILE_NAMES = ("opcheck.toml", "pyproject.toml")


@strict_keys
@dataclass(frozen=True)
class LintTable:
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    severity: Mapping[str, rfc_lint.Severity] = field(default_factory=dict)
    strict: Flag = False
    lang: rfc_lint.Language | None = None
    words: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    template: str | None = None
    pr_template: str | None = None


@strict_keys
@dataclass(frozen=True)
class _File:
    """The gate checks its own keys, so that a slip there does not stop the linter."""

    version: Integer = VERSION
    lint: LintTable = field(default_factory=LintTable)
    rfcs: Any = None
    kernels: Any = None
    baseline: Any = None
    specs: Any = None
    coverage: Any = None
    speed: Any = None
    loosening: Any = None
    preset: Any = None
    designs: Any = None
    numbers: Any = None


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Turns a complaint about a key into the message for this file."""
    try:
        yield
    except FieldError as error:
        within = ("tool", "opcheck") if path and path.name == "pyproject.toml" else ()
        raise InputError(f"{path}: {FieldError(within + error.location, error.problem)}") from None


@dataclass(frozen=True)
class Config:
    """A project's settings. Paths in them are relative to `root`; `path` is None with no file."""

    root: Path
    path: Path | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    lint: LintTable = field(default_factory=LintTable)

    def language(self, chosen: str | None = None) -> rfc_lint.Language:
        """The language of messages: `chosen`, else the configuration's, else the locale's."""
        names = ("LC_ALL", "LC_MESSAGES", "LANG")
        locale = next((os.environ[name] for name in names if os.environ.get(name)), "")
        language = chosen or self.lint.lang or locale
        return "zh" if language.lower().startswith("zh") else "en"

    def lint_settings(self, language: str | None = None) -> rfc_lint.Settings:
        """The `[lint]` table, with its templates loaded."""
        lint, rules = self.lint, [rule.name for rule in rfc_lint.all_rules()]
        with naming(self.path):
            for key in ("select", "ignore", "severity"):
                for name in getattr(lint, key) or ():
                    require_choice(("lint", key), name, rules)
        rfc, pr = lint.template, lint.pr_template
        try:
            return rfc_lint.Settings(
                select=lint.select,
                ignore=lint.ignore,
                severity=lint.severity,
                strict=lint.strict,
                language=self.language(language),
                words=lint.words,
                template=None if rfc is None else rfc_lint.load_template(self.root / rfc),
                pr_template=None if pr is None else rfc_lint.load_pr_template(self.root / pr),
            )
        except rfc_lint.LintError as error:
            raise InputError(str(error)) from error


def parse_config(data: bytes, path: Path) -> Config | None:
    """The settings in `data`, the content of `path`. None if a pyproject.toml has none."""
    try:
        require_size(len(data), "a settings file")
        values: Any = read_toml(data)
    except BadInput as error:
        raise InputError(f"{path} is {error}") from error
    if path.name == "pyproject.toml":
        if not isinstance(tool := values.get("tool"), dict) or "opcheck" not in tool:
            return None
        values = tool["opcheck"]
    with naming(path):
        # A newer version may have new keys, so the version is the better complaint.
        version = values.get("version") if isinstance(values, dict) else None
        if type(version) is int and version != VERSION:
            remedy = " Upgrade opcheck." if version > VERSION else ""
            raise FieldError(
                ("version",), f"is {version}, and this opcheck reads version {VERSION}.{remedy}"
            )
        return Config(path.absolute().parent, path, values, validate(_File, values).lint)


def _read(path: Path) -> Config | None:
    try:
        return parse_config(read_file(path, "a settings file"), path)
    except BadInput as error:
        raise InputError(f"{path} is {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def load_config(path: Path | None = None, *, start: Path | None = None) -> Config:
    """Read `path`, or else the nearest configuration from `start` up to the repository's root."""
    if path is not None:
        if (config := _read(path)) is None:
            raise InputError(f"{path} has no [tool.opcheck] table.")
        return config
    start = (start or Path.cwd()).absolute()
    for folder in (start, *start.parents):
        for name in FILE_NAMES:
            if os.path.isfile(folder / name) and (config := _read(folder / name)):
                return config
        if os.path.exists(folder / ".git"):
            break
    return Config(start)
