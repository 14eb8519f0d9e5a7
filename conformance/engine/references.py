"""The exact results of one case, computed on demand, and the errors of values against them."""

import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.backends.gpu import is_out_of_memory
from opcheck.conformance.bounds import compare, contracts, result_dtypes
from opcheck.conformance.bounds.second_derivatives import by_differences
from opcheck.conformance.cases.memory import MOST_REFERENCE_BYTES, at_most, mallopt
from opcheck.conformance.model import (
    Case,
    Expected,
    Measure,
    Reference,
    Spec,
    spec_error,
    summarize,
)
from opcheck.conformance.model.arrays.own_work import exact_arithmetic
from opcheck.conformance.model.arrays.sparse import Value, identical
from opcheck.conformance.workers import server

Cotangents: TypeAlias = Mapping[str, tuple[Any, ...]]
"""For each check that has a backward pass."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # In glibc's malloc.h.
_MOST_IN_THE_HEAP, _MOST_KEPT = 2**25, 2**27


class TooLarge(Exception):
    """A reference needs more memory than it is allowed."""


def prepare() -> None:
    """For a worker that computes them. The other cores have workers of their own."""
    if not server.is_worker:
        return
    # Memory that is given back must be faulted in again, which costs as much as computing on it.
    mallopt(_M_MMAP_THRESHOLD, _MOST_IN_THE_HEAP)
    mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def arrays_of(reference: Sequence[Expected]) -> list[Any]:
    return [part for expected in reference for part in vars(expected).values()]


class References:
    def __init__(
        self,
        spec: Spec,
        case: Case,
        cotangents: Cotangents,
        known: Mapping[str, Reference | None] | None = None,
    ) -> None:
        self.spec, self.case, self.cotangents = spec, spec.filled(case), cotangents
        self.known = dict(known or {})
        """By check: "forward", "grad" or "grad2"."""
        self._seen: list[tuple[str, Sequence[Value], list[Measure]]] = []

    def of(self, check: str) -> Reference | None:
        """None where it is not known."""
        if check not in self.known:
            # A worker's memory alone can be limited. A large case may go past the usual limit.
            is_limited = server.is_worker and self.case.memory
            most = max(MOST_REFERENCE_BYTES, self.case.memory) * 5 // 4 if is_limited else None
            try:
                with exact_arithmetic(), at_most(most):
                    self.known[check] = self._computed(check)
            except Exception as error:
                if most and is_out_of_memory(summarize(error)):
                    raise TooLarge(
                        f"its reference needs more than {most / 2**30:.1f} GiB"
                    ) from None
                raise
        return self.known[check]

    def _computed(self, check: str) -> Reference | None:
        spec, case, gradient = self.spec, self.case, self.spec.gradient
        if check == "forward" or gradient is None:
            return spec.reference(case)
        seeds = self.cotangents[check]
        if compute := gradient.reference if check == "grad" else gradient.second:
            return compute(case, seeds)
        present = zip(spec.roles, case.arrays, strict=True)
        named = {i: r.name for i, (r, x) in enumerate(present) if r.has_gradient and x is not None}
        if gradient.cotangents or callable(gradient.reference(case, seeds[: -len(named)])):
            return None

        def exact(case: Case, seeds: tuple[Any, ...]) -> list[Any]:
            found: Any = gradient.reference(case, seeds)
            return [np.asarray(one.exact) for one in found]

        return by_differences(exact, named, case, seeds)

    def measure(self, check: str, values: Sequence[Value]) -> list[Measure] | None:
        """None where there is no reference."""
        for seen_check, seen, measures in self._seen:
            if seen_check == check and all(map(identical, seen, values)):
                return measures
        try:
            with np.errstate(all="ignore"):
                if (reference := self.of(check)) is None:
                    return None
                with contracts.applied(self.case, self.cotangents.get(check, ())):
                    measures = self._compared(check, reference, values)
            if not measures and any(value.size for value in values):
                raise ValueError("its judge measured nothing")
        except TooLarge:
            raise
        except Exception as error:
            raise spec_error(self.spec.name, f"to judge a {check} check", error) from error
        if any(not m.error <= m.bound.standard for m in measures) and (flushed := self._flushed):
            others = flushed.measure(check, values) or measures
            measures = others if all(m.error <= m.bound.standard for m in others) else measures
        self._seen.append((check, values, measures))
        return measures

    def _compared(self, check: str, reference: Reference, values: Sequence[Value]) -> list[Measure]:
        spec, case = self.spec, self.case
        if not case.contract.may_change_dtype:
            return compare.measure(reference, values)
        if check == "forward":
            dtypes = [output.dtype for output in case.outputs or spec.outputs(case)]
        else:
            named = zip(spec.roles, case.arrays, strict=True)
            dtypes = [x.dtype.name for role, x in named if role.has_gradient and x is not None]
        measured = result_dtypes.for_reference(reference, values, dtypes)
        narrower = {
            now.dtype.name: came.dtype.name
            for now, came, dtype in zip(measured, values, dtypes, strict=True)
            if result_dtypes.is_narrower(came.dtype.name, dtype)
        }
        with contracts.narrowed(narrower):
            return compare.measure(reference, measured)

    @cached_property
    def _flushed(self) -> "References | None":
        """Those of the inputs as a kernel sees them that flushes subnormals, if it may."""
        case = contracts.flushed(self.case)
        return References(self.spec, case, self.cotangents) if case else None
