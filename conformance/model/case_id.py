"""What names one case in one cell of the matrix."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from opcheck.conformance.model.errors import UsageError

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


class CaseId(NamedTuple):
    """Users store and type it as its parts with slashes between, which `str` gives."""

    op: str
    backend: str
    dtype: str
    device: str
    mode: str
    check: str
    family: str
    number: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(parts := text.split("/")) != len(cls._fields):
            raise UsageError(f"'{text}' is no case id, which has the form {_FORM}")
        return cls(*parts)

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def cell(self) -> Cell:
        return Cell(self.device, self.mode, self.check)
