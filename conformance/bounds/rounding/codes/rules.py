"""The rules for a formula that quantises. They list the candidates for as long as they can."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import pointwise, rivals
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Rule, Step, operand, rule
from opcheck.conformance.bounds.rounding.variances import accumulator
from opcheck.conformance.model import FLOATS, Dtype

RULES: dict[str, Rule] = {}
ROUNDING = ("floor", "ceil", "round", "trunc")
_ADDING = ("add", "sub", "rsub")
_OFTEN_EXACT = frozenset(
    """_to_copy clone where clamp clamp_min clamp_max maximum minimum abs neg mul div exp2 pow
    ldexp copysign floor ceil round trunc sign""".split()  # noqa: SIM905
) | set(_ADDING)


def _whole(step: Step, x: Estimate, value: Tensor, low: Tensor, high: Tensor) -> Estimate:
    """Any whole number from `low` to `high`."""
    is_free = x.variances.isinf() | ~((high - low).isfinite() | (high == low))
    is_free |= value == math.inf  # An infinity has no exponent. The logarithm of 0 is clamped.
    is_fixed = is_free | (high == low)
    others, spans = rivals.between(value, *(torch.where(is_fixed, value, y) for y in (low, high)))
    if step.dtype in FLOATS:
        return replace(rivals.among(value, others, is_free, spans), lost_at=x.lost_at)
    kind = getattr(torch, step.dtype)
    # C leaves open what NaN and an infinity become. Other numbers wrap, as they do in torch.
    return rivals.among(value.long().to(kind), others.long(), is_free | ~value.isfinite(), spans)


def _ends(step: Step, x: Estimate) -> tuple[Tensor, Tensor]:
    low, high = rivals.ends(x)
    if share := step.contract.approximate * (x.rivals is None and x.variance is not None):
        return low - share * low.abs(), high + share * high.abs()
    return low, high


@rule("floor ceil round trunc sign", RULES)
def rounded(step: Step) -> Estimate:
    x = step["self"]
    if step.dtype not in FLOATS or step.arguments.get("decimals") or x.variance is None:
        return pointwise.function(step)
    return _whole(step, x, step.call(), *(step.call(self=end) for end in _ends(step, x)))


@rule("_to_copy", RULES)
def converted(step: Step) -> Estimate:
    x = step["self"]
    if step.dtype in (*FLOATS, "bool") or not x.value.is_floating_point():
        return pointwise.convert(step)
    ends = (x.real, x.real) if x.is_given else _ends(step, x)
    return _whole(step, x, x.real.trunc(), *(end.trunc() for end in ends))


@rule("bucketize searchsorted", RULES)
def bucket(step: Step) -> Estimate:
    name = "boundaries" if step.name == "bucketize" else "sorted_sequence"
    x, edges = operand(step["self"]), step[name]
    more = edges.reach.max() if edges.value.numel() else 0.0
    low, high = rivals.ends(x)

    def at(entries: Tensor) -> Tensor:
        entries = entries.contiguous() if "self" in step.operands else entries.item()
        return step.call(self=entries, **{name: edges.real.contiguous()}).double()

    return _whole(step, x, at(x.real), at(low - more), at(high + more))


@rule("signbit", RULES)
def sign_bit(step: Step) -> Estimate:
    x = step["self"]
    return Estimate(step.call(), (x.real.abs() <= x.reach).double())


@rule("div reciprocal", RULES)
def quotient(step: Step) -> Estimate:
    """A block of zeros has the codes of zeros. A scale that has no reciprocal gives any codes."""
    result = pointwise.divide(step)
    if step.arguments.get("rounding_mode") or step.dtype not in FLOATS:
        return result
    a, b = map(operand, (step["self"], step["other"]) if step.name == "div" else (1, step["self"]))
    most = Dtype.of(accumulator(step.dtype)).max
    overflows = (result.value.abs() > most) & a.real.isfinite() | (b.real.abs() < 1 / most)
    overflows |= b.real.isinf()
    is_zero = (a.real == 0) & (a.variances == 0) & ~overflows & (b.real == b.real)
    variance = result.variances.masked_fill(overflows, math.inf).masked_fill_(is_zero, 0)
    return replace(result, variance=variance)


@rule("add sub", RULES)
def total(step: Step) -> Estimate:
    """Code that rounds by adding a large constant goes on to read the bits of the sum."""
    result, a, b = pointwise.add(step), operand(step["self"]), operand(step["other"])
    is_constant = not b.value.ndim and b.variance is None and step.arguments.get("alpha", 1) == 1
    return replace(result, unrounded=a.variances) if is_constant else result


def of_exact_step(step: Step) -> Estimate | None:
    """A step on numbers that are certain or listed, if the dtype holds all that it can give."""
    if step.name not in _OFTEN_EXACT or step.backward or step.arguments.get("rounding_mode"):
        return None
    if step.name in ("div", "pow") and not _is_by_powers_of_two(step):
        return None
    floats = [x for x in step.estimates if x.value.is_floating_point()]
    given = [x for x in floats if not rivals.is_listed(x)]
    # Such as a zero point, which comes as a float.
    if given and not (step.name in _ADDING and all(map(_is_whole_input, given))):
        return None
    if step.dtype not in FLOATS and step.name != "_to_copy":
        return None
    certain = step.mapped(lambda x: Estimate(x.value) if any(x is y for y in given) else x)
    if (found := rivals.of_each_entry(certain)) is None:
        return None
    kind = getattr(torch, step.dtype)
    if step.dtype not in FLOATS:
        is_whole = all(x.value.isfinite().all() for x in floats)
        return found if is_whole and step.dtype != "bool" else None
    stacks = [found.value] if found.rivals is None else [found.value, found.rivals]
    return found if all(x.to(kind).to(x.dtype).equal(x) for x in stacks) else None


def _is_by_powers_of_two(step: Step) -> bool:
    """Any other divisor has no exact reciprocal, and any other base no exact logarithm."""
    x = operand(step["other" if step.name == "div" else "self"])
    return rivals.is_listed(x) and bool((x.real.abs().frexp().mantissa == 0.5).all())


def _is_whole_input(x: Estimate) -> bool:
    return x.is_given and x.value.equal(x.value.round())
