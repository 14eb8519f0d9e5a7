"""Measures the error of each step by running it several times with disturbed roundings.

Propagated variances take every error as independent, so they grow without limit where real errors
cancel. The runs show that cancellation, and their spread caps the variance. The first run rounds
as torch does, which shows the errors that lean one way, as when a small term is lost each time.
"""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import order, pointwise, rivals
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate, Rule, Step, as_list
from opcheck.conformance.bounds.rounding.sampled.noise import RUNS, Noise
from opcheck.conformance.bounds.rounding.variances import MARGIN, unit
from opcheck.conformance.model import FLOATS

_LOST = 0.25  # An error of this share of a tensor's size, four times over, admits zeros.


def runs_of(x: Estimate) -> Tensor:
    return x.value.expand(RUNS + 1, *x.value.shape) if x.runs is None else x.runs


def deviations(x: Estimate) -> Tensor:
    """Of each run from the exact value."""
    gaps = runs_of(x) - x.value
    if not gaps.sum().isfinite():
        gaps = gaps.masked_fill(runs_of(x) == x.value, 0).nan_to_num(math.inf, math.inf, math.inf)
    return gaps


def pooled(x: Estimate) -> tuple[Tensor, Tensor, Tensor]:
    """Three estimates of each entry's variance: from itself, from its row, and from the row's
    relative error. Eight runs are too few for one entry alone."""
    own = deviations(x).square_().sum(0).div_(RUNS)
    long = [axis for axis, n in enumerate(own.shape[: own.ndim - x.is_complex]) if n > 1]
    axes = [*long[-1:], *[-1] * x.is_complex]
    if not axes:
        return own, own, own
    row = own.nan_to_num(0, 0).mean(axes, keepdim=True)
    square = x.value.square().nan_to_num_(0, 0)
    return own, row, square.mul_((row / square.mean(axes, keepdim=True)).nan_to_num_(0, 0))


def range_of_variance(x: Estimate) -> tuple[Tensor, Tensor]:
    """What the runs show, and a variance that is most unlikely to be below the true one."""
    own, row, relative = pooled(x)
    return own, own * 4 + row + relative


class Sampler:
    def __init__(self, least: float) -> None:
        """The runs hold no entry closer than `least` times its size, if a rule allows that."""
        self.noise, self.least = Noise(0), least

    def disturbed(self, x: Estimate, dtype: Any) -> Estimate:
        return replace(x, runs=self.rounded(x, runs_of(x), x.variances, dtype))

    def rounded(self, x: Estimate, runs: Tensor, variance: Tensor, dtype: Any) -> Tensor:
        dtype, size = dtype.to_real(), variance.sqrt().nan_to_num_(0, 0)
        noisy = torch.addcmul(runs[1:], self.noise.of_rounding(x.value, dtype), size)
        return torch.cat([runs[:1].to(dtype).double(), noisy])

    def ruled(
        self, step: Step, rule: Rule, estimates: Sequence[Estimate | None], dtypes: Sequence[Any]
    ) -> list[Estimate | None]:
        """The estimates that a rule gave, with their runs."""
        if all(x is None or x.variance is None for x in (*step.estimates, *estimates)):
            return list(estimates)
        stacks = {id(x): x.runs for x in step.estimates if x.runs is not None}
        if step.name in order.RANKING or pointwise.jumps(step):
            stacks |= self._moved(step)
        found = self._results(step, stacks, estimates)
        owns: list[Any] = [None] * len(estimates)
        if step.dtype in FLOATS and step.name not in order.RANKING:
            exact = step.mapped(lambda x: Estimate(x.value, factors=x.factors, terms=x.terms))
            owns = as_list(rule(exact))
        return [
            x if x is None or runs is None else self._with_runs(step, x, runs, own, dtype)
            for x, runs, own, dtype in zip(estimates, found, owns, dtypes, strict=True)
        ]

    def _results(
        self, step: Step, stacks: dict[int, Tensor], estimates: Sequence[Estimate | None]
    ) -> list[Tensor | None]:
        if not stacks:
            return [None if x is None else runs_of(x) for x in estimates]
        found = rivals.stacked_call(step, RUNS + 1, stacks)
        # JAX rounds a constant to the dtype first, which moves every entry alike.
        constants = step.rounded_constants if step.name in ("mul", "div") else {}
        if constants and found[0] is not None and all(constants.values()):
            found[0][0] = step.call(self=runs_of(step["self"])[0].double(), **constants)
        return found

    def _with_runs(
        self, step: Step, x: Estimate, runs: Tensor, own: Estimate | None, dtype: Any
    ) -> Estimate:
        if step.is_pointwise and all(operand.is_given for operand in step.estimates):
            runs = runs.where(x.variances != 0, x.value.to(runs.dtype))  # As for a mask of floats.
        if not dtype.is_floating_point:
            runs = (runs.round() if runs.is_floating_point() else runs).to(dtype)
            return self._with_every_doubt(step, replace(x, value=x.value.to(dtype), runs=runs))
        x = replace(x, value=x.real, runs=runs.double().expand(RUNS + 1, *x.value.shape))
        if x.rivals is not None or (x.variance is None and own is not None):
            runs = runs_of(x).where(x.variances != 0, x.value)  # It is exact, but for its jumps.
            return self.traced(step, replace(x, runs=runs))
        if own is None or own.variance is None or x.variance is None or not own.variance.any():
            return self.traced(step, self._with_farthest_rival(step, x))
        variance = own.variance if own.when_reused is None else own.variance + own.when_reused
        if step.backward and step.name in ("add", "sub") and len(step.operands) == 2:
            variance = variance + _of_recomputing(step)
        x = replace(x, runs=self.rounded(x, runs_of(x), variance, dtype))
        shown, most = range_of_variance(x)
        most.add_(own.variance).addcmul_(x.value, x.value, value=(self.least / MARGIN) ** 2)
        return self.traced(step, replace(x, variance=x.variances.fmin(most).fmax(shown)))

    def _moved(self, step: Step) -> dict[int, Tensor]:
        """Operands that make the runs take both sides of a jump, or break ties in every way."""
        x = step["self"]
        if not isinstance(x, Estimate):
            return {}
        if step.name in order.RANKING:
            if x.value.is_floating_point() or step.arguments.get("stable"):
                return {}
            jitter = self.noise.both_ways(x.value.shape).clamp_(-3, 3) / 8
            return {id(x): runs_of(x).double() + torch.cat([jitter[:1] * 0, jitter])}
        x = step["other"] if step.name == "copysign" else x
        if not isinstance(x, Estimate) or x.variance is None or not x.value.is_floating_point():
            return {}
        up, down = self.noise.two_runs(x.value)
        runs, reach = runs_of(x), x.reach
        moved = torch.where(up, x.value + reach, torch.where(down, x.value - reach, runs[1:]))
        return {id(x): torch.cat([runs[:1], moved])}

    def _with_every_doubt(self, step: Step, x: Estimate) -> Estimate:
        """A kernel may take a rival that few runs would. So where none did, two are made to."""
        is_decided_here = step.name in order.RANKING or any(
            operand.value.is_floating_point() for operand in step.estimates
        )
        if not is_decided_here or not rivals.is_doubtful(x):
            return x
        # Autograd divides by the count of entries equal to a maximum.
        may_move = x.value == (step.name == "ne") if step.name in ("eq", "ne") else True
        causes = (y.value for y in step.estimates if y.value.shape == x.value.shape)
        cause = next(causes, self.noise.independent(x.value.shape)[0])
        return self.with_rivals_taken(x, cause, may_move)

    def with_rivals_taken(self, x: Estimate, cause: Tensor, may_move: Any = True) -> Estimate:
        """Entries that have the same `cause` take theirs in the same runs."""
        runs, others = runs_of(x), rivals.rivals_of(x)[0]
        is_missed = (runs == x.value).all(0) & may_move
        first, second = (mask & is_missed for mask in self.noise.two_runs(cause))
        moved = torch.where(first, others[0], torch.where(second, others[:2][-1], runs[1:]))
        return replace(x, runs=torch.cat([runs[:1], moved]))

    def _with_farthest_rival(self, step: Step, x: Estimate) -> Estimate:
        """Among many rivals the runs may miss the one that reads a very different entry.

        A step that reads all the entries is left alone: its order may be undone later.
        """
        has_doubt = any(map(rivals.is_doubtful, step.estimates))
        if (
            not has_doubt
            or x.when_reused is None
            or x.value.numel() >= step.estimates[0].value.numel()
        ):
            return x
        jump, runs = x.when_reused.sqrt(), runs_of(x)
        is_missed = deviations(x).abs_().amax(0) < jump / 2
        up, down = (mask & is_missed for mask in self.noise.two_runs(x.value))
        moved = runs[1:] + torch.where(up, jump, torch.where(down, -jump, 0))
        return replace(x, runs=torch.cat([runs[:1], moved]))

    def traced(self, step: Step, x: Estimate) -> Estimate:
        """Notes the step at which the error comes to be as large as the values."""
        runs, size = runs_of(x)[1:3], x.value.nan_to_num(0, 0, 0).square().sum()
        if (runs - x.value).nan_to_num_(0).square_().sum() / 2 <= _LOST**2 * size:
            return x
        before = (operand.lost_at for operand in step.estimates if operand.lost_at)
        return replace(x, lost_at=next(before, "") or _described(step))


def _of_recomputing(step: Step) -> Tensor:
    """A backward pass may compute two terms that cancel in different ways, each with a rounding."""
    a, b = step.operands.values()
    cancelled = (a.real * b.real).mul_(2 if step.name == "sub" else -2).clamp_(min=0)
    return torch.fmin(a.variances + b.variances, cancelled * unit(step.narrowest) ** 2)


def _described(step: Step) -> str:
    if step.backward:
        return f"{step.name} in the backward pass"
    frame: Any = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(("torch", "opcheck.")):
        frame = frame.f_back
    where = frame and f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return f"{step.name}{where or ''}"
