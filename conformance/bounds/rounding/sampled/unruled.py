"""A primitive that has no rule, or is complex. Its error is what sampling shows.

It is taken to be backward stable: its result is the exact one for operands that are a few roundings
off, and is then off by the roundings of a sum.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.contracts import least_kept, of_products
from opcheck.conformance.bounds.rounding.mirrors import as_parts
from opcheck.conformance.bounds.rounding.rules import rivals
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, NoBound, Step, as_list
from opcheck.conformance.bounds.rounding.rules.movement import MOVING
from opcheck.conformance.bounds.rounding.sampled.noise import RUNS
from opcheck.conformance.bounds.rounding.sampled.sampling import Sampler, range_of_variance, runs_of
from opcheck.conformance.bounds.rounding.variances import LIBRARY, accumulator, of_rounding
from opcheck.conformance.model import Dtype, summarize

_EXACT = (
    *MOVING.split(),
    "where",
    "neg",
    "complex",
    "conj_physical",
    "_conj_physical",
    "nanmedian",
    "mode",
)
# Their errors are small beside the whole matrix or signal, and not beside each entry.
_NORMWISE = ("linalg_", "_linalg_", "cholesky", "triangular_solve", "geqrf", "ormqr", "_fft_")
_JUMPING = ("grid_sampler", "dist_backward", "hist", "fake_quantize", "angle")


class NeedsSampling(BaseException):
    """Ends a run that has no sampler. A formula's own `except Exception` must not catch it."""


def estimated(step: Step, dtypes: Sequence[Any], sampler: Sampler | None) -> list[Estimate | None]:
    try:
        results = as_list(step.call())
    except Exception as error:
        raise NoBound(f"{step.op} does not run in float64: {summarize(error)}") from None
    exact = [
        Estimate(as_parts(y), is_complex=y.is_complex()) if isinstance(y, Tensor) else None
        for y in results
    ]
    exact = [
        x and replace(x, value=x.real) if x and x.value.is_floating_point() else x for x in exact
    ]
    is_moved = any(x.variance is not None for x in step.estimates)
    if is_moved and sampler is None:
        raise NeedsSampling
    terms = _terms(step, exact)
    found = _runs(step, exact, terms, sampler) if is_moved and sampler else [None] * len(exact)
    estimates: list[Estimate | None] = []
    for x, runs, dtype in zip(exact, found, dtypes, strict=True):
        if x is not None and x.value.numel() and dtype is not None:
            x = _result(step, replace(x, runs=runs), dtype, terms, sampler)
        estimates.append(x)
    return estimates


def _is_exact(step: Step) -> bool:
    """Whether it only moves entries or picks some. Autograd finds those again by equality."""
    return step.name in _EXACT or step.arguments.get("reduce") in ("amax", "amin")


def _result(step: Step, x: Estimate, dtype: Any, terms: int, sampler: Sampler | None) -> Estimate:
    if not x.value.is_floating_point():
        return x if x.runs is None else replace(rivals.among(x.value, x.runs), runs=x.runs)
    name, own = str(dtype.to_real()).removeprefix("torch."), torch.zeros_like(x.value)
    if not _is_exact(step):
        squares, u = _squares(step, x), Dtype.of(accumulator(name)).eps / 2
        own = of_rounding(squares, name, LIBRARY) + 8 * (terms - 1) * u**2 * squares
        own += squares * (squares.sqrt() < least_kept(step.contract, name))
    if sampler is None:
        return replace(x, variance=own if own.any() else None)
    x = replace(x, runs=sampler.rounded(x, runs_of(x), own, dtype))
    return sampler.traced(step, replace(x, variance=range_of_variance(x)[1] + own))


def _terms(step: Step, results: Sequence[Estimate | None]) -> int:
    """About how many numbers may be added up for one entry."""
    if step.is_pointwise or _is_exact(step) or not step.estimates:
        return 1
    most = max((x.value.numel() for x in results if x is not None), default=1)
    longest = max(
        n for x in step.estimates for n in (*x.value.shape, x.value.numel() // max(most, 1))
    )
    return max(longest.bit_length() if "fft" in step.name else longest, 1)


def _squares(step: Step, x: Estimate) -> Tensor:
    """The size to which each entry's rounding is in proportion, squared."""
    squares = x.value.square().nan_to_num_(0, 0)
    squares = squares.sum(-1) if x.is_complex else squares
    if step.name.startswith(_NORMWISE) and squares.ndim and squares.numel():
        axes = step["dim"] if "fft" in step.name else list(range(squares.ndim))[-2:]
        squares = squares + squares.mean(axes, keepdim=True)
    return squares[..., None].expand(x.value.shape) if x.is_complex else squares


def _runs(
    step: Step, exact: Sequence[Estimate | None], terms: int, sampler: Sampler
) -> list[Tensor | None]:
    decides = any(x is not None and not x.value.is_floating_point() for x in exact)
    jumps = any(word in step.name for word in _JUMPING) or (
        decides and not step.name.startswith(_NORMWISE)
    )
    share = 4 * terms * (Dtype.of(accumulator(step.narrowest)).eps / 2) ** 2
    share += of_products(step.contract, step.narrowest) * (terms > 1)

    def disturbed(x: Estimate) -> Tensor:
        if not x.value.is_floating_point() or _is_exact(step):
            return runs_of(x)
        size = (_squares(step, x) * share).sqrt()
        size = size + x.reach.nan_to_num(0, 0) / 2 if jumps else size
        moves = sampler.noise.both_ways(x.value.shape) * size
        return torch.cat([runs_of(x)[:1], runs_of(x)[1:] + moves])

    stacks = {id(x): disturbed(x) for x in step.estimates}
    try:
        found = rivals.stacked_call(step, RUNS + 1, stacks)
    except RuntimeError:  # A run left the primitive's domain, or gave another shape.
        found = [None] * len(exact)
    runs: list[Tensor | None] = []
    for x, stack in zip(exact, found, strict=True):
        if x is not None and stack is not None and as_parts(stack).shape[1:] == x.value.shape:
            runs.append(as_parts(stack).to(x.value.dtype))
        else:
            is_real = x is not None and x.value.is_floating_point()
            runs.append(runs_of(x) + math.nan if x is not None and is_real else None)
    return runs
