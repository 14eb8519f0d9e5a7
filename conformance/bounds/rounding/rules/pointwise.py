"""Functions of each entry. A kink or a jump within an operand's reach allows both sides."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import algebra
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Step, operand, rule
from opcheck.conformance.bounds.rounding.variances import LIBRARY, MARGIN, accumulator, unit
from opcheck.conformance.model import FLOATS, Dtype

_EXACT = """abs neg relu maximum minimum fmax fmin clamp clamp_min clamp_max hardtanh floor ceil
    round trunc sign sgn copysign nan_to_num"""
_ARITHMETIC = "sqrt remainder fmod floor_divide"
_LIBRARY = """exp exp2 expm1 log log2 log10 log1p pow rsqrt sigmoid tanh sin cos tan asin acos
    atan atan2 sinh cosh asinh acosh atanh erf erfc erfinv hypot"""
JUMPING = """floor ceil round trunc sign sgn copysign remainder fmod floor_divide heaviside atan2
    threshold_backward"""
_BOUNDED = ("sin", "cos", "tanh", "sigmoid", "erf")
_BOUNDED_AT_THE_EDGE = ("sqrt", "pow", "asin", "acos", "acosh")
# Query, key, their product and the state are each rounded, or cut off, which costs twice as much.
_ROUNDINGS_IN_A_CHUNK = 4.0
_NUDGE = 1e-100  # In a backward pass, a kink at exactly 0 has two sides too.


def moved(
    step: Step, value: Tensor, at: Callable[..., Tensor], names: Iterable[str]
) -> Tensor | None:
    """The variance of a result, from moving each operand to the ends of its reach."""
    variance, value = None, value.double()
    for name in names:
        x = step[name]
        if x.variance is None:
            continue
        reach = x.reach + _NUDGE if step.backward else x.reach
        up, down = (at(**{name: end}) for end in (x.real + reach, x.real - reach))
        above, below = (up - value).abs_(), (down - value).abs_()
        gap = torch.maximum(above, below)
        if (
            gap.sum().isnan()
        ):  # An infinity stays where it is, and an end may lie outside the domain.
            farthest = torch.fmax if step.name in _BOUNDED_AT_THE_EDGE else torch.maximum
            gap = farthest(above.masked_fill(up == value, 0), below.masked_fill(down == value, 0))
        part = gap.mul_(1 / MARGIN).square_()
        variance = part if variance is None else variance + part
    return variance


@rule(f"{_EXACT} {_ARITHMETIC} {_LIBRARY}")
def function(step: Step) -> Estimate:
    call = partial(step.call, **{name: x.real for name, x in step.operands.items()})
    value = call()
    variance = moved(step, value, call, step.operands)
    if constants := step.rounded_constants:
        more = of_constants(value, call(**constants))
        variance = more if variance is None else variance + more
    is_swamped = step.name in _BOUNDED and variance is not None and _may_be_off_by_one(step["self"])
    if variance is not None and is_swamped and step.name in ("sin", "cos"):
        # A peak may lie between the ends.
        variance = variance + (step["self"].reach.square_().clamp_(max=4) / (2 * MARGIN)).square_()
    exponent = step.arguments.get("exponent")
    if variance is not None and isinstance(exponent, int | float) and exponent < 0:
        variance = variance.masked_fill(step["self"].value.abs() < step["self"].reach, math.inf)
    if variance is not None and step.name == "relu":
        variance = variance + (step["self"].value == 0).double() * _NUDGE**2
    result = Estimate(value, variance)
    if step.name not in _EXACT.split() or step.arguments.get("decimals"):
        is_arithmetic = step.name in (*_ARITHMETIC.split(), "div")
        result = step.rounded(value, variance, 1 if is_arithmetic else LIBRARY)
    if variance is not None and (jumps(step) or is_swamped):
        return replace(result, when_reused=3 * variance)  # In a sum, several may jump at once.
    return replace(result, is_exponential=True) if step.name in ("exp", "exp2") else result


def _may_be_off_by_one(x: Estimate) -> bool:
    return bool(x.value.numel() and x.variances.amax() > MARGIN**-2)


def of_constants(value: Tensor, with_rounded: Tensor) -> Tensor:
    """The variance that admits the result with the step's constants rounded, too."""
    return (with_rounded - value).nan_to_num_(0, 0, 0).square_().div_(MARGIN)


def jumps(step: Step) -> bool:
    return step.name in JUMPING.split() or bool(step.arguments.get("rounding_mode"))


@rule("threshold_backward")
def gate(step: Step) -> Estimate:
    """relu's backward pass sees only its result. A zero with no error lies well past the kink."""
    gradient, x, threshold = step["grad_output"], step["self"], step["threshold"]
    reach = x.reach + abs(step.near(threshold) - threshold)
    near = (x.variances > 0) & ((x.real - threshold).abs() <= reach)
    variance = torch.where(x.real <= threshold, 0, gradient.variances)
    either = gradient.real.square() + gradient.variances
    return Estimate(step.call(), torch.where(near, either, variance))


@rule("add sub rsub")
def add(step: Step) -> Estimate:
    a, b = operand(step["self"]), operand(step["other"])
    a, b = (b, a) if step.name == "rsub" else (a, b)
    alpha = step.arguments.get("alpha", 1) * (1 if step.name == "add" else -1)
    variance = a.variance
    if abs(alpha) != 1:
        b, alpha = _product(step, b, operand(alpha)), 1
    if b.variance is not None:
        variance = b.variance if variance is None else variance + b.variance
    is_forward = not step.backward and step.dtype in FLOATS
    if is_forward and (_is_mask_and_one(a, b) or _is_mask_and_one(b, a)):
        variance = None
    if is_forward and alpha == 1 and (more := algebra.of_lerp(step, a, b)) is not None:
        variance = more if variance is None else variance + more
    total = _rounded_unless_whole(step, torch.add(a.real, b.real, alpha=alpha), variance)
    if is_forward and alpha == 1:
        algebra.note_logistic(step, a, b, total)
    return algebra.in_any_order(step, a, b, total) if is_forward else total


def _is_mask_and_one(mask: Estimate, one: Estimate) -> bool:
    return bool(not one.value.ndim and not one.variances and one.value == 1) and _is_mask(mask)


def _is_mask(x: Estimate) -> bool:
    """`(1 − mask) * -1e9` relies on an exact 0, so such an input is not off by a rounding."""
    return x.is_given and bool(((x.value == 0) | (x.value == 1)).all())


def _rounded_unless_whole(step: Step, value: Tensor, variance: Tensor | None) -> Estimate:
    """Whole numbers that have no error, as those from `floor`, are added and multiplied exactly."""
    result = step.rounded(value, variance)
    if step.backward or result.variance is None or step.dtype not in FLOATS:
        return result
    if variance is None or (variance.numel() and not variance.amin() > 0):
        is_whole = (value == value.round()) & (value.abs() <= 2 ** Dtype.of(step.dtype).precision)
        result.variance.masked_fill_(
            is_whole if variance is None else is_whole & (variance == 0), 0
        )
    return result


@rule("mul")
def multiply(step: Step) -> Estimate:
    a, b = (algebra.as_recomputed(step, operand(step[name])) for name in ("self", "other"))
    return _product(step, a, b)


def _product(step: Step, a: Estimate, b: Estimate) -> Estimate:
    value, variance = a.real * b.real, None
    if b.variance is not None:
        variance = a.real.square() * b.variance
    if a.variance is not None:
        part = a.variance * torch.add(b.real.square(), b.variances, alpha=MARGIN**2)
        variance = part if variance is None else part.add_(variance)
    if step.factors:
        more = (value * (_ROUNDINGS_IN_A_CHUNK * unit(step.factors.dtype))).square_()
        variance = more if variance is None else more.add_(variance)
    result = _rounded_unless_whole(step, value, _finite_where_exact(value, variance))
    return result if step.backward else replace(result, factors=algebra.factors_of(a, b))


@rule("div reciprocal")
def divide(step: Step) -> Estimate:
    if step.arguments.get("rounding_mode"):
        return function(step)
    a, b = map(operand, (step["self"], step["other"]) if step.name == "div" else (1, step["self"]))
    value = a.real / b.real
    variance = (
        a.variances
        if b.variance is None
        else torch.addcmul(a.variances, value.square(), b.variance)
    )
    least = (b.real.abs() - b.reach).clamp_(min=0)  # A divisor that may be 0 leaves no bound.
    variance = variance / least.square_()
    if (overflows := b.real.abs() > Dtype.of(accumulator(step.dtype)).max).any():
        variance = variance + (value / 2).square() * overflows  # A kernel then gets 0.
    return step.rounded(value, _finite_where_exact(value, variance))


def _finite_where_exact(value: Tensor, variance: Tensor | None) -> Tensor | None:
    """An infinity, such as a mask's, stays one when it is scaled."""
    if variance is None or value.sum().isfinite():
        return variance
    return variance.masked_fill(value.isinf(), 0)


@rule("lt le gt ge eq ne")
def compare(step: Step) -> Estimate:
    a, b = operand(step["self"]), operand(step["other"])
    value = step.call(self=a.real, **({"other": b.real} if "other" in step.operands else {}))
    gap, reach = (a.real - b.real).abs(), a.reach + b.reach
    if not b.value.ndim:  # It is compared in the dtype of the other.
        reach = reach + 1.01 * abs(step.near(b.real.item()) - b.real).nan_to_num(0)
    floating = any(x.value.is_floating_point() for x in step.operands.values())
    near = gap <= reach if step.backward and floating else gap < reach
    if a.value.is_set_to(b.value):
        return Estimate(value)  # As in x == x, which finds the entries that are not NaN.
    if step.name in ("eq", "ne") and a.is_given and b.is_given and not step.backward:
        near &= gap > 0  # A label or a mask may come as floating numbers.
    few = min(a.value, b.value, key=Tensor.numel)
    if (
        step.backward
        and step.name == "eq"
        and len(step.operands) == 2
        and few.numel() < near.numel()
    ):
        # This is how autograd finds the entry that gave a maximum. One that is alone is certain.
        near = near & (near.sum_to_size(few.shape) > 1)
    return Estimate(value, near.double() if near.any() else None)


@rule("isnan isinf isposinf isneginf")
def classify(step: Step) -> Estimate:
    return Estimate(step.call())


@rule(
    """logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not
    bitwise_left_shift bitwise_right_shift __lshift__ __rshift__"""
)
def logic(step: Step) -> Estimate:
    value = step.call()
    doubts = (
        x.real.abs() < x.reach if x.value.is_floating_point() else x.variances > 0
        for x in step.operands.values()
    )
    doubt = sum(doubts, torch.zeros(value.shape, dtype=torch.float64)).clamp(max=1)
    return Estimate(
        value, doubt if step.dtype == "bool" else doubt.masked_fill(doubt > 0, math.inf)
    )


@rule("where")
def where(step: Step) -> Estimate:
    condition, a, b = step["condition"], operand(step["self"]), operand(step["other"])
    value = torch.where(condition.value, a.real, b.real)
    variance = torch.where(condition.value, a.variances, b.variances)
    if condition.variance is not None:
        either = (a.real - b.real).square() + a.variances + b.variances
        variance = torch.where(condition.variance > 0, either, variance)
    if not value.sum().isfinite():
        # A kernel may add a mask of -inf where the formula fills it in, and so let a NaN through.
        hidden = torch.where(condition.value, b.real, a.real)
        variance = variance.masked_fill((value == -math.inf) & ~(hidden < math.inf), math.inf)
    return Estimate(value, variance)


@rule("_to_copy")
def convert(step: Step) -> Estimate:
    x = step["self"]
    if step.dtype == "bool":
        return Estimate(x.value != 0, (x.real.abs() < x.reach).double())
    if step.dtype not in FLOATS:
        if x.is_given:
            return Estimate(step.call())
        if x.when_reused is not None and x.real.equal(x.real.trunc()):  # As after `round`.
            return Estimate(step.call(), x.variances.clone())
        return Estimate(
            step.call(), moved(step, x.real.trunc(), lambda self: self.trunc(), ["self"])
        )
    source = step.source
    if (
        source == step.dtype
        or source == "bool"
        or (source in FLOATS and step.dtype == accumulator(source))
        or step.dtype == "float64"
    ):
        return Estimate(
            x.real.clone(), None if x.variance is None else x.variance.clone(), x.relative
        )
    if not step.backward and _is_mask(x):
        return Estimate(x.real.clone())
    return step.rounded(x.real.clone(), x.variance)
