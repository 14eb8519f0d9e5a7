"""Discrete Fourier transforms along one axis. The reference is NumPy's, in long double."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.bounds.wide import to_long_double
from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import COMPLEXES, Case, Dtype, Expected, Gradient, Output, Spec
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.convention import Convention

_USUAL = (3, 12)
_REALS = ("float32", "float64")


def _fitted(x: Array, length: int) -> Array:
    """Cut, or filled with zeros."""
    missing = np.zeros((*x.shape[:-1], max(length - x.shape[-1], 0)), x.dtype)
    return np.concatenate([x[..., :length], missing], -1)


@dataclass(frozen=True)
class _Transform:
    inverse: bool
    real: bool
    """Whether the signal is real, so that its spectrum is given by one half."""

    def _length(self, case: Case) -> int:
        given = case.arrays[0].shape[case.params["dim"]]
        return int(case.params["n"] or (2 * (given - 1) if self.real and self.inverse else given))

    def _sums(self, case: Case, rows: Array, *, inverse: bool) -> Array:
        """Σ x·exp(∓2πi·jk/n), times the factor that the case's own direction has."""
        n, norm = self._length(case), case.params["norm"] or "backward"
        power = 0.5 if norm == "ortho" else int((norm == "backward") == self.inverse)
        rows = _fitted(rows, n).astype(np.clongdouble)
        sums = np.fft.ifft(rows, norm="forward") if inverse else np.fft.fft(rows)
        return np.asarray(sums / np.longdouble(n) ** power)

    def _doubled(self, case: Case) -> Array:
        """How many entries of the whole spectrum each of its half stands for."""
        places = np.arange(self._length(case) // 2 + 1)
        return np.where(2 * places % self._length(case), 2, 1)

    def _expected(self, what: str, case: Case, whole: Array, kept: Array) -> list[Expected]:
        """Each of log₂ n passes adds an error in proportion to the largest entry of the line."""
        dim, passes = case.params["dim"], math.log2(self._length(case)) + 1
        scale = np.moveaxis(np.abs(whole).max(-1, keepdims=True), -1, dim)
        exact = np.moveaxis(kept, -1, dim)
        return [Expected(what, exact, scale=scale, standard=16 * passes, tight=2 * passes)]

    def outputs(self, case: Case) -> list[Output]:
        (x,), n = case.arrays, self._length(case)
        shape, dtype = list(x.shape), np.result_type(x.dtype, np.complex64).name
        shape[case.params["dim"]] = n // 2 + 1 if self.real and not self.inverse else n
        return [Output(tuple(shape), Dtype.of(dtype).part if self.real and self.inverse else dtype)]

    def reference(self, case: Case) -> list[Expected]:
        rows = np.moveaxis(to_long_double(case.arrays[0]), case.params["dim"], -1)
        half = len(self._doubled(case))
        if self.real and self.inverse:
            whole = self._sums(case, _fitted(rows, half) * self._doubled(case), inverse=True)
            return self._expected("output", case, whole, whole.real)
        whole = self._sums(case, rows, inverse=self.inverse)
        return self._expected("output", case, whole, whole[..., :half] if self.real else whole)

    def gradient(self, case: Case, weights: tuple[Any, ...]) -> list[Expected]:
        (x,), dim = case.arrays, case.params["dim"]
        rows = np.moveaxis(to_long_double(weights[0]), dim, -1)
        kept = whole = self._sums(case, rows, inverse=not self.inverse)
        if self.real and self.inverse:
            kept = whole[..., : len(self._doubled(case))] * self._doubled(case)
        kept = _fitted(kept if x.dtype.kind == "c" else kept.real, x.shape[dim])
        return self._expected("gradient of input", case, whole, kept)


def lengths(draw: Draw) -> Iterator[Case]:
    """Powers of two, products of small primes, and primes, which each take another algorithm."""
    for shape in (_USUAL, (2,), (3,), (2, 17), (64,), (2, 3, 105), (257,)):
        yield Case((draw.values(shape),))
    for shape in ((4096,), (4099,), (4099, 8), (2**17 + 1,)):
        yield Case((draw.values(shape),), level="standard")


def parameters(draw: Draw) -> Iterator[Case]:
    calls: list[dict[str, Any]] = [{"n": n} for n in (1, 7, 8, 23, 32)]
    calls += [{"dim": 0}, {"norm": "ortho"}, {"norm": "forward"}, {"n": 15, "norm": "ortho"}]
    for params in calls:
        yield Case((draw.values(_USUAL),), params)
    yield Case((draw.values((2, 6, 3)),), {"dim": 1})


def signals(draw: Draw) -> Iterator[Case]:
    """An impulse, a constant, the highest frequency, an offset, and rows of unlike sizes."""
    ones = np.ones(_USUAL)
    for signal in (np.eye(*_USUAL, 1), ones, ones * (-1) ** np.arange(_USUAL[1])):
        yield Case((draw.cast(signal),))
    yield Case((draw.cast(1024 + draw.uniform(_USUAL)),))
    yield Case((draw.values(_USUAL, np.array([[2.0**-60], [1], [2.0**60]])),))


def invalid_calls(draw: Draw) -> Iterator[Case]:
    calls: dict[str, dict[str, Any]] = {
        "n is negative": {"n": -1},
        "there is no such axis": {"dim": 9},
        "there is no such norm": {"norm": "unit"},
    }
    for reason, params in calls.items():
        yield Case((draw.values(_USUAL),), params, traits=(reason,))


def _asked(shapes: Mapping[str, tuple[int, ...]], draw: Draw) -> Iterator[Case]:
    if shapes["input"][-1] > 1 and all(shapes["input"]):
        yield Case((draw.values(shapes["input"]),))


def _spec(name: str, summary: str, transform: _Transform, dtypes: tuple[str, ...]) -> Spec:
    return Spec(
        name=name,
        header=f"{name}(input, n=None, dim=-1, norm=None)",
        summary=summary,
        arguments=("input",),
        params={"n": None, "dim": -1, "norm": None},
        dtypes=dtypes,
        families=(lengths, parameters, signals),
        invalid=(invalid_calls,),
        outputs=transform.outputs,
        reference=transform.reference,
        gradient=Gradient(reference=transform.gradient),
        at_shapes=_asked,
        adapter=Convention(("input",), ("input",), is_drop_in=True),
    )


fft = _spec("fft", "The Fourier transform", _Transform(False, False), (*_REALS, *COMPLEXES))
ifft = _spec("ifft", "The inverse of fft", _Transform(True, False), (*_REALS, *COMPLEXES))
rfft = _spec("rfft", "Half the transform of a real signal", _Transform(False, True), _REALS)
irfft = _spec("irfft", "The inverse of rfft", _Transform(True, True), COMPLEXES)
