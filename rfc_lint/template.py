"""What a document or a pull request's description must contain, read from data."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from opcheck.rfc_lint.finding import Language, LintError
from opcheck.rfc_lint.source import MAX_BYTES, decode

VERSION = 1
DATA = Path(__file__).parent / "data"
_ROW_ROLES = ("api", "date", "filename")
_SECTION_ROLES = (
    *("overview", "status", "survey", "comparison", "design", "tests", "schedule", "impact"),
    *("glossary", "references"),
)


@dataclass(frozen=True)
class Part:
    """A section, a metadata row or a field of a form. The first name is the usual one."""

    names: tuple[str, ...]
    role: str = ""
    required: bool = True
    values: tuple[str, ...] = ()
    subsections: tuple[str, ...] = ()

    def name(self, language: Language) -> str:
        """The first name in `language`, or else the first."""
        chinese = language == "zh"
        return next((name for name in self.names if name.isascii() != chinese), self.names[0])


@dataclass(frozen=True)
class Template:
    """The parts of a design document."""

    sections: tuple[Part, ...]
    metadata: tuple[Part, ...] = ()
    hints: tuple[str, ...] = ()


@dataclass(frozen=True)
class PrTemplate:
    """The forms that a pull request's description may take, the preferred one first."""

    forms: tuple[tuple[Part, ...], ...]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest of `choices`, or else all of them."""
    import difflib

    choices = list(choices)
    nearest = difflib.get_close_matches(re.sub(r"\s+", "-", word.lower()), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def _check_keys(table: dict[str, Any], *allowed: str) -> None:
    for key in table:
        if key not in allowed:
            raise LintError(f"unknown key '{key}'. {did_you_mean(key, allowed)}")


def _strings(table: dict[str, Any], key: str) -> tuple[str, ...]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(v, str) and v.strip() for v in value):
        raise LintError(f"'{key}' must be a list of strings that are not empty")
    return tuple(value)


def _tables(table: dict[str, Any], key: str, *, needed: bool = True) -> list[dict[str, Any]]:
    value = table.get(key, [])
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise LintError(f"'{key}' must be a list of tables, each under [[{key}]]")
    if needed and not value:
        raise LintError(f"it has no [[{key}]]")
    return value


def _part(table: dict[str, Any], *keys: str, roles: tuple[str, ...] = ()) -> Part:
    _check_keys(table, "names", "required", *keys)
    names, role = _strings(table, "names"), table.get("role", "")
    if not names:
        raise LintError("each entry needs 'names', a list with at least one name")
    if role != "" and role not in roles:
        raise LintError(f"unknown role '{role}'. {did_you_mean(str(role), roles)}")
    if not isinstance(required := table.get("required", True), bool):
        raise LintError("'required' must be true or false")
    return Part(names, role, required, _strings(table, "values"), _strings(table, "subsections"))


def _read(path: Path, *keys: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            table = tomllib.loads(decode(file.read(MAX_BYTES + 1)).text)
    except OSError as error:
        raise LintError(str(error.strerror)) from error
    except tomllib.TOMLDecodeError as error:
        raise LintError(f"not valid TOML: {error}") from error
    if (version := table.get("version", VERSION)) != VERSION:
        raise LintError(f"it has version {version!r}, and this opcheck reads version {VERSION}")
    _check_keys(table, "version", *keys)
    return table


def load_template(path: Path) -> Template:
    """Read a project's own template for design documents. Raises LintError."""
    try:
        table = _read(path, "sections", "metadata", "hints")
        rows = _tables(table, "metadata", needed=False)
        return Template(
            tuple(
                _part(item, "role", "subsections", roles=_SECTION_ROLES)
                for item in _tables(table, "sections")
            ),
            tuple(_part(item, "role", roles=_ROW_ROLES) for item in rows),
            _strings(table, "hints"),
        )
    except LintError as error:
        raise LintError(f"template {path}: {error}") from error


def load_pr_template(path: Path) -> PrTemplate:
    """Read a project's own template for the descriptions of pull requests. Raises LintError."""
    try:
        forms = _tables(_read(path, "forms"), "forms")
        for form in forms:
            _check_keys(form, "fields")
        return PrTemplate(
            tuple(
                tuple(_part(item, "values") for item in _tables(form, "fields")) for form in forms
            )
        )
    except LintError as error:
        raise LintError(f"template {path}: {error}") from error


@cache
def default_template() -> Template:
    return load_template(DATA / "rfc.toml")


@cache
def default_pr_template() -> PrTemplate:
    return load_pr_template(DATA / "pr.toml")
