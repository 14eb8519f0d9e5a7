"""Slow is not hung: a kernel that loops along an axis gets none that would take it long."""

import math
from collections.abc import Callable

from opcheck.conformance.model import Case, Skip, Spec

_LONG = 1024  # An axis from this length on is first tried shorter.
_QUICK = 0.002  # Seconds, at the first of those lengths, under which the whole is not in doubt.
_SHARE_OF_TIMEOUT = 1 / 6


def too_slow(
    spec: Spec, case: Case, seconds_for: Callable[[Case], float | None], timeout: float
) -> Skip | None:
    """`seconds_for` times a call, and gives None for one that brought no result."""
    if not spec.axes or max((n for x in case.present().arrays for n in x.shape), default=0) < _LONG:
        return None
    axis = max(spec.axes(case), key=lambda one: one.length, default=None)
    if axis is None or axis.length < _LONG:
        return None
    most, before = timeout * _SHARE_OF_TIMEOUT, 0.0
    for factor in (256, 64, 16, 4):
        # The same remainder, for a kernel or a formula that is particular about it.
        length = axis.length // factor // 64 * 64 + (axis.length % 64 or 64)
        if (shorter := axis.cut(length)) is None or (seconds := seconds_for(shorter)) is None:
            return None
        if seconds < _QUICK * math.sqrt(256 / factor) * most / 5:
            return None
        # The growth since the last length tells a fixed cost from a loop, and a loop from two.
        power = min(math.log(seconds / before, 4), 2) if before else 0
        if seconds * (axis.length / length) ** power > most:
            again = seconds_for(shorter) or 0.0  # The machine may have been busy.
            if min(seconds, again) > seconds / 2:
                reason = f"its calls grow slow, so {axis.length:,} {axis.name} were not tried"
                return Skip("unavailable", reason)
            seconds = again
        before = seconds
    return None
