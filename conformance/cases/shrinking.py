"""Shrinks a failing case of any spec, and finds the lengths from which it fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from opcheck.conformance.cases.indices import in_range
from opcheck.conformance.files.limits import MOST_CASES_IN_A_FAMILY
from opcheck.conformance.model import Axis, Case, Problem, Spec, spec_error
from opcheck.conformance.model.deadline import each_within

_WORTH_SAYING = 32


def least_failing(passes: int, fails: int, is_failing: Callable[[int], object]) -> int:
    """By bisection between a length that passes and one that fails."""
    while fails - passes > 1:
        middle = (passes + fails) // 2
        passes, fails = (passes, middle) if is_failing(middle) else (middle, fails)
    return fails


@dataclass
class Shrinker:
    """`case` and `problem` are the smallest that it has found so far."""

    spec: Spec
    case: Case
    problem: Problem
    shown_by: Callable[[Case], Problem | None]
    is_alike: Callable[[Case], bool]
    """Whether a simpler case may be tried: it must not slide into another fault."""
    is_valid: bool
    timeout: float

    def shrink(self, attempts: int, *, by_lengths: bool) -> str:
        """Returns a sentence on the lengths that the case cannot do without, if there are any."""
        # A fault of values would otherwise seem to begin where the first such value lies.
        tiny = (c for c in self._simpler(5) if 0 < c.size <= _WORTH_SAYING * len(c.arrays))
        any(map(self._tried, tiny))
        if (
            by_lengths
            and self.is_valid
            and self.spec.axes
            and (limits := self._cut(self.spec.axes))
        ):
            return f"fails {' and '.join(limits)}"
        budget = iter(range(attempts))
        while any(self._tried(c) for c, _ in zip(self._simpler(), budget, strict=False)):
            pass
        return ""

    def _tried(self, case: Case | None) -> bool:
        case = case and (in_range(self.spec, case) if self.is_valid else case)
        if case is not None and (problem := self.shown_by(case)):
            self.case, self.problem = case, problem
            return True
        return False

    def _simpler(self, most: int = MOST_CASES_IN_A_FAMILY) -> Iterator[Case]:
        what = f"shrinking a case of {self.spec.name}"
        return filter(
            self.is_alike, each_within(self.timeout, what, islice(self._proposed(), most))
        )

    def _proposed(self) -> Iterator[Case]:
        spec, case = self.spec, self.case
        if set(case.layouts()) != {"contiguous"}:
            yield replace(case, layout="contiguous")
        if spec.shrink is not None and self.is_valid:
            try:
                for smaller in spec.shrink(spec.filled(case), self.problem.index):
                    params = {name: smaller.params[name] for name in case.params}
                    yield replace(smaller, outputs=(), params=params)
            except Exception as error:
                raise spec_error(spec.name, "to shrink a case", error) from error

    def _cut(self, axes_of: Callable[[Case], Sequence[Axis]]) -> list[str]:
        def each() -> Iterator[Axis]:
            """Of the case as it is by then, which has fewer once a cut has made two alike."""
            for place in range(len(axes_of(self.case))):
                yield from axes_of(self.case)[place : place + 1]

        # A length that does not matter goes at once, which makes the search of the others cheap.
        for axis in each():
            any(self._tried(axis.cut(length)) for length in (1, 2) if length < axis.length)
        return list(filter(None, map(self._limit, each())))

    def _limit(self, axis: Axis) -> str:
        least = least_failing(2, axis.length, lambda length: self._tried(axis.cut(length)))
        if least <= _WORTH_SAYING:
            return ""
        # A fault of the remainder, or of some values, comes and goes as the length grows.
        beyond = {least + 1, least + 2, -(-least // 64) * 64, (least + axis.length) // 2}
        cuts = (axis.cut(length) for length in beyond if least < length < axis.length)
        is_steady = least < axis.length and all(cut and self.shown_by(cut) for cut in cuts)
        return f"{'from' if is_steady else 'at'} {least:,} {axis.name}"
