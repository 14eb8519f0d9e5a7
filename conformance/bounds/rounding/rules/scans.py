"""Running sums and products along the last axis that NumPy computes, as primitives with rules.

The catalogue judges torch's own scans against formulas that take these steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.rules import sums
from opcheck.conformance.bounds.rounding.rules.estimate import RULES, Rule

NAMESPACE = "opcheck_steps"
_LIBRARY = torch.library.Library(NAMESPACE, "DEF")


def _accumulated(operation: np.ufunc, x: Tensor, dim: int) -> Tensor:
    entries = (x.detach().double() if x.is_floating_point() else x).numpy()
    with np.errstate(all="ignore"):
        return torch.from_numpy(operation.accumulate(entries, dim)).to(x.dtype).contiguous()


def _scan(
    name: str, operation: np.ufunc, rule: Rule, pull_back: Callable[..., Tensor]
) -> Callable[[Tensor], Tensor]:
    """`pull_back` takes the cotangent, the operand and the result."""
    _LIBRARY.define(f"{name}(Tensor self, int dim) -> Tensor")
    _LIBRARY.impl(name, partial(_accumulated, operation), "CPU")
    RULES[name] = rule

    class Scan(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, x: Tensor) -> Tensor:
            y = getattr(getattr(torch.ops, NAMESPACE), name)(x, -1)
            context.save_for_backward(x, y)
            return y

        @staticmethod
        def backward(context: Any, g: Tensor) -> Tensor:
            return pull_back(g, *context.saved_tensors)

    scan: Callable[[Tensor], Tensor] = Scan.apply
    return scan


def _from_the_end(scan: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return scan(x.flip(-1)).flip(-1)


def _of_logarithms(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Σ g_j·exp(x_i − y_j) over j ≥ i. Each sign of g has a sum of its own, in logarithms."""
    logs = g.abs().log() - y
    above, below = (
        (x + _from_the_end(running_logsumexp, torch.where(side, logs, -np.inf))).exp()
        for side in (g > 0, g < 0)
    )
    return above - below


running_sum: Callable[[Tensor], Tensor] = _scan(
    "running_sum", np.add, sums.linear, lambda g, *_: _from_the_end(running_sum, g)
)
running_logsumexp: Callable[[Tensor], Tensor] = _scan(
    "running_logsumexp", np.logaddexp, sums.log_of_sums, _of_logarithms
)
_running_product = _scan(
    "running_product",
    np.multiply,
    sums.product,
    lambda g, x, y: _from_the_end(running_sum, g * y) / x,
)


def running_product(x: Tensor) -> Tensor:
    """The backward pass divides by the factors, so zeros are multiplied in apart from the rest."""
    zeros = x.detach().double().numpy() == 0
    if not x.is_floating_point() or not zeros.any():
        return _running_product(x)
    is_zero, count = torch.from_numpy(zeros), torch.from_numpy(zeros.cumsum(-1))
    own = torch.where(is_zero, x, 0)
    # Of one zero or two, the product in terms of sums. That of more has no derivatives that count.
    total, squares = running_sum(own), running_sum(own * own)
    of_zeros = (count == 0) + (count == 1) * total + (count == 2) * (total * total - squares) / 2
    return _running_product(torch.where(is_zero, 1, x)) * of_zeros
