"""Tries a formula's reference before a run, so that what it lacks is said at once.

A case that we make may be one that the formula does not take, such as a singular matrix. So only
what happens on the user's own example counts against it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opcheck.conformance.bounds.rounding.rules.estimate import NoBound
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Undecided, summarize
from opcheck.conformance.model.arrays.tensors import to_array
from opcheck.conformance.specs.formula import reference
from opcheck.conformance.specs.formula.families.factory import MEDIUM, NON_FINITE, TINY, CaseFactory


@dataclass(frozen=True)
class Probe:
    factory: CaseFactory
    dtype: str

    def _cases(self, params: Mapping[str, Any]) -> Iterator[Case]:
        """A small one, which is cheap, if the formula takes it; and then the example."""
        factory, draw = self.factory, Draw(self.dtype, "")
        if (lengths := factory.dimensions.fitted({}, TINY)) != factory.example:
            yield from factory.case(draw, lengths, params=params)
        arrays = tuple(sampler.example for sampler in factory.samplers)
        yield factory.checked(arrays, params, any_size=True, traits=(NON_FINITE,)) or Case(
            arrays, {**factory.formula.params, **params}
        )

    @cached_property
    def roomy_case(self) -> Case:
        """The example, or one like it that is cheaper."""
        factory = self.factory
        lengths = factory.dimensions.fitted({}, MEDIUM)
        cases = factory.case(Draw(self.dtype, ""), lengths) if lengths != factory.example else ()
        return next(iter(cases), Case(tuple(sampler.example for sampler in factory.samplers)))

    def _require(self, step: Callable[[Case], object], params: Mapping[str, Any]) -> None:
        """Raises what the step raises on the example, unless it works on a smaller case."""
        failure = None
        for case in self._cases(params):
            try:
                step(replace(case, traits=()))
            except Undecided:
                failure = None
            except Exception as error:
                failure = error
            else:
                return
        if failure is not None:
            raise failure

    def require_outputs(self, params: Mapping[str, Any]) -> None:
        formula = self.factory.formula
        self._require(lambda case: reference.outputs(formula, replace(case, grad=False)), params)

    def takes(self, params: Mapping[str, Any]) -> bool:
        """Whether the formula has a bound with these other values of its parameters."""
        with suppress(Exception):
            self.require_outputs(params)
            return True
        return False

    def further_writes(self, params: Mapping[str, Any]) -> list[str]:
        """The arrays that it changes with these other values, and not with the example's."""
        formula = self.factory.formula
        with suppress(Exception):
            arrays = next(self._cases(params)).arrays
            formula(tensors := formula.tensors(arrays), params)
            return [
                formula.convention.arrays[i]
                for i, x in enumerate(tensors)
                if x is not None and i not in formula.written + formula.scratch
                if x._version or to_array(x).tobytes() != arrays[i].tobytes()
            ]
        return []

    def gradient_failure(
        self, arrays: Sequence[int], seeded: Sequence[bool], params: Mapping[str, Any]
    ) -> str:
        """Why these arrays' gradients have no reference, or "" if they have one."""
        formula = replace(self.factory.formula, differentiated=tuple(arrays))

        def step(case: Case) -> None:
            pairs = zip(case.outputs, seeded, strict=False)
            ones = tuple(np.ones(y.shape, y.dtype) if is_used else None for y, is_used in pairs)
            reference.gradients(formula, case, ones)

        try:
            self._require(step, params)
        except NoBound as error:
            return f"no bound can be derived for the formula's backward pass ({error})"
        except Exception as error:
            return f"torch cannot differentiate the formula ({summarize(error)})"
        return ""
