"""Reductions that add or multiply. In 16 bits the total is kept in float32."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opcheck.conformance.model import FLOATS
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.declared.builder import operator
from opcheck.conformance.specs.formula.declared.declaration import Entries
from opcheck.conformance.specs.formula.declared.steps import (
    Axes,
    Tensor,
    along,
    constant,
    norm,
    numbers,
    on_lines,
    scans,
    torch,
    wide,
)

_WITH_INTEGERS = (*FLOATS, "int64")


def over_axes(then: Any = None, *, several: bool = True) -> dict[str, Any]:
    """What a reduction is called with. `then` is that of `Entries`."""
    matrix, batch = Entries("m n", then=then), Entries("b m n", then=then)
    calls = [
        {"dim": 0},
        {"dim": None},
        {"keepdim": True},
        {"input": batch, "dim": 1, "keepdim": True},
        {"input": Entries("n", then=then), "dim": 0},
        *[{"input": batch, "dim": (0, 2)}] * several,
    ]
    return {"input": matrix, "dim": -1, "calls": calls}


def along_an_axis(then: Any = None) -> dict[str, Any]:
    """What a scan is called with."""
    calls = [{"input": Entries("b m n", then=then), "dim": 1}, {"input": Entries("n", then=then)}]
    return {"input": Entries("m n", then=then), "dim": -1, "calls": [{"dim": 0}, *calls]}


def _also(tried: dict[str, Any], *calls: dict[str, Any]) -> dict[str, Any]:
    return {**tried, "calls": [*tried["calls"], *calls]}


def _total(rows: Tensor) -> Tensor:
    return scans.running_sum(torch.nn.functional.pad(rows, (1, 0)))[..., -1]


@operator(**over_axes(), dtypes=_WITH_INTEGERS)
def sum_(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The sum."""
    return along(_total, input, dim, keepdim)


@operator(**over_axes())
def mean(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The mean."""
    means = along(lambda rows: _total(rows) / rows.shape[-1], wide(input), dim, keepdim)
    return means.to(input.dtype)


def _with_nans(x: Array) -> Array:
    return np.where(np.arange(x.size).reshape(x.shape) % 5 == 1, np.nan, x.astype(np.float64))


@operator(**over_axes(_with_nans))
def nansum(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The sum of the entries that are not NaN."""
    return along(_total, torch.where(constant(np.isnan(numbers(input))), 0, input), dim, keepdim)


def _near_one(x: Array) -> Array:
    """In an array of many entries, factors whose product stays in range."""
    if x.size <= 300:
        return x
    entries = x.astype(np.float64)
    return np.asarray(np.copysign(1 + np.abs(entries).clip(0, 3) % 0.5 * 8 / x.size, entries))


def _product_of_nothing(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return along(lambda rows: rows.sum(-1) + 1, input, dim, keepdim)


@operator(**over_axes(_near_one, several=False), on_empty=_product_of_nothing)
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The product."""
    return along(lambda rows: scans.running_product(rows)[..., -1], input, dim, keepdim)


def _variance(x: Tensor, dim: Axes, correction: int, keepdim: bool) -> Tensor:
    def of_rows(rows: Tensor) -> Tensor:
        centred = rows - rows.mean(-1, keepdim=True)
        return (centred * centred).sum(-1) / max(rows.shape[-1] - correction, 0)

    return along(of_rows, wide(x), dim, keepdim)


@operator(**_also(over_axes(), {"correction": 0}, {"correction": 2}))
def var(input: Tensor, dim: Axes = None, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The variance."""
    return _variance(input, dim, correction, keepdim).to(input.dtype)


@operator(**_also(over_axes(), {"correction": 0}, {"correction": 2}))
def std(input: Tensor, dim: Axes = None, correction: int = 1, keepdim: bool = False) -> Tensor:
    """The standard deviation."""
    return _variance(input, dim, correction, keepdim).sqrt().to(input.dtype)


@operator(**_also(over_axes(), *({"ord": order} for order in (1, 3, math.inf, -math.inf))))
def vector_norm(input: Tensor, ord: float = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The p-norm."""
    return norm(input, ord, dim, keepdim)


@operator(**along_an_axis(), dtypes=_WITH_INTEGERS)
def cumsum(input: Tensor, dim: int) -> Tensor:
    """The running sum."""
    return on_lines(scans.running_sum, input, dim)


@operator(**along_an_axis(_near_one))
def cumprod(input: Tensor, dim: int) -> Tensor:
    """The running product."""
    return on_lines(scans.running_product, input, dim)


@operator(**along_an_axis())
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The logarithm of the running sum of exponentials."""
    return on_lines(scans.running_logsumexp, input, dim)
