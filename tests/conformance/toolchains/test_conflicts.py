"""The search for conflicts, against one that compares every two accesses byte by byte."""

import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

from opcheck.conformance.toolchains.triton.races import accesses, conflicts
from opcheck.conformance.toolchains.triton.races.accesses import ATOMIC, LOAD, STORE, Access, Log


def drawn(rng):
    log, kinds = Log(), rng.choices([LOAD, STORE, STORE, ATOMIC, "sum", "extreme"], k=2)
    for line in range(rng.randint(2, 5)):
        size = rng.choice([1, 4])
        places = np.array(rng.sample(range(0, 24, size), rng.randint(1, 3)), np.uint64) + 2**40
        low, end = int(places.min()), int(places.max()) + size
        access = Access(
            rng.choice(kinds), "f", line, places, low, end, size, program=rng.randrange(3)
        )
        values = np.full(places.size * size, rng.random() < 0.2, np.uint8).view(f"uint{8 * size}")
        access.stored = values, np.ones(places.size, bool)
        touched = {int(place) + byte for place in places for byte in range(size)}
        log.add(access)
        yield access, touched


def has_conflict(touches):
    """`touches` are those of one byte, in the order of time."""
    stored = {bool(a.stored[0][0]) for a in touches if a.kind == STORE}
    reads_own = all(
        a.kind == LOAD and [b.program for b in touches[:i] if b.kind == STORE][-1:] == [a.program]
        for i, a in enumerate(touches)
        if a.kind != STORE
    )
    return not (len(stored) == 1 and reads_own) and any(
        a.program != b.program and (a.kind != b.kind or a.kind in (STORE, ATOMIC))
        for a, b in itertools.combinations(touches, 2)
    )


@pytest.mark.parametrize("most_addresses", [0, 2**22])
def test_it_finds_a_pair_wherever_there_is_a_conflict(monkeypatch, most_addresses):
    monkeypatch.setattr(accesses, "_MOST_LOOSE_ADDRESSES", most_addresses)
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        made, by_byte = list(drawn(rng)), defaultdict(list)
        for access, touched in made:
            for byte in touched:
                by_byte[byte].append(access)
        pairs = conflicts.find([access for access, _ in made])
        assert bool(pairs) == any(map(has_conflict, by_byte.values()))
        for pair in pairs:
            assert pair.first.program != pair.second.program
            assert pair.first.line < pair.second.line
            assert {pair.first.line, pair.second.line} <= {a.line for a in by_byte[pair.address]}
        outcomes.add(bool(pairs))
    assert outcomes == {True, False}


@pytest.mark.parametrize("overlap", [0, 16])
def test_of_very_many_entries_some_are_looked_at(monkeypatch, overlap):
    monkeypatch.setattr(conflicts, "_MOST_TOUCHES", 16)
    log = []
    for program in range(2):
        places = np.arange(64 + overlap, dtype=np.uint64) + 64 * program
        log.append(Access(STORE, "f", 1, places, 64 * program, int(places[-1]) + 1, 1))
        log[-1].program = program
        log[-1].stored = np.full(places.size, program, np.uint8), np.ones(places.size, bool)
    assert bool(conflicts.find(log)) == bool(overlap)
