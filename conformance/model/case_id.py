"""What names one case in one cell of the matrix."""

from dataclasses import dataclass
from typing import Any, Self

from opcheck.conformance.model.errors import UsageError

_PARTS = ("op", "backend", "dtype", "device", "mode", "check", "family", "number")
_FORM = "OP/BACKEND/DTYPE/DEVICE/MODE/CHECK/FAMILY/INDEX"
EVERY_FAMILY = "all"
"""Where a backend lacks an operator, one result of this family stands for each cell."""


@dataclass(frozen=True)
class Cell:
    device: str
    mode: str
    check: str

    @property
    def has_backward(self) -> bool:
        return self.check in ("grad", "grad2")


class CaseId(str):
    """Its parts, and their text with slashes between, which is what users store and type."""

    op: str
    backend: str
    dtype: str
    device: str
    mode: str
    check: str
    family: str
    number: str

    def __new__(cls, text: str) -> Self:
        self, parts = super().__new__(cls, text), text.split("/")
        if len(parts) != len(_PARTS):
            raise UsageError(f"'{text}' is no case id, which has the form {_FORM}")
        self.op, self.backend, self.dtype, self.device, self.mode, self.check = parts[:6]
        self.family, self.number = parts[6:]
        return self

    @classmethod
    def of(cls, op: str, backend: str, dtype: str, cell: Cell, family: str, number: str) -> Self:
        return cls(
            "/".join((op, backend, dtype, cell.device, cell.mode, cell.check, family, number))
        )

    @property
    def cell(self) -> Cell:
        return Cell(self.device, self.mode, self.check)

    @property
    def is_variation(self) -> bool:
        """Whether it is another case, tried again in some other way. Its number names both."""
        return "@" in self.number

    def changed(self, **parts: str) -> Self:
        """The id with some of its parts replaced."""
        return type(self)("/".join(parts.get(name, getattr(self, name)) for name in _PARTS))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: Any) -> Any:
        from pydantic_core.core_schema import no_info_after_validator_function

        return no_info_after_validator_function(cls, handler(str))
