"""Sums: reductions, scans, pooling, scattering, matrix products and convolutions."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.contracts import of_fast_accumulation, of_products
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step, rule
from opcheck.conformance.bounds.rounding.rules.movement import data_of, move, with_doubtful_targets
from opcheck.conformance.bounds.rounding.rules.pointwise import moved
from opcheck.conformance.bounds.rounding.variances import (
    MARGIN,
    accumulator,
    of_rounding,
    of_sum,
    unit,
)
from opcheck.conformance.model import FLOATS, Dtype, Undecided

_ADDING = """sum cumsum trace index_add scatter_add embedding_dense_backward col2im unfold_backward
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
    upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward"""
_AVERAGING = """avg_pool2d avg_pool3d avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d
    _adaptive_avg_pool3d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward"""
_MOST_OVERLAPS = 16
# Sixteen partial sums that are added up one by one, with a rounding each time, cost this many of
# the roundings that we grant.
_SPLITS = 4


def _summed(step: Step, total: Tensor, variance: Tensor, squares: Tensor) -> Estimate:
    if "split-k" in step.contract.allow:
        partial_sums = (squares + total * total).nan_to_num(0, 0)
        variance = variance + _SPLITS * of_rounding(partial_sums, step.dtype)
    result = step.rounded(total, variance)
    dtype = step.factors.dtype if step.factors else step.dtype
    if not step.backward or Dtype.of(dtype).precision >= 24:
        return result
    # A fused backward pass regroups its sums, so one that cancels here by chance need not there.
    return replace(result, when_reused=of_rounding(squares, dtype))


@rule(f"{_ADDING} {_AVERAGING}")
def linear(step: Step) -> Estimate:
    """A primitive that adds up some entries of its operands, all with one weight."""
    terms = data_of(step)
    scale = step.arguments.get("alpha", 1)
    plain = {"alpha": 1} if scale != 1 else {}

    def of(part: Callable[[Estimate], Tensor]) -> Tensor:
        extra = plain | ({"dtype": None} if "dtype" in step.arguments else {})
        return step.call(**{name: part(x) for name, x in terms.items()}, **extra)

    total = (
        step.call(**{name: x.real for name, x in terms.items()})
        if step.dtype in FLOATS
        else step.call()
    )
    if step.dtype not in FLOATS:
        return Estimate(total, with_doubtful_targets(step, of(lambda x: x.variances)))
    weight = _weight(step, total) * max(scale**2, 1)
    squares, inherited = of(lambda x: x.real.square()) * weight, of(lambda x: x.variances) * weight
    count: Any = (
        step["self"].value.numel() / max(total.numel(), 1)
        if step.name == "sum"
        else of(lambda x: torch.ones_like(x.real)) / weight
    )
    variance = of_sum(total, squares, count, inherited, step.dtype)
    if step.name == "sum":
        variance = variance + _of_runs(step, total)
    elif Dtype.of(step.dtype).precision < 24 and _adds_in_place(step):
        additions = (count - 2).clamp(min=0) * (count <= _MOST_OVERLAPS)
        variance = variance + additions * of_rounding(squares, step.dtype)
    return _summed(step, total, with_doubtful_targets(step, variance), squares)


def _adds_in_place(step: Step) -> bool:
    """Scattered terms, and the shares of overlapping windows, are commonly added where they lie."""
    is_scattering = "index" in step.arguments or "indices" in step.arguments
    return is_scattering or (step.backward and "sum" not in step.name)


def _of_runs(step: Step, total: Tensor) -> Any:
    """In a run of equal terms the roundings agree, and the partial sums may dwarf the total."""
    x = step["self"].real
    axes = sorted(axis % x.ndim for axis in step.arguments.get("dim") or range(x.ndim) if x.ndim)
    if not total.numel() or x.numel() < 32 * total.numel():
        return 0.0
    terms = x.movedim(axes, list(range(-len(axes), 0))).reshape(total.numel(), -1)
    if (terms[:64, 1:32] == terms[:64, :31]).double().mean() < 0.5:
        return 0.0
    repeats = (terms[:, 1:] == terms[:, :-1]) & (terms[:, 1:] != 0)
    drift = (terms.cumsum(1)[:, 1:].abs() * repeats).sum(1) * Dtype.of(accumulator(step.dtype)).eps
    return (drift / 16).square().view(total.shape)


def _weight(step: Step, total: Tensor) -> float:
    if step.name not in _AVERAGING.split():
        return 1.0
    if "kernel_size" in step.arguments:
        rank, sizes = (3 if "3d" in step.name else 2), step["kernel_size"]
        return float(
            1 / (step.arguments.get("divisor_override") or math.prod(sizes * (rank // len(sizes))))
        )
    pooled = step.arguments.get("grad_output", Estimate(total)).value
    return float(min(max(pooled.numel(), 1) / max(step["self"].value.numel(), 1), 1))


@rule("index_put _unsafe_index_put _index_put_impl")
def put(step: Step) -> Estimate:
    step = replace(step, op=torch.ops.aten.index_put.default)
    step.arguments.pop("unsafe", None)
    return linear(step) if step.arguments.get("accumulate") else move(step)


def _product(
    step: Step, of: Callable[[Tensor, Tensor], Tensor], a: Estimate, b: Estimate, count: int
) -> Estimate:
    """A function that is linear in each factor, and adds up `count` products for each entry."""
    left, right = a.real.square(), b.real.square()
    total, squares = of(a.real, b.real), of(left, right)
    inherited = squares * (
        (a.relative or 0) + (b.relative or 0) + of_products(step.contract, step.dtype)
    )
    if a.variance is not None and a.relative is None:
        inherited += of(a.variance, right + MARGIN**2 * b.variances)
    if b.variance is not None and b.relative is None:
        inherited += of(left, b.variance)
    if step.factors and step.factors.are_rounded[0]:
        inherited += of(of_rounding(left, step.factors.dtype), right)
    if step.factors and step.factors.are_rounded[1]:
        inherited += of(left, of_rounding(right, step.factors.dtype))
    if step.dtype not in FLOATS:
        return Estimate(total, inherited)
    variance = of_sum(total, squares, count, inherited, step.dtype, products=True)
    if step.is_of_float8 and "fast-accumulation" in step.contract.allow:
        variance += of_fast_accumulation(total, squares, count, of(a.real.sign(), b.real.sign()))
    return _summed(step, total, variance, squares)


@rule("mm bmm mv dot")
def matrix_product(step: Step) -> Estimate:
    a, b = step.operands.values()
    return _product(step, torch.matmul, a, b, a.value.shape[-1])


def _terms_of_a_convolution(step: Step, weight: Tensor, *, transposed: bool) -> int:
    channels = weight.shape[0] // step["groups"] if transposed else weight.shape[1]
    return int(channels * math.prod(weight.shape[2:]))


@rule("convolution")
def convolution(step: Step) -> Estimate:
    weight, bias = step["weight"], step["bias"]
    if not step["transposed"] and len(weight.value) and not weight.value.shape[1]:
        raise Undecided("torch's convolution of no channels loses those of its result")
    count = _terms_of_a_convolution(step, weight.value, transposed=step["transposed"])
    result = _product(
        step, lambda x, w: step.call(input=x, weight=w, bias=None), step["input"], weight, count
    )
    if bias is None:
        return result
    shape = (-1, *[1] * (weight.value.ndim - 2))
    # A kernel may start its sum from the bias, which each addition then rounds.
    inherited = (
        bias.variances + count * of_rounding(bias.real.square(), accumulator(step.dtype)) / 4
    )
    return step.rounded(
        result.value + bias.real.view(shape), result.variances + inherited.view(shape)
    )


@rule("convolution_backward")
def convolution_backward(step: Step) -> list[Estimate | None]:
    g, x, weight, wanted = step["grad_output"], step["input"], step["weight"], step["output_mask"]

    def of_input(g: Tensor, w: Tensor) -> Tensor:
        return step.call(grad_output=g, weight=w, output_mask=[True, False, False])[0]

    def of_weight(g: Tensor, x: Tensor) -> Tensor:
        return step.call(grad_output=g, input=x, output_mask=[False, True, False])[1]

    taps = _terms_of_a_convolution(step, weight.value, transposed=not step["transposed"])
    places = g.value.numel() // max(g.value.shape[1], 1)
    axes = [0, *range(2, g.value.ndim)]
    of_bias = replace(step, op=torch.ops.aten.sum.dim_IntList, arguments={"self": g, "dim": axes})
    return [
        _product(step, of_input, g, weight, taps) if wanted[0] else None,
        _product(step, of_weight, g, x, places) if wanted[1] else None,
        linear(of_bias) if wanted[2] else None,
    ]


@rule("prod cumprod")
def product(step: Step) -> Estimate:
    x, value = step["self"], step.call()
    size = x.real.abs()
    widest = step.call(self=size * (1 + MARGIN * unit(accumulator(step.dtype))) + x.reach)
    # In another order a partial product may underflow, before the large factors bring it back.
    lost = Dtype.of(accumulator(step.dtype)).smallest_subnormal * step.call(self=size.clamp(min=1))
    return step.rounded(value, ((widest - value.abs() + lost) / MARGIN).square())


@rule("logcumsumexp _logcumsumexp")
def log_of_sums(step: Step) -> Estimate:
    value, count = (
        step.call(),
        step["self"].value.shape[step["dim"]] if step["self"].value.ndim else 1,
    )
    own = count * of_rounding(1 + value.nan_to_num(0, 0, 0).square(), accumulator(step.dtype))
    inherited = moved(step, value, step.call, ["self"])
    return step.rounded(value, own if inherited is None else own + inherited)
