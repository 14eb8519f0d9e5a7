"""What an interpreter tells the engine of a possible race, and the order that would show it."""

from dataclasses import dataclass
from typing import Literal

Protection = Literal["none", "lock", "atomic"]
"""What may order two accesses: nothing; atomics between them; or that both are atomics."""


@dataclass(frozen=True)
class ProgramOrder:
    """An order, other than the rising one, in which a GPU may run the programs of a kernel."""

    kernel: str
    held: tuple[int, ...] | None = None
    """The program that stops until the others have ended or wait. With None, they run backwards."""
    line: int = 0
    visit: int = 0
    """It stops before an access on that line, when it has made this many there."""


@dataclass(frozen=True)
class Conflict:
    """Two programs touch one entry, and one changes it. That is a race if the result shows it."""

    accesses: str
    """Both programs and both lines, as a sentence."""
    protection: Protection
    order: ProgramOrder
    """What puts the second access before the first."""
    condition: str
    """That order in words, as in "If program 0 is held up"."""
