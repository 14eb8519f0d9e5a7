"""Searches a launch's accesses for those of two programs that meet at an entry.

It looks three times, each more closely and at fewer accesses: at their ranges, at their runs of
adjacent entries, and at the entries. Most launches need only the first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.model.races import Protection
from opcheck.conformance.toolchains.triton.races.accesses import (
    ATOMIC,
    LOAD,
    REDUCTIONS,
    STORE,
    Access,
)

_CODES = {
    kind: code for code, kind in enumerate([STORE, ATOMIC, LOAD, *sorted({*REDUCTIONS.values()})])
}
_STORE, _LOAD = _CODES[STORE], _CODES[LOAD]
"""From `_LOAD` on, accesses of one code do not conflict with each other."""
_MOST_TOUCHES = 2**21  # Beyond twice as many, only some of the entries are looked at.
_PROTECTIONS: tuple[Protection, ...] = ("none", "lock", "atomic")


@dataclass(frozen=True)
class Pair:
    first: Access
    second: Access
    address: int
    protection: Protection
    visit: int
    """How many accesses the first's program had made on its line before."""


def find(log: Sequence[Access]) -> list[Pair]:
    """A pair for each line and protection. Those that come late in their programs come first,
    since holding a program up at one access also delays all that follow."""
    if not log:
        return []
    codes = np.array([_CODES[access.kind] for access in log])
    programs = np.array([access.program for access in log])
    lows, ends = np.array([(access.low, access.end) for access in log]).T
    owners = _contested(lows, ends, np.arange(len(log)), codes, programs)
    if owners.size:
        starts, stops = zip(*(log[i].runs() for i in owners), strict=True)
        owners = np.repeat(owners, [len(x) for x in starts])
        owners = _contested(np.concatenate(starts), np.concatenate(stops), owners, codes, programs)
    if not owners.size:
        return []
    first, second, addresses = _meetings(log, owners, codes, programs)
    return _one_for_each_line(log, first, second, addresses, codes, programs)


def _contested(starts: Any, ends: Any, owners: Any, codes: Any, programs: Any) -> Any:
    """The owners of those ranges that overlap in a cluster which may hold a conflict."""
    order = np.argsort(starts, kind="stable")
    starts, reach, owners = starts[order], np.maximum.accumulate(ends[order]), owners[order]
    is_head = np.append(True, starts[1:] >= reach[:-1])
    heads = np.flatnonzero(is_head)

    def varies(values: Any) -> Any:
        return np.minimum.reduceat(values, heads) != np.maximum.reduceat(values, heads)

    own_codes = codes[owners]
    may_conflict = varies(programs[owners]) & (varies(own_codes) | (own_codes[heads] < _LOAD))
    return np.unique(owners[may_conflict[np.cumsum(is_head) - 1]])


def _touches(log: Sequence[Access], owners: Any) -> Iterator[tuple[Any, Any]]:
    """The addresses of each access, in units of the narrowest entry, and what it stores."""
    accesses = [log[i] for i in owners]
    unit = min(access.size for access in accesses)
    size = sum(int((ends - starts).sum()) for starts, ends in map(Access.runs, accesses))
    step = size // (unit * _MOST_TOUCHES) | 1  # Odd, so that it keeps to no column of a tile.
    for access in accesses:
        units = access.units(unit)
        bits = (
            access.bits(unit) if access.kind == STORE else np.zeros(len(units), f"uint{8 * unit}")
        )
        kept = units // unit % step == 0 if step > 1 else slice(None)
        yield units[kept], bits[kept]


def _meetings(log: Sequence[Access], owners: Any, codes: Any, programs: Any) -> tuple[Any, ...]:
    """The earlier access, the later one and an address of each conflict that is near in time."""
    units, bits = zip(*_touches(log, owners), strict=True)
    if not (addresses := np.concatenate(units)).size:
        return (addresses,) * 3
    order = np.argsort(addresses, kind="stable")  # By address, and then by time.
    addresses, values = addresses[order], np.concatenate(bits)[order]
    who = np.repeat(owners, [len(x) for x in units])[order]
    code, program = codes[who], programs[who]
    is_head = np.append(True, addresses[1:] != addresses[:-1])
    heads, entry = np.flatnonzero(is_head), np.cumsum(is_head) - 1

    # An entry is settled if all store one value to it, and none reads it before its own store.
    last_store, *_ = _partners(code == _STORE, heads, entry)
    is_first = last_store < 0
    is_same = (code == _STORE) & (is_first | (values[last_store] == values))
    is_own = (code == _LOAD) & ~is_first & (program[last_store] == program)
    is_open = ~np.logical_and.reduceat(is_same | is_own, heads)[entry]

    found = []
    for is_marked in (code < _LOAD, code > _LOAD):
        for partner in _partners(is_marked, heads, entry) if is_marked.any() else ():
            is_unlike = (code < _LOAD) | (code[partner] != code)
            at = np.flatnonzero(
                is_open & (partner >= 0) & is_unlike & (program[partner] != program)
            )
            one, other = who[at], who[partner[at]]
            first, second = np.minimum(one, other), np.maximum(one, other)
            _, distinct = np.unique(first * len(log) + second, return_index=True)
            found.append([first[distinct], second[distinct], addresses[at[distinct]]])
    return tuple(np.concatenate(found, axis=1))


def _partners(is_marked: Any, heads: Any, entry: Any) -> Iterator[Any]:
    """For each touch: the marked one of its entry before it, after it, first and last; or -1."""
    places, tails = np.arange(len(entry)), np.append(heads[1:], len(entry)) - 1
    latest = np.maximum.accumulate(np.where(is_marked, places, -1))
    soonest = np.minimum.accumulate(np.where(is_marked, places, len(entry))[::-1])[::-1]
    head, tail = heads[entry], tails[entry]
    for found in (
        np.append(-1, latest[:-1]),
        np.append(soonest[1:], -1),
        soonest[head],
        latest[tail],
    ):
        yield np.where((head <= found) & (found <= tail), found, -1)


def _one_for_each_line(
    log: Sequence[Access], first: Any, second: Any, addresses: Any, codes: Any, programs: Any
) -> list[Pair]:
    # Atomics can order two accesses only if one follows the first, and the second awaits one.
    is_atomic = (codes != _STORE) & (codes != _LOAD)
    is_awaited = is_atomic & np.array([access.is_result_used for access in log])
    times, count = np.arange(len(log)), programs.max() + 1
    last_signal, first_wait = np.full(count, -1), np.full(count, len(log))
    np.maximum.at(last_signal, programs[is_atomic], times[is_atomic])
    np.minimum.at(first_wait, programs[is_awaited], times[is_awaited])
    is_locked = (last_signal[programs[first]] > first) & (first_wait[programs[second]] < second)
    protections = np.where(is_atomic[first] & is_atomic[second], 2, is_locked)

    lines = np.array([access.line for access in log])
    # Two lines tell more than one. The earliest program has the most others to be overtaken by.
    order = np.lexsort((second, first, lines[first] == lines[second]))
    _, chosen = np.unique(
        (lines[first] * len(_PROTECTIONS) + protections)[order], return_index=True
    )
    ranked = []
    for i in order[chosen]:
        before = (programs == programs[first[i]]) & (times < first[i])
        visit = int((before & (lines == lines[first[i]])).sum())
        protection = _PROTECTIONS[protections[i]]
        pair = Pair(log[first[i]], log[second[i]], int(addresses[i]), protection, visit)
        ranked.append((-int(before.sum()), pair))
    return [pair for _, pair in sorted(ranked, key=lambda one: one[0])]
