"""What the check of batch invariance needs to know of one way to call an operator."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from opcheck.conformance.cases.batches.cuts import Batching
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.cases.structures.scene import Place
from opcheck.conformance.model import Case
from opcheck.conformance.model.arrays.entries import Array

MOST_ROWS, FEWEST_ROWS = 256, 4
"""Of a pool: the case whose rows the batches are made of."""
MOST_ENTRIES = 2**20
"""Of the arrays that a pool's rows do not share, unless its fewest rows have more."""
LONG = (4096, 2048, 1024, 512, 256, 128)
ODD = (1031, 259, 67)
"""Lengths of a row, of which a pool takes the first that it can afford."""


@dataclass(frozen=True)
class Wish:
    """What a pool should be like."""

    batching: Batching
    independent: Collection[Place]
    """All the axes along which the operator is independent. No sum runs along these."""
    single: Collection[Place] = ()
    """The batch axes before this one. They get a length of 1, so that a row can be truly alone."""
    lengths: Sequence[int] = ()
    """For an axis within a row. With none, the rows are like the example's."""
    axis: int = 0
    """Which of the axes within a row that is, from the likeliest to be summed over."""


class Calling(Protocol):
    @property
    def weights(self) -> Collection[str]:
        """The arguments that are a module's own."""

    @property
    def params(self) -> Mapping[str, Any]:
        """The example's."""

    def varies(self, place: Place) -> bool:
        """Whether that axis may have another length."""

    def is_free(self, array: int) -> bool:
        """Whether its entries may be moved and scaled."""

    def small(self, draw: Draw) -> Iterator[Case]:
        """Cases of a few unlike rows, on which to look for the batch. The best comes first."""

    def pool(self, small: Case, wish: Wish, draw: Draw) -> tuple[Case, float] | None:
        """With about how many entries it takes to compute."""

    def results(self, arrays: Sequence[Array], params: Mapping[str, Any]) -> list[Array]:
        """Of the operator's model, in the dtypes that these arrays lead to. It may raise."""
