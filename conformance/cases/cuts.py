"""The lengths of a case that can be cut down, to find the size from which it fails."""

from collections.abc import Sequence
from dataclasses import replace

from opcheck.conformance.model import Axis, Case, axis_name


def axis_of(case: Case, argument: str, places: Sequence[tuple[int, int]]) -> Axis:
    """`places` are the (array, axis) that share the length. It is named after the first."""
    first, axis = case.arrays[places[0][0]], places[0][1]

    def cut(length: int) -> Case:
        arrays = list(case.arrays)
        for i, along in places:
            arrays[i] = arrays[i].take(range(length), along)
        return replace(case, arrays=tuple(arrays), outputs=())

    return Axis(axis_name(axis % first.ndim, first.ndim, argument), first.shape[axis], cut)


def halves(length: int) -> list[range]:
    """The indices in each half of an axis, if it has two."""
    middle = (length + 1) // 2
    return [range(middle), range(middle, length)] if length > 1 else []


def axes_of_first(case: Case, argument: str) -> list[Axis]:
    """For arrays that all have one shape."""
    shape = case.arrays[0].shape
    if any(x.shape != shape for x in case.arrays):
        return []
    arrays = range(len(case.arrays))
    return [axis_of(case, argument, [(i, axis) for i in arrays]) for axis in range(len(shape))]
