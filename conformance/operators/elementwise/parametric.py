"""Elementwise operators that take parameters or integers, and so are given as formulas."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.model import FLOATS, INTEGERS
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries, between
from opcheck.conformance.specs.formula.declared.steps import Tensor, constant, numbers, torch, wide

_of_numbers = partial(operator, dtypes=(*FLOATS, *INTEGERS), promotes=True)
_BROADCASTS: list[dict[str, Any]] = [
    {"other": "n"},
    {"other": ""},
    {"input": "b 1 n", "other": "m 1"},
]
_MISMATCH = {"the shapes do not broadcast": {"other": "m k"}}


def _gated(x: Tensor, below: Any) -> Tensor:
    """`below` never sees a positive number, on which it might overflow."""
    return x.relu() + below(-(-x).relu())


def _exp_minus_one(x: Tensor) -> Tensor:
    """The value may be exp(x) − 1, and the slope may be taken from it, as value + 1."""
    slope_only = x.expm1()
    return (wide(x.detach()).exp() - 1).to(x.dtype) + (slope_only - slope_only.detach())


@operator(input="m n", calls=[{"alpha": 0.5}, {"alpha": 2.0}])
def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """x, and alpha·(exp(x) − 1) below 0."""
    return _gated(input, lambda x: _exp_minus_one(x) * alpha)


@operator(
    input="m n", calls=[{"alpha": 0.5}, {"alpha": 2.0}], invalid={"alpha is 0": {"alpha": 0.0}}
)
def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """x, and alpha·(exp(x/alpha) − 1) below 0."""
    return _gated(input, lambda x: _exp_minus_one(x / alpha) * alpha)


@operator(input="m n", calls=[{"negative_slope": 0.2}, {"negative_slope": 1.5}])
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """x, and negative_slope·x below 0."""
    return _gated(input, lambda x: x * negative_slope)


def _clamped(x: Tensor, low: float | None, high: float | None) -> Tensor:
    x = x if low is None else torch.where(x < low, low, x)
    return x if high is None else torch.where(x > high, high, x)


@operator(input="m n", calls=[{"min_val": -0.25}, {"max_val": 2.5}])
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """x, held between two bounds."""
    return _clamped(input, min_val, max_val)


@_of_numbers(
    input="m n", min=-1, max=2, calls=[{"min": None}, {"max": None}, {"min": -0.25, "max": 0.5}]
)
def clamp(input: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """x, held above a bound, below one, or both."""
    return _clamped(input, min, max)


@operator(input="m n", calls=[{"lambd": 1.25}], invalid={"lambd is negative": {"lambd": -1.0}})
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, moved towards 0 by lambd."""
    return torch.where(input.abs() <= lambd, 0, input - input.detach().sign() * lambd)


@operator(input="m n", calls=[{"lambd": 1.25}])
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, and 0 within lambd of 0."""
    return torch.where(input.abs() <= lambd, 0, input)


@_of_numbers(input="m n", other="m n", calls=[*_BROADCASTS, {"alpha": -3}], invalid=_MISMATCH)
def add(input: Tensor, other: Tensor, alpha: float = 1) -> Tensor:
    """input + alpha·other."""
    return input - other * -alpha


@_of_numbers(input="m n", other="m n", calls=[*_BROADCASTS, {"alpha": -3}], invalid=_MISMATCH)
def sub(input: Tensor, other: Tensor, alpha: float = 1) -> Tensor:
    """input − alpha·other."""
    return input + other * -alpha


def _divisor(shape: str) -> Entries:
    return Entries(shape, then=lambda x: np.where(x == 0, 3, x))


_DIVISIONS: dict[str, Any] = {
    "input": "m n",
    "other": _divisor("m n"),
    "calls": [{**call, "other": _divisor(call["other"])} for call in _BROADCASTS],
    "invalid": _MISMATCH,
}


def _quotient(x: Tensor, y: Tensor, rounding: str) -> Any:
    """The exact whole quotient, in NumPy."""
    a, b = numbers(x), numbers(y)
    with np.errstate(all="ignore"):
        return a // b if rounding == "floor" else np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b)


def _whole_division(x: Tensor, y: Tensor, rounding: str) -> Tensor:
    """A rounded quotient may cross a whole number, unless it is one."""
    whole = _quotient(x, y, rounding)
    if not x.is_floating_point():
        return constant(whole, x)
    with np.errstate(all="ignore"):
        is_even = constant(whole * numbers(y) == numbers(x))
    return torch.where(is_even, constant(whole, x), getattr(x * y.reciprocal(), rounding)())


def _remainder(x: Tensor, y: Tensor, rounding: str) -> Tensor:
    exact = wide(x) - wide(y.detach()) * constant(_quotient(x, y, rounding), wide(x))
    if not x.is_floating_point():
        return exact
    # A term of zero, through which the gradient gets the quotient as a backward pass rounds it.
    zero = (y - y.detach()) * _whole_division(x.detach(), y.detach(), rounding)
    return (exact - wide(zero)).to(x.dtype)


_ROUNDED = [{"rounding_mode": mode, "grad": False} for mode in ("floor", "trunc")]


@operator(**{**_DIVISIONS, "calls": [*_DIVISIONS["calls"], *_ROUNDED]}, promotes=True)
def div(input: Tensor, other: Tensor, rounding_mode: str | None = None) -> Tensor:
    """input/other, which may be rounded to a whole number."""
    if rounding_mode:
        return _whole_division(input, other, rounding_mode)
    return input * other.reciprocal()


@_of_numbers(**_DIVISIONS, constants=["input", "other"])
def floor_divide(input: Tensor, other: Tensor) -> Tensor:
    """input/other, rounded down."""
    return _whole_division(input, other, "floor")


@_of_numbers(**_DIVISIONS)
def remainder(input: Tensor, other: Tensor) -> Tensor:
    """What floor_divide leaves. It has the sign of other."""
    return _remainder(input, other, "floor")


@_of_numbers(**_DIVISIONS)
def fmod(input: Tensor, other: Tensor) -> Tensor:
    """What a division towards 0 leaves. It has the sign of input."""
    return _remainder(input, other, "trunc")


@operator(
    input="m n", end="m n", weight=between("m n", 0, 1), calls=[{"weight": "n"}, {"end": "m 1"}],
    invalid={"the shapes do not broadcast": {"end": "m k"}},
)  # fmt: skip
def lerp(input: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """input + weight·(end − input)."""
    return input + weight * (end - input)
