"""Shapes with an axis of length 0."""

from collections.abc import Sequence

ONE_EMPTY_BATCH = (((0,), (1,)), ((1,), (0,)), ((2, 1), (0,)))
"""The batch axes of two arguments that broadcast, of which only one is empty."""


def each_at_zero(lengths: Sequence[int]) -> list[tuple[int, ...]]:
    """Each length in turn at 0: beside the others, and beside ones, which are special too."""
    found = (
        (*others[:axis], 0, *others[axis + 1 :])
        for others in (lengths, [1] * len(lengths))
        for axis in range(len(lengths))
    )
    return list(dict.fromkeys(found))
