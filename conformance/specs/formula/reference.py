"""A formula's exact outputs and gradients on one case, and the error allowed to each entry."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from opcheck.conformance.bounds.compare import compare
from opcheck.conformance.bounds.contracts import lean_of_cuts
from opcheck.conformance.bounds.rounding.codes.scales import Choices
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate
from opcheck.conformance.bounds.rounding.sampled.unruled import NeedsSampling
from opcheck.conformance.bounds.rounding.variances import BACKWARD_MARGIN, MARGIN, accumulator
from opcheck.conformance.bounds.wide import magnitudes, to_double
from opcheck.conformance.cases.memory import MOST_REFERENCE_BYTES
from opcheck.conformance.model import Case, Dtype, Expected, Undecided, has_arithmetic, is_inexact
from opcheck.conformance.model.arrays.entries import Array, has_subnormal
from opcheck.conformance.model.arrays.tensors import computable, dtype_name, is_narrow, to_tensor
from opcheck.conformance.specs.formula import allowance
from opcheck.conformance.specs.formula.families.factory import NON_FINITE
from opcheck.conformance.specs.formula.formula import Formula, pull_back
from opcheck.conformance.specs.formula.host import cpu_by_default
from opcheck.conformance.specs.formula.quantised.following import Leaders
from opcheck.conformance.specs.formula.runs import Method, Runs, widest_of

_MEMORY_FOR_SAMPLING = 3.5  # As a multiple of that for propagating.
_ALWAYS_SAMPLED = 2**24  # Bytes, up to which a typical case is sampled even if its bound is tight.
# From so many steps that round, every case is sampled: errors that share a source also add up to
# more than independent ones do. A case that is too large for that gets a multiple of its allowance.
_DEEP, _UNSAMPLED_DEEP = 24, 4.0
# A kernel may compute a value twice in two ways, as exp(x − logsumexp(x)) does with the maximum.
# The runs take it as one value. This share of a softmax covers the difference at any scale.
_LEAST_SHARE = 2.0**-7
_LEAST_TYPICAL = 2.0**11  # In eps. It covers scores up to 4,096.


class _Reference:
    """The formula on one case: as the user would run it, and with its shadow by each method."""

    def __init__(self, formula: Formula, case: Case, choices: Choices | None = None) -> None:
        self.formula, self.case, self._choices = formula, case, choices
        self.plain = formula.tensors(case.arrays, gradients=case.grad)
        self.own = formula(self.plain, case.params)
        self._runs: dict[Method, Runs] = {}
        typical = _LEAST_TYPICAL * Dtype.of(widest_of(case)).eps
        self._least = typical if case.is_typical else _LEAST_SHARE

    def runs(self, method: Method) -> Runs:
        if method not in self._runs:
            self._runs[method] = Runs(
                self.formula, self.case, replace(method, choices=self._choices)
            )
        if self._runs[method].forms != [(tuple(y.shape), dtype_name(y)) for y in self.own]:
            raise Undecided("rounding decides the shape of the result")
        return self._runs[method]

    @property
    def cheapest_runs(self) -> Runs:
        with suppress(NeedsSampling):
            return self.runs(Method())
        return self.runs(Method(self._least, self._underflow))

    def outputs(self) -> list[Expected]:
        formula = self.formula
        names = output_names(formula, len(self.own))
        found = self.expected(names, self.own, Runs.forward, is_gradient=False)
        for i in formula.float4:
            found[i] = allowance.with_either_zero(found[i])
        return _spreading(self, found) if NON_FINITE in self.case.traits else found

    @cached_property
    def with_any_scales(self) -> list[Expected]:
        return self.outputs()

    def expected(
        self,
        names: Sequence[str],
        own: Sequence[Tensor],
        estimate: Callable[[Runs], list[Estimate]],
        *,
        is_gradient: bool,
    ) -> list[Expected]:
        def by(method: Method) -> list[Expected]:
            parts = zip(names, estimate(self.runs(method)), own, strict=True)
            return [self._expected(*part, is_gradient) for part in parts]

        case, found = self.case, None
        with suppress(NeedsSampling):
            found = by(Method())
            if underflow := self._underflow:
                pairs = zip(found, by(Method(underflow=underflow)), strict=True)
                found = [allowance.with_underflow(*pair) for pair in pairs]
        if case.memory * _MEMORY_FOR_SAMPLING > MOST_REFERENCE_BYTES / (2 - case.is_typical):
            if found is None:
                raise Undecided("a step that has no rule cannot be sampled at this size")
            if self._is_deep:
                found = [allowance.times(one, _UNSAMPLED_DEEP) for one in found]
        elif found is None or self._is_worth_sampling(found, is_gradient):
            runs = self.runs(Method(self._least, self._underflow))
            earlier: Sequence[Expected | None] = found or (None,) * len(own)
            parts = zip(names, estimate(runs), own, earlier, strict=True)
            found = [self._sampled(*part, runs.shadow.narrowest, is_gradient) for part in parts]
        if any(runs.shadow.notes.has_lerp_of_infinity for runs in self._runs.values()):
            # w·(p − q) + q makes NaN of it, as torch.lerp does. Finite entries are still judged.
            found = [replace(one, lenient=np.ones(one.exact.shape, bool)) for one in found]
        if self._choices:  # torch's own run has scales of its own.
            return found
        return [allowance.with_torchs(*pair) for pair in zip(found, own, strict=True)]

    def _margin(self, is_gradient: bool) -> float:
        """A float64 reference is no more accurate than the kernel, so it takes an equal share."""
        shares = 2 if widest_of(self.case) == "float64" else 1
        return shares * (BACKWARD_MARGIN if is_gradient else MARGIN)

    def _expected(self, what: str, x: Estimate, own: Tensor, is_gradient: bool) -> Expected:
        if not is_inexact(dtype_name(own)):
            return allowance.of_integers(what, x)
        if is_narrow(own.dtype):
            return allowance.of_float8(what, x, own)
        margin, is_special = self._margin(is_gradient), NON_FINITE in self.case.traits
        return allowance.of_numbers(
            what, x, own, margin, is_gradient=is_gradient, takes_any_nan=is_special
        )

    def _sampled(
        self,
        what: str,
        x: Estimate,
        own: Tensor,
        propagated: Expected | None,
        narrowest: str,
        is_gradient: bool,
    ) -> Expected:
        expected = self._expected(what, x, own, is_gradient)
        if (
            x.runs is None
            or x.rivals is not None
            or not has_arithmetic(dtype_name(own))
            or not own.numel()
        ):
            return expected
        expected = allowance.with_tails(expected, x, propagated, is_gradient=is_gradient)
        if NON_FINITE in self.case.traits or self._underflow:
            return propagated or expected
        # In wide dtypes the errors of libraries and of long sums lean one way more than roundings.
        leeway = self._margin(is_gradient) / MARGIN * (1 if Dtype.of(narrowest).bits == 16 else 2)
        least = 0 if self.case.is_typical else self._least
        return allowance.with_joint(
            expected, x, own, least, leeway, lean_of_cuts(self.case.contract)
        )

    @property
    def lacks_a_rule(self) -> bool:
        """Known once the outputs have been estimated."""
        return Method() not in self._runs

    @property
    def _is_deep(self) -> bool:
        shadow = self.runs(Method()).shadow
        return (shadow.depth if self.formula.is_ragged else shadow.steps) >= _DEEP

    def _is_worth_sampling(self, found: Sequence[Expected], is_gradient: bool) -> bool:
        case, narrowest = self.case, Dtype.of(self.runs(Method()).shadow.narrowest)
        if self._is_deep or (case.is_typical and case.memory <= _ALWAYS_SAMPLED):
            return True
        if is_gradient and not case.is_typical:  # If it is loose, the odd values make it so.
            return False
        loose = 0.25 if narrowest.bits == 16 else 2 * _LEAST_SHARE
        loose = min(loose, 2**9 * narrowest.eps) if case.is_typical else loose
        return any(_is_loose(expected, loose) for expected in found)

    @cached_property
    def _underflow(self) -> float:
        """The error that an input below float32's least normal number takes from a product."""
        arrays = [x for x in self.case.arrays if x is not None and is_inexact(x.dtype.name)]
        tiny = [x for x in arrays if x.dtype.name in ("float32", "bfloat16") and has_subnormal(x)]
        if not tiny:
            return 0.0
        others = (magnitudes(to_double(x)) for x in arrays if x.size and not has_subnormal(x))
        factor = min([1.0, *(float(x.mean()) or 1.0 for x in others)])
        step = max(Dtype.of(x.dtype.name).smallest_subnormal for x in tiny)
        return min(step / factor, Dtype.of("float32").tiny / 64)


def _is_loose(expected: Expected, share: float) -> bool:
    """Whether a quarter of the result, by its squares, may be off by more than this share."""
    every = max(expected.exact.size // 4096, 1) | 1
    sizes = np.abs(np.nan_to_num(expected.exact.flat[::every], posinf=0, neginf=0).astype(complex))
    is_loose = expected.standard.flat[::every] > share * sizes
    with np.errstate(all="ignore"):
        return bool(4 * (sizes**2)[is_loose].sum() > (sizes**2).sum())


def output_names(formula: Formula, count: int) -> list[str]:
    written = [formula.convention.arrays[i] for i in formula.written if formula.is_users]
    count -= len(written)
    return (["output"] if count == 1 else [f"output {i}" for i in range(count)]) + written


def made_finite(case: Case, number: float) -> tuple[Array | None, ...]:
    """Its arrays, with this number for each NaN and infinity."""
    return tuple(
        x if x is None else np.where(np.isfinite(x), x, np.array(number).astype(x.dtype))
        for x in case.arrays
    )


@lru_cache(maxsize=1)
def _reference(formula: Formula, case: Case) -> _Reference:
    """The gradient check goes on from the forward one."""
    return _Reference(formula, case)


@cpu_by_default()
def outputs(formula: Formula, case: Case, got: Sequence[Array] = ()) -> list[Expected]:
    """`got` holds a kernel's outputs, if it has chosen other scales than the exact ones."""
    reference = _reference(formula, case)
    # A random kernel's draws are recovered beside the formula's own scales.
    if not formula.roles.makes_codes or formula.draws:
        return reference.outputs()
    leaders, loose = Leaders(reference.cheapest_runs), reference.with_any_scales
    if not got:
        found = _given(reference, leaders, leaders.exact_choices if leaders.jumping else None)
        return [replace(one, leads=i in leaders.all) for i, one in enumerate(found)]
    if any(not m.error <= 1 for i in leaders.all for m in compare(loose[i], got[i])):
        return loose
    rerun = lru_cache(2)(lambda choices: _Reference(formula, case, choices).cheapest_runs)
    return _given(reference, leaders, leaders.choices_for(got, rerun))


def _given(reference: _Reference, leaders: Leaders, choices: Choices | None) -> list[Expected]:
    """The scales may be any that rounding allows, and all else follows these choices of them."""
    loose = reference.with_any_scales
    if choices is None:
        return loose
    decided = _Reference(reference.formula, reference.case, choices).outputs()
    pairs = enumerate(zip(loose, decided, strict=True))
    return [x if i in leaders.all or x.torch_outside else y for i, (x, y) in pairs]


@cpu_by_default()
def gradients(formula: Formula, case: Case, cotangents: tuple[Any, ...]) -> list[Expected]:
    """Cotangents beyond those of the outputs are the gradients' own, for a second derivative."""
    reference = _reference(formula, case)
    seeds = [None if x is None else to_tensor(x) for x in cotangents]
    first, second = seeds[: len(reference.own)], seeds[len(reference.own) :]

    def derivatives(results: Sequence[Tensor], tensors: Sequence[Tensor | None]) -> list[Tensor]:
        leaves = formula.leaves(tensors)
        found = pull_back(results, leaves, first, again=bool(second))
        return pull_back(found, leaves, second) if second else found

    kind = "second derivative" if second else "gradient"
    shapes = {
        f"{kind} of {formula.convention.arrays[i]}": case.arrays[i].shape
        for i in formula.differentiated
        if case.arrays[i] is not None
    }
    try:
        own = derivatives(reference.own, reference.plain)
        return reference.expected(
            list(shapes), own, lambda runs: runs.backward(seeds, derivatives), is_gradient=True
        )
    except Exception:
        if all(x.size for x in case.present().arrays):
            raise
        # Some of torch's backward passes divide by a length of 0. Then nothing is asked.
        free = {name: np.ones(shape, bool) for name, shape in shapes.items()}
        return [Expected.within(name, 0.0 * x, math.inf, lenient=x) for name, x in free.items()]


def _spreading(reference: _Reference, found: Sequence[Expected]) -> list[Expected]:
    """A NaN or an infinity must reach the outputs that depend on it, and no others.

    Where the formula spreads it only through a factor of zero, a kernel that skips the product is
    right too. And an output that an infinity drives to a limit may be NaN on the way there.
    """
    formula, case = reference.formula, reference.case

    def with_finite(replacement: float) -> list[Tensor]:
        filled = made_finite(case, replacement)
        return list(map(computable, formula(formula.tensors(filled), case.params)))

    results, owns = [], map(computable, reference.own)
    has_nan = any(np.isnan(x).any() for x in case.present().arrays)
    for one, own, high, low in zip(found, owns, with_finite(8.0), with_finite(-8.0), strict=True):
        if one.lenient is not None:
            depends, special = (high != low).numpy(), ~np.isfinite(one.exact)
            surely = _beyond_rounding(high, low) if reference.lacks_a_rule else depends
            allowed = np.where(special & ~surely, np.inf, one.standard)
            if has_nan:  # It has no limit, so no finite answer is right.
                allowed = np.where(np.isnan(one.exact) & surely & own.isnan().numpy(), 0, allowed)
            one = replace(one, standard=allowed, tight=allowed, lenient=one.lenient | depends)
        results.append(one)
    return results


def _beyond_rounding(high: Tensor, low: Tensor) -> Any:
    """Where they differ. An FFT's roundings reach entries that do not depend on the change."""
    dtype, sizes = Dtype.of(dtype_name(high)), high.abs().nan_to_num(0, 0)
    noise = 2 * dtype.eps * sizes + 64 * Dtype.of(accumulator(dtype.name)).eps * sizes.norm()
    return ((high - low).abs() > noise).numpy()
