"""Checks plain data against a dataclass with pydantic, and words the first complaint for a user."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from opcheck.conformance.files.names import suggest
from opcheck.conformance.files.text import printable

T = TypeVar("T")
Location = tuple[str | int, ...]

_WANTED = {str: "a string", bool: "true or false", int: "a whole number", float: "a number"}


class FieldError(ValueError):
    """A key that is wrong, as in "'kernels[2].op' is missing"."""

    def __init__(self, location: Location, problem: str) -> None:
        parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
        key = "".join(parts).removeprefix(".")
        super().__init__(printable(f"'{key:.200}' {problem:.2000}".rstrip()))
        self.location, self.problem = location, problem


def strict_keys(schema: type[T]) -> type[T]:
    """Marks a dataclass that people fill in, so that a misspelt key is an error."""
    schema.__pydantic_config__ = {"extra": "forbid"}  # type: ignore[attr-defined]
    return schema


def require_choice(location: Location, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise FieldError(location, f"cannot be '{value}'. {suggest(value, choices)}")


def validate(schema: type[T], data: object) -> T:
    """Raises `FieldError`. A misspelt key comes first, since it often explains a missing one."""
    from pydantic import ValidationError

    try:
        value: T = _adapter(schema).validate_python(data)  # type: ignore[arg-type]
    except ValidationError as refusal:
        errors = refusal.errors()
        raise _explained(schema, min(errors, key=lambda e: "unexpected" not in e["type"])) from None
    return value


@cache
def _adapter(schema: type) -> Any:
    from pydantic import TypeAdapter
    from pydantic_core import SchemaValidator

    def stopping_early(node: Any) -> Any:
        """Or a list of a million wrong items would take gigabytes of complaints."""
        if type(node) is list:
            return [stopping_early(item) for item in node]
        if type(node) is not dict:
            return node
        more = {"fail_fast": True} if node.get("type") in ("list", "tuple") else {}
        return {key: stopping_early(value) for key, value in node.items()} | more

    return SchemaValidator(stopping_early(TypeAdapter(schema).core_schema))


def _explained(schema: type, error: Any) -> FieldError:
    location, value = error["loc"], error["input"]
    if error["type"] == "missing":
        return FieldError(location, "is missing.")
    if "unexpected" in error["type"]:
        keys = [field.name for field in dataclasses.fields(_type_at(schema, location[:-1]))]
        return FieldError(location, f"is an unknown key. {suggest(location[-1], keys)}")
    if error["type"] == "value_error":
        return FieldError(location, str(error["ctx"]["error"]))
    kind = _type_at(schema, location)
    if get_origin(kind) is Literal:
        return FieldError(
            location, f"cannot be {value!r:.60}. {suggest(str(value), get_args(kind))}"
        )
    return FieldError(location, f"must be {_wanted(kind, location)}, not {value!r:.60}.")


def _type_at(kind: Any, location: Location) -> Any:
    while get_origin(kind) in (Union, UnionType, Annotated):
        kind = next(member for member in get_args(kind) if member is not NoneType)
    if not location:
        return kind
    if dataclasses.is_dataclass(kind):
        return _type_at(get_type_hints(kind)[str(location[0])], location[1:])
    members = get_args(kind) or (Any,)
    return _type_at(members[0 if isinstance(location[0], int) else -1], location[1:])


def _wanted(kind: Any, location: Location) -> str:
    if get_origin(kind) is not tuple:
        return _WANTED.get(
            kind, "a string" if isinstance(kind, type) and issubclass(kind, str) else "a table"
        )
    member = _type_at(kind, (0,))
    if dataclasses.is_dataclass(member):
        return f"a list of tables, each under [[{location[-1]}]]"
    is_text = member is str or get_origin(member) is Literal
    return 'a list of strings, such as ["a", "b"]' if is_text else "a list"


@dataclass(frozen=True)
class _Exactly:
    """Tells pydantic to take no other type for this one, as it would take 1 or "no" for a flag."""

    def __get_pydantic_core_schema__(self, source: type, handler: Any) -> Any:
        return handler(source) | {"strict": True}


Flag = Annotated[bool, _Exactly()]
Integer = Annotated[int, _Exactly()]
Number = Annotated[float, _Exactly()]
