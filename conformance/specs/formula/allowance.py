"""From the estimate of a formula's result to what a kernel's is held to."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.mirrors import as_parts
from opcheck.conformance.bounds.rounding.rules.estimate import SCATTERED, Estimate, exact_dtype
from opcheck.conformance.bounds.rounding.rules.rivals import ends
from opcheck.conformance.bounds.rounding.sampled import sampling
from opcheck.conformance.bounds.rounding.sampled.joint import Joint
from opcheck.conformance.bounds.rounding.variances import MARGIN
from opcheck.conformance.model import Dtype, Expected, is_inexact
from opcheck.conformance.model.arrays.tensors import dtype_name

# Times the largest error in any sampled run. Fitted to the sound versions of the random formulas.
_OVER_THE_WORST = 3.0
# On odd values, a bias this large comes from a few large errors, which the runs may miss.
_ERRATIC = 0.25


def of_integers(what: str, x: Estimate) -> Expected:
    allowed = x.reach.add_(1e-6).floor_()
    if x.rivals is not None:
        allowed = allowed.masked_fill(allowed.isfinite(), 0)
    elif x.value.dtype == torch.bool:
        allowed = allowed.masked_fill(allowed > 0, math.inf)
    rivals = None if x.rivals is None else x.rivals.numpy()
    if x.spans is not None:
        allowed = allowed.masked_fill(x.spans == SCATTERED, math.inf)
    expected = Expected.within(what, x.value.numpy(), allowed.numpy())
    if x.rivals is not None and x.spans is not None:
        every = torch.cat([x.value[None], x.rivals])
        low, high = (x.value.where(x.spans == 0, end).numpy() for end in every.aminmax(dim=0))
        expected = replace(expected, low=low, high=high)
    return replace(expected, rivals=rivals, distinct_along=x.distinct_along, lost_at=x.lost_at)


def of_float8(what: str, x: Estimate, own: Tensor) -> Expected:
    """Any code between the least and the greatest that rounding could give, and no other."""
    own = own.detach().double()
    is_free = x.variances.isinf() | (own.isfinite() != x.value.isfinite())
    allowed = torch.zeros_like(x.value).masked_fill_(is_free, math.inf)
    lenient = is_free | x.value.isnan()
    expected = Expected.within(what, x.value.numpy(), allowed.numpy(), lenient=lenient.numpy())
    low, high = ends(x)
    return replace(expected, low=low.numpy(), high=high.numpy(), lost_at=x.lost_at)


def with_either_zero(expected: Expected) -> Expected:
    """For bytes that hold two float4 codes, of which 0 and 8 are the same number."""
    every = np.concatenate(
        [expected.exact[None], *[expected.rivals] * (expected.rivals is not None)]
    )
    for size, sign in ((0x07, 0x08), (0x70, 0x80)):
        every = np.concatenate([every, np.where(every & size, every, every ^ sign)])
    return replace(expected, rivals=every[1:])


def of_numbers(
    what: str, x: Estimate, own: Tensor, margin: float, *, is_gradient: bool, takes_any_nan: bool
) -> Expected:
    """`own` is torch's result. With `takes_any_nan`, an entry that is free may be NaN too."""
    exact = x.as_argument(x.value)
    allowed = (x.variances.sum(-1) if x.is_complex else x.variances).sqrt().mul_(margin)
    is_half = own.dtype == torch.float16
    own = own.detach().to(exact_dtype(own.dtype)).resolve_conj().resolve_neg()
    lenient = ~(own + exact).isfinite()
    # Where the formula overflows and exact arithmetic does not, any answer is right.
    unsure = lenient if is_gradient else lenient & (own.isfinite() | exact.isfinite())
    allowed = allowed.masked_fill_(unsure, math.inf)
    # Where an infinity meets a zero or another infinity, the order of the steps decides the result.
    lenient = (
        lenient | allowed.isinf()
        if is_gradient or takes_any_nan
        else unsure | (own + exact).isnan()
    )
    if is_half:  # An error that is allowed may take it past the greatest number.
        lenient = lenient | (allowed.isfinite() & (exact.abs() + allowed > Dtype.of("float16").max))
    expected = Expected.within(what, exact.numpy(), allowed.numpy(), lenient=lenient.numpy())
    if x.rivals is not None:  # Its whole error is a jump, which goes one way.
        low, high = (end.numpy() for end in ends(x))
        none = allowed.masked_fill(allowed.isfinite(), 0).numpy()
        expected = replace(_allowing(expected, none), low=low, high=high)
    return replace(expected, lost_at=x.lost_at)


def _allowing(expected: Expected, allowed: Any) -> Expected:
    allowed = np.asarray(allowed)
    return replace(expected, standard=allowed, tight=allowed)


def times(expected: Expected, factor: float) -> Expected:
    return _allowing(expected, expected.standard * factor)


def with_tails(
    expected: Expected, x: Estimate, propagated: Expected | None, *, is_gradient: bool
) -> Expected:
    """Where jumps or large errors compound, an entry may be off as far as the worst of its row in
    any run, although its own runs are not. A gradient multiplies them, so there any row counts.

    Propagation tells which entries are out of their reach.
    """
    gaps = sampling.deviations(x).abs_().nan_to_num_(0, 0).amax(0)
    gaps = (gaps.amax(-1) if x.is_complex else gaps).numpy()
    is_by_row = not is_gradient and gaps.ndim and gaps.shape[-1] > 1
    worst = _OVER_THE_WORST * gaps.max(-1 if is_by_row else None, keepdims=True)
    most = worst if propagated is None else np.fmin(propagated.standard, worst)
    return _allowing(expected, np.maximum(expected.standard, most))


def with_torchs(expected: Expected, own: Tensor) -> Expected:
    """Where torch's own result breaks the bound, torch or our model is at fault, and no kernel that
    agrees with it. That result passes too, and nothing is widened."""
    values = own.detach().to(exact_dtype(own.dtype)).numpy(force=True)
    with np.errstate(invalid="ignore"):
        if is_inexact(dtype_name(own)):
            is_outside = np.abs(values - expected.exact) > expected.standard
        else:
            gaps = np.abs(values.astype(float) - expected.exact)
            is_outside = (values != expected.exact) & (np.fmax(gaps, 1) > expected.standard)
        if expected.low is not None:
            is_outside &= (values < expected.low) | (values > expected.high)
    if expected.rivals is not None:
        is_outside &= (expected.rivals != values).all(0)
    if not (count := int(np.count_nonzero(is_outside))):
        return expected
    rival = np.where(is_outside, values, expected.exact)[None]
    rivals = rival if expected.rivals is None else np.concatenate([expected.rivals, rival])
    return replace(expected, rivals=rivals, torch_outside=count)


def with_joint(
    expected: Expected, x: Estimate, own: Tensor, least: float, leeway: float, lean: float
) -> Expected:
    """For an estimate that has runs. An error of `least` times an entry's size counts as usual;
    that is 0 for a typical case. All entries may be too small or too large by `lean` at least."""
    single, row, relative = sampling.pooled(x)
    variances = (single + torch.maximum(row, relative)) / 2 + (x.value * (least / MARGIN)).square()
    is_free = torch.from_numpy(np.asarray(np.isinf(expected.standard)))
    variances = variances.fmin(x.variances).masked_fill(
        is_free[..., None] if x.is_complex else is_free, 0
    )
    unit = Dtype.of(dtype_name(own)).eps / 2
    with np.errstate(all="ignore"):
        joint = Joint.of(
            x.value.numpy(), variances.numpy(), sampling.deviations(x).numpy(), unit, leeway, lean
        )
        if joint and least and joint.most_bias > _ERRATIC:
            return expected
        if joint and joint.excess((as_parts(own.detach()).double() - x.value).numpy())[0] > 1:
            return replace(expected, torch_outside=own.numel())
    return replace(expected, joint=joint)


def with_underflow(expected: Expected, wider: Expected) -> Expected:
    """Reordered factors underflow at other entries than the formula's, so a row shares its loss."""
    if wider.low is not None or wider.rivals is not None:
        return wider
    with np.errstate(invalid="ignore"):
        more: Any = np.nan_to_num(wider.standard - expected.standard, posinf=0).clip(min=0)
    if not more.any():
        return expected
    shared = more.mean(-1, keepdims=True) if more.ndim else more
    return replace(expected, standard=np.asarray(expected.standard + more + shared), joint=None)
