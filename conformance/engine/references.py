"""The exact results of one case, computed on demand, and the errors of values against them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from opcheck.conformance.backends.gpu import is_out_of_memory
from opcheck.conformance.bounds import compare, contracts, resolution, result_dtypes
from opcheck.conformance.bounds.second_derivatives import by_differences
from opcheck.conformance.cases.memory import MOST_REFERENCE_BYTES, at_most, mallopt
from opcheck.conformance.model import (
    Case,
    Expected,
    Measure,
    Reference,
    Spec,
    Strictness,
    Undecided,
    spec_error,
    summarize,
)
from opcheck.conformance.model.arrays.own_work import exact_arithmetic
from opcheck.conformance.model.arrays.sparse import Value, identical
from opcheck.conformance.model.randomness import ManyRuns, Recovery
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
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def arrays_of(reference: Sequence[Expected]) -> list[Any]:
    """With those that a joint bound holds."""
    own = [x for one in reference for name, x in vars(one).items() if name != "joint"]
    joint = (x for one in reference for x in getattr(one.joint, "__dict__", {}).values())
    return [*own, *(x for x in joint if isinstance(x, np.ndarray))]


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
        self._given: tuple[Sequence[Value], References, Recovery] | None = None
        self._undecided: dict[str, str] = {}
        self._strictness: dict[object, tuple[Strictness, ...]] = {}

    def of(self, check: str) -> Reference | None:
        """None where it is not known. Raises `Undecided` or `TooLarge`."""
        if check in self._undecided:
            raise Undecided(self._undecided[check])
        if check not in self.known:
            # A worker's memory alone can be limited. A large case may go past the usual limit.
            is_limited = server.is_worker and self.case.memory
            most = max(MOST_REFERENCE_BYTES, self.case.memory) * 5 // 4 if is_limited else None
            try:
                with exact_arithmetic(), at_most(most):
                    self.known[check] = self._computed(check)
            except Undecided as error:
                self._undecided[check] = str(error)
                raise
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

    @contextmanager
    def _judging(self, check: str) -> Iterator[Reference | None]:
        """Gives the reference, with the contract in force. What goes wrong is the spec's fault."""
        try:
            with np.errstate(all="ignore"):
                reference = self.of(check)
                with contracts.applied(self.case, self.cotangents.get(check, ())):
                    yield reference
        except (TooLarge, Undecided):
            raise
        except Exception as error:
            raise spec_error(self.spec.name, f"to judge a {check} check", error) from error

    @contextmanager
    def _judging_draws(self, check: str) -> Iterator[None]:
        seeds = self.cotangents.get(check, ())
        try:
            with np.errstate(all="ignore"), exact_arithmetic(), contracts.applied(self.case, seeds):
                yield
        except Undecided:
            raise
        except Exception as error:
            raise spec_error(self.spec.name, "to judge a kernel's draws", error) from error

    def given(self, outputs: Sequence[Value]) -> "tuple[References, Recovery] | None":
        """For a random formula: those under the draws that these outputs show, and their faults."""
        assert self.spec.randomness is not None
        if not (self._given and all(map(identical, self._given[0], outputs))):
            with self._judging_draws("forward"):
                if (found := self.spec.randomness.recovered(self.case, outputs)) is None:
                    return None
            case = replace(self.case, draws=found.draws)
            self._given = outputs, References(self.spec, case, {}), found
        self._given[1].cotangents = self.cotangents
        return self._given[1:]

    def many_runs(self) -> ManyRuns:
        """For a random formula: of its gradients if there are cotangents, else of its outputs."""
        assert self.spec.randomness is not None
        places = [i for i, role in enumerate(self.spec.roles) if role.has_gradient]
        with self._judging_draws("grad"):
            return self.spec.randomness.many_runs(self.case, places, self.cotangents["grad"])

    def require_decided(self) -> None:
        """Raises `Undecided` if the outputs have no one right shape."""
        with suppress(TooLarge), self._judging("forward"):
            pass

    def strictness(
        self, check: str, values: Sequence[Value], bounds: str, *, gauge: bool, probe: bool
    ) -> tuple[Strictness, ...]:
        """With `gauge` the resolutions of data are sought, and with `probe` those of a judge."""
        key = check, bounds, gauge, probe, *(x.dtype for x in values)
        if key not in self._strictness:
            inputs = (*self.case.arrays, *self.cotangents.get(check, ()))
            with (
                self._judging(check) as reference,
                self._as_measured(check, reference or (), values) as held,
            ):
                if callable(reference):
                    found = self._probed(check, held, bounds, inputs) if probe else ()
                else:
                    found = tuple(
                        resolution.of_data(one, x.dtype.name, bounds, inputs if gauge else None)
                        for one, x in zip(reference or (), held, strict=True)
                    )
            sizes = (Strictness(what="", entries=x.size) for x in values if callable(reference))
            self._strictness[key] = (*found, *sizes)
        return self._strictness[key]

    def _probed(
        self, check: str, values: Sequence[Value], bounds: str, inputs: Sequence[Any]
    ) -> tuple[Strictness, ...]:
        judge: Any = self.of(check)
        names = ["output"] if len(values) == 1 else [f"output {i}" for i in range(len(values))]
        if check == "grad":
            present = zip(self.spec.roles, self.case.arrays, strict=True)
            names = [
                f"gradient of {r.name}" for r, x in present if r.has_gradient and x is not None
            ]
        is_entrywise = any(measure.at for measure in self.measure(check, values) or ())
        found = []
        for place, name in enumerate(names):
            with suppress(Exception):  # A judge need not expect zeros that no kernel gave it.
                least = resolution.of_judge(
                    judge, values, place, bounds, inputs, is_entrywise=is_entrywise
                )
                found.append(Strictness(what=name, is_gauged=True, resolution=least))
        return tuple(found)

    def typical_size(self, check: str, what: str, values: Sequence[Value]) -> float:
        """Of the result that a measure is about, or of the smallest that it may be about."""
        if isinstance(reference := self.known.get(check), Sequence):
            values = [x for one, x in zip(reference, values, strict=True) if one.what == what]
        return min(map(resolution.typical_size, values), default=0.0)

    def measure(self, check: str, values: Sequence[Value]) -> list[Measure] | None:
        """None where there is no reference."""
        for seen_check, seen, measures in self._seen:
            if seen_check == check and all(map(identical, seen, values)):
                return measures
        with self._judging(check) as reference:
            if reference is None:
                return None
            if self.spec.following and compare.has_other_scales(reference, values):
                with exact_arithmetic():
                    reference = self.spec.following(self.case, values)
            with self._as_measured(check, reference, values) as measured:
                measures = compare.measure(reference, measured)
            if not measures and any(value.size for value in values):
                raise ValueError("its judge measured nothing")
        if any(not m.error <= m.bound.standard for m in measures) and (flushed := self._flushed):
            others = flushed.measure(check, values) or measures
            measures = others if all(m.error <= m.bound.standard for m in others) else measures
        self._seen.append((check, values, measures))
        return measures

    @contextmanager
    def _as_measured(
        self, check: str, reference: Reference, values: Sequence[Value]
    ) -> Iterator[Sequence[Value]]:
        """Gives the values in the dtypes that they are held to."""
        spec, case = self.spec, self.case
        if not case.contract.may_change_dtype:
            yield values
            return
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
            yield measured

    @cached_property
    def _flushed(self) -> "References | None":
        """Those of the inputs as a kernel sees them that flushes subnormals, if it may."""
        case = contracts.flushed(self.case)
        return References(self.spec, case, self.cotangents) if case else None
