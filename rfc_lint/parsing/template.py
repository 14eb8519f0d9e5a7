"""What a document or a pull request's description must contain, read from data."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from opcheck.conformance.files import (
    FieldError,
    Flag,
    parse_toml,
    require_choice,
    strict_keys,
    validate,
)
from opcheck.rfc_lint.finding import Language, LintError
from opcheck.rfc_lint.parsing.source import MAX_BYTES

VERSION = 1
DATA = Path(__file__).parent.parent / "data"
_ROW_ROLES = ("api", "date", "version", "filename")
_FIELD_ROLES = ("description", "precision")
_SECTION_ROLES = (
    *("overview", "status", "survey", "comparison", "design", "tests", "schedule", "impact"),
    *("glossary", "references"),
)


@strict_keys
@dataclass(frozen=True)
class Part:
    """A section, a metadata row or a field of a form. The first name is the usual one."""

    names: tuple[str, ...]
    role: str = ""
    required: Flag = True
    values: tuple[str, ...] = ()
    subsections: tuple[str, ...] = ()

    def name(self, language: Language) -> str:
        """The first name in `language`, or else the first."""
        chinese = language == "zh"
        return next((name for name in self.names if name.isascii() != chinese), self.names[0])


@strict_keys
@dataclass(frozen=True)
class Template:
    """The parts of a design document."""

    sections: tuple[Part, ...] = ()
    metadata: tuple[Part, ...] = ()
    hints: tuple[str, ...] = ()


@strict_keys
@dataclass(frozen=True)
class Form:
    """The fields of a pull request's description.

    An `exact` form is read by a script, which knows one order, one spelling of each heading, and
    the ASCII comma. An `outdated` one is known only so that its users can be told.
    """

    fields: tuple[Part, ...]
    exact: Flag = False
    outdated: Flag = False


@strict_keys
@dataclass(frozen=True)
class PrTemplate:
    """The forms that a pull request's description may take, the preferred one first."""

    forms: tuple[Form, ...] = ()


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        table = parse_toml(file.read(MAX_BYTES)).unwrap()
    if (version := table.pop("version", VERSION)) != VERSION:
        raise LintError(f"it has version {version!r}, and this opcheck reads version {VERSION}")
    return table


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise LintError(f"template {path}: {getattr(error, 'strerror', error)}") from error


def _check(key: str, parts: Sequence[Part], roles: Sequence[str] = ()) -> None:
    if not parts:
        raise LintError(f"it has no [[{key}]]")
    for number, part in enumerate(parts):
        if not part.names or not all(map(str.strip, part.names + part.values + part.subsections)):
            raise FieldError((key, number), "needs at least one name, and no empty string.")
        if part.role:
            require_choice((key, number, "role"), part.role, roles)


def load_template(path: Path) -> Template:
    """Read a project's own template for design documents. Raises LintError."""
    with _naming(path):
        template = validate(Template, _read(path))
        _check("sections", template.sections, _SECTION_ROLES)
        if template.metadata:
            _check("metadata", template.metadata, _ROW_ROLES)
        if not all(map(str.strip, template.hints)):
            raise FieldError(("hints",), "holds an empty string.")
    return template


def load_pr_template(path: Path) -> PrTemplate:
    """Read a project's own template for the descriptions of pull requests. Raises LintError."""
    with _naming(path):
        template = validate(PrTemplate, _read(path))
        if all(form.outdated for form in template.forms):
            raise LintError("it has no [[forms]]" + " but outdated ones" * bool(template.forms))
        for form in template.forms:
            _check("fields", form.fields, _FIELD_ROLES)
    return template


def _parts(tables: Iterable[dict[str, Any]]) -> tuple[Part, ...]:
    """Our own templates skip validation, whose import would slow every start. A test does it."""
    frozen = ({k: tuple(v) if isinstance(v, list) else v for k, v in t.items()} for t in tables)
    return tuple(Part(**fields) for fields in frozen)  # type: ignore[arg-type]


@cache
def default_template() -> Template:
    table = _read(DATA / "rfc.toml")
    return Template(_parts(table["sections"]), _parts(table["metadata"]), tuple(table["hints"]))


@cache
def default_pr_template() -> PrTemplate:
    forms = _read(DATA / "pr.toml")["forms"]
    return PrTemplate(tuple(Form(_parts(form.pop("fields")), **form) for form in forms))
