"""Many runs of a formula on one case, as data, and their comparison with a kernel's calls."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcheck.conformance.bounds.chance import tails
from opcheck.conformance.bounds.chance.samples import Sample
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.randomness import FALSE_ALARM, Comparison, Finding, Repeats

_OTHER_DRAW = (
    "under one seed, they miss the change in the outputs between two inputs by {:.3g}, and the"
    " formula's by at most {:.3g}. The backward pass uses another draw, or other mathematics"
)


def flat(x: Array) -> Array:
    """Real numbers, with the parts of a complex one side by side."""
    wide = np.asarray(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    return wide.ravel().view(np.float64)


def rows(calls: Sequence[Sequence[Array]]) -> list[Array]:
    """For each result, a row for each call."""
    return [np.stack(list(map(flat, one))) for one in zip(*calls, strict=True)]


def weighed(results: Sequence[Array], weights: Sequence[Array | None], power: int = 1) -> Any:
    """For each row, the sum of all their entries times their weights."""
    pairs = zip(results, weights, strict=True)
    return sum(x**power @ w**power for x, w in pairs if w is not None)


@dataclass(frozen=True)
class Nudge:
    """Under one seed, the gradients predict the difference between the outputs on two inputs."""

    steps: Sequence[Array]
    """From the one input to the other, for each gradient."""
    cotangents: Sequence[Array | None]
    misses: Array
    """By how much the formula's do not, since the step is not small; with the most that rounding adds."""

    def findings(
        self, repeats: Repeats, gradients: list[Array], chance: float
    ) -> Iterator[Finding]:
        up, down = (
            weighed(rows([pair[side] for pair in repeats.nudged]), self.cotangents)
            for side in (0, 1)
        )
        predicted = weighed([x[::2][: len(up)] for x in gradients], self.steps)
        misses = np.nan_to_num(np.abs(up - down - predicted), nan=math.inf)
        if tails.of_larger(misses, self.misses) < math.log(chance):
            message = _OTHER_DRAW.format(np.median(misses), np.median(self.misses))
            yield Finding("other-draw", "gradients", message)


@dataclass(frozen=True)
class FormulaRuns:
    samples: Mapping[str, Sample]
    """Of each output, or of each gradient."""
    is_gauged: bool
    """Whether the resolution is sought, which takes longer than the tests."""
    nudge: Nudge | None = None

    @property
    def arrays(self) -> list[Array]:
        return [x for one in self.samples.values() for x in (one.pilot, one.exact, one.allowed)]

    def compared(self, repeats: Repeats) -> Comparison:
        got = rows(repeats.gradients or repeats.outputs)
        chance = FALSE_ALARM / 2 / (len(got) + 1)
        findings, resolutions = list[Finding](), {}
        if self.nudge and repeats.nudged:
            findings += self.nudge.findings(repeats, got, chance)
        for (name, sample), own in zip(self.samples.items(), got, strict=True):
            if own.size and (fault := sample.fault(own, chance)):
                findings.append(Finding(fault[0], name, fault[1]))
            elif own.size and self.is_gauged:
                resolutions[name] = sample.resolution(own, chance)
        return Comparison(tuple(findings), resolutions)
