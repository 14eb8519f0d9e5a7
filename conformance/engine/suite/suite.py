"""The cases that a spec, a level and a seed give. They are the same for every kernel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from opcheck.conformance.engine.request import SPEC_TIMEOUT
from opcheck.conformance.engine.suite.drawing import draw_family
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.suite.static_sample import with_static_sample
from opcheck.conformance.engine.suite.store import Store
from opcheck.conformance.model import Family, Level, Spec, family_name

_DEEP_ROUNDS = 3  # Level "deep" draws every family this many times.
# By how many mutants of the mutation benchmark each is the first to catch.
_CATCH_MOST = ("example", "lengths", "long-axes", "tiles", "uneven-extremes", "aligned", "scales")

Part: TypeAlias = tuple[str, Family, int]
"""A dtype, a family and a round: what is drawn at once."""
Undrawn: TypeAlias = dict[tuple[str, str, int], int]
"""For each part, with its family by name: how many cases the family gave up."""


@dataclass(frozen=True)
class Suite:
    spec: Spec
    seed: int
    level: Level
    timeout: float = SPEC_TIMEOUT
    """For drawing one case."""
    store: Store | None = None
    undrawn: Undrawn = field(default_factory=dict)
    """Filled in as the parts are drawn."""

    def parts(self, dtypes: Sequence[str]) -> list[Part]:
        """In the order of a report."""
        spec, rounds = self.spec, range(_DEEP_ROUNDS if self.level == "deep" else 1)
        return [
            (dtype, family, round_)
            for dtype in dtypes
            for round_ in rounds
            for family in (*spec.families, *(() if round_ else spec.invalid))
        ]

    def cases(self, parts: Iterable[Part]) -> Iterator[PlannedCase]:
        """For eager mode. A family is drawn only once its turn has come."""
        for dtype, family, round_ in parts:
            key = ("cases", dtype, family_name(family), round_)
            if (found := self.store.values.get(key) if self.store else None) is None:
                choices, dropped = (self.seed, self.level, round_, self.timeout), list[Level]()
                found = list(draw_family(self.spec, family, dtype, *choices, dropped)), len(dropped)
                if self.store:
                    self.store.put(key, found, (x for one in found[0] for x in one.case.arrays))
            cases, self.undrawn[key[1:]] = found
            yield from cases

    def whole(self, dtypes: Sequence[str]) -> list[PlannedCase]:
        """All the cases, knowing which run in static mode."""
        if self.level != "deep":
            return with_static_sample(self.spec, list(self.cases(self.parts(dtypes))))
        cases = []
        for parts in (self.parts([dtype]) for dtype in dtypes):
            cases += with_static_sample(self.spec, list(self.cases(p for p in parts if not p[2])))
            cases += [replace(c, static=False) for c in self.cases(p for p in parts if p[2])]
        return cases


def plan_cases(spec: Spec, dtypes: Sequence[str], seed: int, level: Level) -> list[PlannedCase]:
    return Suite(spec, seed, level).whole(dtypes)


def likelihood(family: str) -> int:
    """Lowest for the family that is likeliest to show a fault."""
    return _CATCH_MOST.index(family) if family in _CATCH_MOST else len(_CATCH_MOST)
