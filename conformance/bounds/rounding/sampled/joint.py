"""Judges the entries together. A fault that hides in each entry's allowance shows in their mean
square or in their bias, which are compared with those of the sampled runs."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from opcheck.conformance.model.arrays.entries import Array

_MOST_FROM_ONE = 4.0  # No entry counts for more, so that a few cannot fail the rest.
# Fitted to the sound kernels of the random formulas and of the mutation benchmark.
_SIZE, _SIZE_SCATTER = 1.25, 6.0
_LEAN, _BIAS_SCATTER = 0.5, 4.0
_OVER_PLAIN = 1.5


@dataclass(frozen=True, eq=False)
class Joint:
    """Its arrays are flat, and leave out no entry. One that is not judged has a weight of 0."""

    weights: Array
    """1 over each entry's standard deviation."""
    scores: Array
    """The exact entries, in standard deviations."""
    most_from_one: float
    lean: float
    """A share by which the contract lets all entries be too large or too small."""
    most_size: float = math.inf
    """For the root mean square of the errors, in standard deviations."""
    most_bias: float = math.inf
    """For the share by which all entries are too large or too small."""
    resolution: float = math.inf

    @classmethod
    def of(
        cls,
        exact: Array,
        variances: Array,
        runs: Array,
        unit: float,
        leeway: float,
        lean: float = 0.0,
    ) -> Self | None:
        """`runs` are the errors of the sampled runs, of which the first rounds as torch does.

        `unit` is one rounding of the result. The limits are `leeway` times the usual ones.
        """
        exact, runs = exact.ravel(), runs.reshape(len(runs), -1)
        is_judged = np.isfinite(exact + variances.ravel()) & (variances.ravel() > 0)
        if not (count := int(is_judged.sum())):
            return None
        weights = np.where(is_judged, variances.ravel(), np.inf) ** -0.5
        joint = cls(weights, np.where(is_judged, exact, 0) * weights, leeway * _MOST_FROM_ONE, lean)
        sizes, biases = np.abs([joint._statistics(run) for run in runs]).T
        size = _SIZE * max(sizes[1:].mean(), 1) + _SIZE_SCATTER * sizes[1:].std() + 3 / count**0.5
        # In 16 bits, errors that all lean one way reach about half of what a rounding is granted.
        typical = np.abs(joint.scores).sum() / max(joint.scores @ joint.scores, 1e-300)
        bias = max(_LEAN * typical, 1.1 * unit) + _BIAS_SCATTER * np.sqrt(np.mean(biases[1:] ** 2))
        joint = replace(
            joint,
            most_size=float(leeway * max(size, _OVER_PLAIN * sizes[0])),
            most_bias=max(float(leeway * bias + _OVER_PLAIN * biases[0]), lean),
        )
        shares = (joint.most_bias * 1.05 * 1.5**n for n in range(8))
        noticed = (s for s in shares if joint.excess(s * np.where(is_judged, exact, 0))[0] > 1)
        # Errors as large as the values have tails that a few runs do not show.
        return replace(joint, resolution=next(noticed, math.inf)) if joint.most_bias < 1 else None

    def _statistics(self, errors: Array) -> tuple[float, float]:
        scores = np.nan_to_num(errors.ravel() * self.weights).clip(
            -self.most_from_one, self.most_from_one
        )
        bias = float(scores @ self.scores / max(self.scores @ self.scores, 1e-300))
        if self.lean:
            scores -= np.clip(bias, -self.lean, self.lean) * self.scores
        return math.sqrt(scores @ scores / np.count_nonzero(self.weights)), bias

    def excess(self, errors: Array) -> tuple[float, str]:
        """How much of its limit the worse statistic uses, and a sentence on it."""
        size, bias = self._statistics(errors)
        if abs(bias) / self.most_bias >= size / self.most_size:
            lean = f"{100 * abs(bias):.2g}% too {'large' if bias > 0 else 'small'}"
            limit = f"rounding explains {100 * self.most_bias:.2g}%"
            return abs(bias) / self.most_bias, f"Taken together, the entries are {lean}; {limit}."
        share = size / self.most_size
        return share, f"Taken together, the errors are {share:.2g} times what rounding explains."
