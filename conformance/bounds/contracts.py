"""What a kernel's contract adds to the error that is allowed, under each of the three models.

A judge may compare in any way and at any depth, so the contract in force is not passed down.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.bounds.result_dtypes import rounding
from opcheck.conformance.bounds.rounding.variances import MARGIN
from opcheck.conformance.bounds.ulps.meter import Term, UlpMeter
from opcheck.conformance.bounds.wide import magnitudes
from opcheck.conformance.model import FLOAT8S, Bound, Case, Contract, Dtype, is_inexact
from opcheck.conformance.model.arrays.entries import Array, has_subnormal

TF32 = 2.0**-10  # Tensor cores may cut the bits off, which costs twice as much as rounding.
# Hopper adds float8 products 32 at a time, aligned to the largest, and keeps 14 bits of each and of
# their total: the DeepSeek-V3 report (arXiv 2412.19437), section 3.5.2.
_GROUP, _LAST_BIT = 32, 2.0**-13

_in_force: ContextVar[tuple[Contract, Sequence[Any]]] = ContextVar(
    "contract", default=(Contract(), ())
)


_narrower: ContextVar[Mapping[str, str]] = ContextVar("narrower")


@contextmanager
def narrowed(dtypes: Mapping[str, str]) -> Iterator[None]:
    """For the dtype in which a result is measured: the narrower one in which it came."""
    token = _narrower.set(dtypes)
    try:
        yield
    finally:
        _narrower.reset(token)


@contextmanager
def applied(case: Case, cotangents: Sequence[Any]) -> Iterator[None]:
    token = _in_force.set((case.contract, (*case.arrays, *cotangents)))
    try:
        yield
    finally:
        _in_force.reset(token)


def of_products(contract: Contract, dtype: str) -> float:
    """The relative variance that it adds to each product in a product of matrices."""
    return 2 * TF32**2 * ("tf32" in contract.allow and Dtype.of(dtype).part == "float32")


def lean_of_cuts(contract: Contract) -> float:
    """A cut to TF32 takes 0.035% off a factor on average, and that adds up over three products."""
    return 2 * TF32 * ("tf32" in contract.allow)


def of_fast_accumulation(total: Any, squares: Any, count: int, signs: Any) -> Any:
    """The variance that it adds to a sum of `count` products, whose signs add up to `signs`.

    Each term is cut towards zero at the last bit of the running total. So those cuts cancel as far
    as the terms' signs do, while the cuts of the total itself, one in each group, all lean one way.
    """
    cuts = count / 3 + (count / _GROUP / MARGIN) ** 2 + (signs / 2 / MARGIN) ** 2
    return (total * total + squares) * cuts * _LAST_BIT**2


def least_kept(contract: Contract, dtype: str) -> float:
    """Numbers below this may become zero."""
    may_flush = "flush-to-zero" in contract.allow and is_inexact(dtype) and dtype not in FLOAT8S
    return Dtype.of(dtype).tiny if may_flush else 0.0


def flushed(case: Case) -> Case | None:
    """The case with zeros for its subnormal inputs, if it has any and they may be flushed."""
    dense = [x for x in case.arrays if isinstance(x, np.ndarray) and x.dtype.kind != "c"]
    lost = {
        id(x): np.where(magnitudes(x) < least_kept(case.contract, x.dtype.name), x * 0, x).astype(
            x.dtype
        )
        for x in dense
        if least_kept(case.contract, x.dtype.name) and has_subnormal(x)
    }
    return replace(case, arrays=tuple(lost.get(id(x), x) for x in case.arrays)) if lost else None


def for_entries(exact: Any, dtype: str) -> Array | None:
    """The further distance from each exact entry that passes.

    An approximation is off by a share of the sizes of the result and of the inputs. An input of
    another shape than the result counts with its root mean square.
    """
    contract, inputs = _in_force.get()
    came_in = _narrower.get({}).get(dtype)
    if not (contract.approximate or least_kept(contract, dtype) or came_in):
        return None
    if dtype in FLOAT8S and not came_in:  # The formula's cast has counted it.
        return None
    size = total = magnitudes(np.asarray(exact))
    for x in inputs if contract.approximate else ():
        if isinstance(x, np.ndarray) and x.size and is_inexact(x.dtype.name):
            own = np.nan_to_num(magnitudes(x), posinf=0)
            total = total + (own if own.shape == size.shape else np.sqrt(np.mean(own * own)))
    lost = np.where(size < least_kept(contract, dtype), size, 0)
    lost = lost + rounding(size, came_in) if came_in else lost
    return np.asarray(np.nan_to_num(contract.approximate * total, posinf=0) + lost)


def with_overflows(exact: Array, got: Array) -> Array:
    """The exact entries, but infinite where the narrower dtype in which they came has no room."""
    came_in = _narrower.get({}).get(got.dtype.name)
    if not came_in or got.dtype.kind == "c":
        return exact
    with np.errstate(all="ignore"):
        reach = exact * np.sign(got) * (1 + 4 * Dtype.of(came_in).eps)
        return np.where(np.isinf(got) & (reach > Dtype.of(came_in).max), got, exact)


def for_residuals(bound: Bound, order: int, dtype: str) -> Bound:
    """The bound on a residual that counts in units of order·norm·eps."""
    contract, _ = _in_force.get()
    share = contract.approximate + MARGIN * math.sqrt(of_products(contract, dtype) * order)
    # A residual multiplies up to three results, each of which has been rounded.
    share += 3 * max((Dtype.of(own).eps for own in _narrower.get({}).values()), default=0.0)
    more = share / Dtype.of(dtype).eps / max(order, 1)
    return Bound(bound.standard + more, bound.tight + more)


def for_ulps(meter: UlpMeter, terms: Sequence[Term], got: float, error: float) -> float:
    """The error of one entry, or 0 where the contract excuses it."""
    contract, _ = _in_force.get()
    bound, tiny = meter.bound(len(terms)), least_kept(contract, meter.dtype)
    came_in = _narrower.get({}).get(meter.dtype)
    if error <= bound or not (tiny or contract.approximate or came_in):
        return error
    exact = meter.exact(terms)
    if came_in and _is_rounding(got, exact, came_in, bound * Dtype.of(meter.dtype).eps):
        return 0.0
    # Entry by entry, since a vector loop may flush where its scalar tail does not.
    zeroed = [Term(tuple(x * 0 if abs(x) < tiny else x for x in t.xs), t.weight) for t in terms]
    if tiny and ((got == 0 and abs(exact) < tiny) or meter.error(zeroed, got) <= bound):
        return 0.0
    size = abs(exact) + sum(abs(t.weight * x) for t in terms for x in t.xs if math.isfinite(x))
    return 0.0 if abs(got - exact) <= contract.approximate * size < math.inf else error


def _is_rounding(got: float, exact: Any, dtype: str, share: float) -> bool:
    """Whether `got` is the dtype's rounding of a number within that share of `exact`."""
    size = float(abs(exact))
    if math.isinf(got):
        return bool(size * (1 + share) > Dtype.of(dtype).max and got * exact > 0)
    return bool(abs(got - exact) <= share * size + rounding(size, dtype) < math.inf)
