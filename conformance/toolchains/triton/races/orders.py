"""Which orders are worth a call of their own, and which one holds now."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opcheck.conformance.model.races import Conflict, ProgramOrder
from opcheck.conformance.toolchains import observation

_MOST_HOLDS = 4  # For one kernel. The falling order reverses the other conflicts too.
_CHEAP_STEPS = 2_000
_MOST_NAMED = 3

_fixed: list[ProgramOrder] = []


def fix_order(order: ProgramOrder) -> None:
    """For a reproduction script, which makes no `Call`."""
    _fixed[:] = [order]


def current() -> ProgramOrder | None:
    call = observation.current().call
    return call.order if call else next(iter(_fixed), None)


def worth_trying(conflicts: Sequence[Conflict], steps: float) -> Iterator[Conflict]:
    """Most conflicts beside atomics are sound, so those get fewer calls, and fewest if large."""
    for kernel in dict.fromkeys(conflict.order.kernel for conflict in conflicts):
        own = [conflict for conflict in conflicts if conflict.order.kernel == kernel]
        bare, locked, atomic = (_by_line(own, kind) for kind in ("none", "lock", "atomic"))
        is_cheap = steps <= _CHEAP_STEPS
        yield from bare[:_MOST_HOLDS]
        yield from (locked or atomic * is_cheap)[: 1 + is_cheap]
        if bare or is_cheap:
            named = (bare or locked or atomic)[:_MOST_NAMED]
            yield replace(
                named[0],
                accesses="; ".join(conflict.accesses for conflict in named),
                order=ProgramOrder(kernel),
                condition="If the programs run in falling order",
            )


def _by_line(conflicts: Sequence[Conflict], protection: str) -> list[Conflict]:
    """An order holds in each launch of its kernel, so one conflict serves for a line."""
    first: dict[int, Conflict] = {}
    for conflict in conflicts:
        if conflict.protection == protection:
            first.setdefault(conflict.order.line, conflict)
    return list(first.values())
