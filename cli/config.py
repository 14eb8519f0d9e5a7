"""Finds and reads `opcheck.toml`, or `[tool.opcheck]` in `pyproject.toml`."""

import difflib
import math
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, cast

from opcheck import rfc_lint
from opcheck.cli.output import InputError

VERSION = 1
FILE_NAMES = ("opcheck.toml", "pyproject.toml")
LANGUAGES = ("en", "zh")
_TOP_KEYS = ("version", "lint", "rfcs", "kernels", "baseline", "specs", "coverage", "speed")
_LINT_KEYS = (
    *("select", "ignore", "severity", "strict", "lang", "words", "exclude"),
    *("template", "pr_template"),
)


def suggest(word: str, choices: Collection[str]) -> str:
    """A sentence that names the nearest of `choices`, or else all of them."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


@dataclass(frozen=True)
class Table:
    """A TOML table. A reader gives None for an absent key, and InputError for a wrong value."""

    values: Mapping[str, Any] = field(default_factory=dict)
    file: str = FILE_NAMES[0]
    prefix: str = ""

    def fail(self, key: str, problem: str) -> NoReturn:
        """Stop with "FILE: 'KEY' PROBLEM"."""
        raise InputError(f"{self.file}: '{self.prefix}{key}' {problem}")

    def allow(self, keys: Collection[str]) -> None:
        """Refuse any other key, and name the nearest right one."""
        for key in self.values:
            if key not in keys:
                self.fail(key, f"is an unknown key. {suggest(key, keys)}")

    def _typed(self, key: str, types: tuple[type, ...], wanted: str) -> Any:
        value = self.values.get(key)
        if value is not None and type(value) not in types:
            self.fail(key, f"must be {wanted}, not {value!r}.")
        return value

    def _check_choice(self, key: str, value: str, choices: Collection[str] | None) -> None:
        if choices is not None and value not in choices:
            self.fail(key, f"cannot be '{value}'. {suggest(value, choices)}")

    def string(self, key: str, choices: Collection[str] | None = None) -> str | None:
        value: str | None = self._typed(key, (str,), "a string")
        if value is not None:
            self._check_choice(key, value, choices)
        return value

    def strings(self, key: str, choices: Collection[str] | None = None) -> tuple[str, ...] | None:
        wanted = 'a list of strings, such as ["a", "b"]'
        values = self._typed(key, (list,), wanted)
        for value in values or ():
            if not isinstance(value, str):
                self.fail(key, f"must be {wanted}, and holds {value!r}.")
            self._check_choice(key, value, choices)
        return None if values is None else tuple(values)

    def boolean(self, key: str) -> bool | None:
        return cast("bool | None", self._typed(key, (bool,), "true or false"))

    def integer(self, key: str) -> int | None:
        return cast("int | None", self._typed(key, (int,), "a whole number"))

    def number(self, key: str, low: float = -math.inf, high: float = math.inf) -> float | None:
        value = self._typed(key, (int, float), "a number")
        if value is not None and not low <= value <= high:
            self.fail(key, f"must be from {low:g} to {high:g}, not {value}.")
        return None if value is None else float(value)

    def table(self, key: str) -> "Table":
        """The table under `key`, which is empty if the key is absent."""
        values = self._typed(key, (dict,), "a table")
        return Table(values or {}, self.file, f"{self.prefix}{key}.")

    def tables(self, key: str) -> list["Table"]:
        """The entries of `[[key]]`, which messages count from 1."""
        wanted = f"a list of tables, each under [[{self.prefix}{key}]]"
        entries = self._typed(key, (list,), wanted) or []
        if not all(isinstance(entry, dict) for entry in entries):
            self.fail(key, f"must be {wanted}.")
        return [
            Table(entry, self.file, f"{self.prefix}{key}[{number}].")
            for number, entry in enumerate(entries, 1)
        ]


@dataclass(frozen=True)
class Config:
    """A project's settings. Paths in them are relative to `root`; `path` is None with no file."""

    root: Path
    path: Path | None = None
    table: Table = field(default_factory=Table)

    def language(self, chosen: str | None = None) -> rfc_lint.Language:
        """The language of messages: `chosen`, else the configuration's, else the locale's."""
        names = ("LC_ALL", "LC_MESSAGES", "LANG")
        locale = next((os.environ[name] for name in names if os.environ.get(name)), "")
        language = chosen or self.table.table("lint").string("lang", LANGUAGES) or locale
        return "zh" if language.lower().startswith("zh") else "en"

    def lint_settings(self, language: str | None = None) -> rfc_lint.Settings:
        """The `[lint]` table, with its templates loaded."""
        lint = self.table.table("lint")
        lint.allow(_LINT_KEYS)
        rules = [rule.name for rule in rfc_lint.all_rules()]
        severity = lint.table("severity")
        severity.allow(rules)
        rfc, pr = lint.string("template"), lint.string("pr_template")
        try:
            return rfc_lint.Settings(
                select=lint.strings("select", rules),
                ignore=lint.strings("ignore", rules) or (),
                severity={
                    name: cast(rfc_lint.Severity, severity.string(name, ("error", "warning")))
                    for name in severity.values
                },
                strict=lint.boolean("strict") or False,
                language=self.language(language),
                words=lint.strings("words") or (),
                template=None if rfc is None else rfc_lint.load_template(self.root / rfc),
                pr_template=None if pr is None else rfc_lint.load_pr_template(self.root / pr),
            )
        except rfc_lint.LintError as error:
            raise InputError(str(error)) from error


def parse_config(data: bytes, path: Path) -> Config | None:
    """The settings in `data`, the content of `path`. None if a pyproject.toml has none."""
    try:
        table = Table(tomllib.loads(rfc_lint.decode(data).text), str(path))
    except (rfc_lint.LintError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    if path.name == "pyproject.toml":
        if "opcheck" not in table.table("tool").values:
            return None
        table = table.table("tool").table("opcheck")
    # A newer version may have new keys, so the version is the better complaint.
    if (version := table.integer("version")) not in (None, VERSION):
        remedy = " Upgrade opcheck." if version > VERSION else ""
        table.fail("version", f"is {version}, and this opcheck reads version {VERSION}.{remedy}")
    table.allow(_TOP_KEYS)
    table.table("lint").allow(_LINT_KEYS)
    return Config(path.absolute().parent, path, table)


def _read(path: Path) -> Config | None:
    try:
        with path.open("rb") as file:
            return parse_config(file.read(rfc_lint.MAX_BYTES + 1), path)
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
