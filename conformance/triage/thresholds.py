"""Cuts a failing case down along each of its lengths, to the size from which it fails."""

from collections.abc import Callable
from dataclasses import replace

from opcheck.conformance.engine.plan import PlannedCase, with_case
from opcheck.conformance.model import Axis, Spec, axis_name

WORTH_SAYING = 32
_LARGEST_SEARCHED = 2**26


def fewest_rows(
    planned: PlannedCase, fails: Callable[[PlannedCase], object]
) -> tuple[PlannedCase, str]:
    """As `cut_down`, for a tiled case. Two copies of it are known to pass."""
    x, whole = planned.tiled_arrays[0], planned.usage.length

    def at(length: int) -> PlannedCase:
        return replace(planned, usage=replace(planned.usage, length=length))

    passes, least = 2 * len(x), min(whole, _LARGEST_SEARCHED * whole // planned.size)
    if least < whole and not fails(at(least)):
        return planned, ""  # Each further step would take gigabytes.
    while least - passes > 1:
        middle = (passes + least) // 2
        passes, least = (passes, middle) if fails(at(middle)) else (middle, least)
    is_steady = least < whole and all(fails(at(least + more)) for more in (1, 2))
    name = axis_name(0, x.ndim, planned.usage.arguments[0])
    return at(least), f"fails {'from' if is_steady else 'at'} {least:,} {name}"


def cut_down(
    spec: Spec, planned: PlannedCase, fails: Callable[[PlannedCase], object]
) -> tuple[PlannedCase, str]:
    """The smallest case found, and a sentence on the lengths that it cannot do without."""
    assert spec.axes is not None
    axes_of, limits = spec.axes, []

    def failing(axis: Axis, length: int) -> PlannedCase | None:
        if (case := axis.cut(length)) is None:
            return None
        trial = with_case(spec, planned, case)
        return trial if fails(trial) else None

    # A length that does not matter goes at once, which makes the search of the others cheap.
    count = len(axes_of(planned.case))
    for place in range(count):
        axis = axes_of(planned.case)[place]
        found = (failing(axis, length) for length in (1, 2) if length < axis.length)
        planned = next(filter(None, found), planned)
    for place in range(count):
        axis = axes_of(planned.case)[place]
        passes, least = 2, axis.length
        while least - passes > 1:
            middle = (passes + least) // 2
            if smaller := failing(axis, middle):
                planned, least = smaller, middle
            else:
                passes = middle
        if least > WORTH_SAYING:
            # A fault of the remainder, or of some values, comes and goes as the length grows.
            beyond = {least + 1, least + 2, -(-least // 64) * 64, (least + axis.length) // 2}
            is_steady = all(
                failing(axis, length) for length in beyond if least < length < axis.length
            )
            limits.append(
                f"{'from' if is_steady and least < axis.length else 'at'} {least:,} {axis.name}"
            )
    return planned, f"fails {' and '.join(limits)}" if limits else ""
