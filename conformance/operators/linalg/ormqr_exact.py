"""The exact product and gradients of ormqr, and the measures of their errors.

Q = H₁…Hᵣ with Hᵢ = I − τᵢvᵢvᵢᴴ. All four forms are one: since C·M = (Mᴴ·Cᴴ)ᴴ, each is a sequence
of steps Y ← Y − σv(vᴴY) on C or Cᴴ, where σ is τ or its conjugate. docs/bounds.md derives the
bounds.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.bounds.contracts import for_residuals
from opcheck.conformance.bounds.second_derivatives import by_differences
from opcheck.conformance.bounds.wide import (
    Widen,
    difference,
    magnitudes,
    to_long_double,
    wide_arithmetic,
)
from opcheck.conformance.model import Bound, Case, Dtype, Expected, Judge, Measure
from opcheck.conformance.model.arrays.entries import Array

STANDARD, TIGHT = 30, 5


def _adjoint(matrices: Array) -> Array:
    return np.conj(matrices).swapaxes(-1, -2)


@dataclass(frozen=True)
class Steps:
    """A case as a sequence of steps from the left."""

    vectors: Array  # (…, q, r), with the unit diagonal and the zeros above it in place
    scales: Array  # σ, (…, r)
    order: range
    conjugated: bool
    left: bool

    @classmethod
    def of(cls, case: Case, widen: Widen) -> "Steps":
        input, tau, _ = case.arrays
        count, left = tau.shape[-1], case.params["left"]
        vectors = np.tril(input[..., :count], -1) + np.eye(input.shape[-2], count, dtype=tau.dtype)
        conjugated = case.params["transpose"] == left
        order = range(count) if conjugated else range(count)[::-1]
        return cls(
            widen(vectors), widen(tau.conj() if conjugated else tau), order, conjugated, left
        )

    def oriented(self, matrices: Array) -> Array:
        return matrices if self.left else _adjoint(matrices)

    def step(self, i: int) -> tuple[Array, Array]:
        """vᵢ without its zeros, as a column, and σᵢ."""
        return self.vectors[..., i:, i : i + 1], self.scales[..., i, None, None]


def product(case: Case, widen: Widen) -> Array:
    steps = Steps.of(case, widen)
    y = np.array(steps.oriented(widen(case.arrays[2])))
    for i in steps.order:
        v, sigma = steps.step(i)
        y[..., i:, :] -= (sigma * v) * (_adjoint(v) @ y[..., i:, :])
    return steps.oriented(y)


def gradients(case: Case, cotangent: Array, widen: Widen) -> tuple[Array, Array, Array]:
    """Reverse mode through the steps. It inverts no reflector, so it holds for any tau."""
    input, tau, other = case.arrays
    steps = Steps.of(case, widen)
    y = np.array(steps.oriented(widen(other)))
    tape = []
    for i in steps.order:
        v, sigma = steps.step(i)
        before = y[..., i:, :].copy()
        a = _adjoint(v) @ before
        y[..., i:, :] -= (sigma * v) * a
        tape.append((i, before, a))
    g = np.array(steps.oriented(widen(cotangent)))
    of_input, of_tau = widen(np.zeros_like(input)), widen(np.zeros_like(tau))
    for i, before, a in reversed(tape):
        v, sigma = steps.step(i)
        after = g[..., i:, :]
        b = _adjoint(v) @ after
        of_v = -(np.conj(sigma) * (after @ _adjoint(a)) + sigma * (before @ _adjoint(b)))
        of_input[..., i + 1 :, i] = of_v[..., 1:, 0]
        of_tau[..., i : i + 1] = -(b @ _adjoint(a))[..., 0]
        after -= (np.conj(sigma) * v) * b
    return of_input, np.conj(of_tau) if steps.conjugated else of_tau, steps.oriented(g)


@dataclass(frozen=True)
class Sizes:
    """The norms that the measures divide by. They need no more than a few digits."""

    lengths: Array  # ‖vᵢ‖₂, (…, r)
    growth: Array  # Π max(1, ‖Hᵢ‖₂), (…)
    order: int
    eps: float
    tiny: float

    @classmethod
    def of(cls, case: Case) -> "Sizes":
        steps = Steps.of(case, to_long_double)
        squares = (magnitudes(steps.vectors) ** 2).sum(-2)
        # H is normal, and its eigenvalues are 1 and 1 − τ‖v‖².
        growth = np.maximum(1, magnitudes(1 - steps.scales * squares)).prod(-1)
        info = Dtype.of(case.arrays[0].dtype.name)
        return cls(np.sqrt(squares), growth, case.arrays[0].shape[-2], info.eps, info.tiny)

    def measures(
        self, what: str, got: Array, exact: Array, errors: Array, norms: Array
    ) -> Iterator[Measure]:
        """The worst matrix. `errors` and `norms` have one entry for each, or one for each part."""
        if got.size == 0:
            yield Measure(what, 0.0, Bound(STANDARD, TIGHT))
            return
        ratios = errors / np.maximum(norms, self.tiny) / (self.order * self.eps)
        ratios = np.where(np.isnan(ratios), np.inf, ratios).reshape((*self.growth.shape, -1))
        worst = ratios.max(-1)
        member = np.unravel_index(np.argmax(worst / self.growth), worst.shape)
        gaps = difference(got[member], exact[member])
        index = tuple(map(int, (*member, *np.unravel_index(np.argmax(gaps), gaps.shape))))
        # A unitary Q rounded to the dtype has a growth a hair above 1, which earns nothing.
        growth = float(self.growth[member])
        growth = 1.0 if growth < 1.001 else growth
        bound = for_residuals(Bound(STANDARD * growth, TIGHT * growth), self.order, got.dtype.name)
        yield Measure(
            what, float(worst[member]), bound, index=index, got=got[index], exact=exact[index]
        )

    def matrix(self, what: str, got: Array, exact: Array, source: Array) -> Iterator[Measure]:
        errors = _one_norm(difference(got, exact))
        return self.measures(what, got, exact, errors, _one_norm(magnitudes(source)))


def _one_norm(sizes: Array) -> Array:
    return np.asarray(sizes.sum(-2).max(-1, initial=0.0))


def _frobenius(matrices: Array) -> Array:
    sizes = magnitudes(matrices)
    top = sizes.max((-2, -1), initial=math.ulp(0.0))  # The squares themselves may overflow.
    return np.asarray(top * np.sqrt(((sizes / top[..., None, None]) ** 2).sum((-2, -1))))


def _arithmetic(case: Case) -> AbstractContextManager[Widen]:
    """An entry takes about 16 operations for each reflector, with its gradients and measures."""
    _, tau, other = case.arrays
    return wide_arithmetic(16 * other.size * max(1, tau.shape[-1]), other.dtype.name)


def reference(case: Case) -> Judge:
    with _arithmetic(case) as widen:
        exact = product(case, widen)
    sizes = Sizes.of(case)
    return lambda got: sizes.matrix("output", got, exact, case.arrays[2])


def second(case: Case, weights: tuple[Any, ...]) -> list[Expected] | None:
    def exact(moved: Case, seeds: tuple[Any, ...]) -> tuple[Array, ...]:
        return gradients(moved, seeds[0], to_long_double)

    return by_differences(exact, dict(enumerate(("input", "tau", "other"))), case, weights)


def gradient_reference(case: Case, weights: tuple[Any, ...]) -> Judge:
    (cotangent,) = weights
    _, tau, other = case.arrays
    with _arithmetic(case) as widen:
        exact = gradients(case, cotangent, widen)
    sizes = Sizes.of(case)
    both = (_frobenius(other) * _frobenius(cotangent))[..., None]
    # Columns beyond the reflectors are not read, and are measured like a column with tau = 0.
    columns = np.ones(case.arrays[0].shape[:-2] + case.arrays[0].shape[-1:])
    columns[..., : tau.shape[-1]] = np.maximum(1, magnitudes(tau) * sizes.lengths)

    def judge(of_input: Array, of_tau: Array, of_other: Array) -> Iterator[Measure]:
        errors = difference(of_input, exact[0]).max(-2, initial=0.0)
        yield from sizes.measures("gradient of input", of_input, exact[0], errors, both * columns)
        errors = difference(of_tau, exact[1])
        norms = both * sizes.lengths**2
        yield from sizes.measures("gradient of tau", of_tau, exact[1], errors, norms)
        yield from sizes.matrix("gradient of other", of_other, exact[2], cotangent)

    return judge
