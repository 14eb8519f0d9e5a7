"""Many runs of a formula on one case, as data, and their comparison with a kernel's calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opcheck.conformance.bounds.chance.nudges import Misses, flat
from opcheck.conformance.bounds.chance.samples import Sample
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.randomness import FALSE_ALARM, Comparison, Finding, Repeats


def rows(calls: Sequence[Sequence[Array]]) -> list[Array]:
    """For each result, a row for each call."""
    return [np.stack(list(map(flat, one))) for one in zip(*calls, strict=True)]


@dataclass(frozen=True)
class FormulaRuns:
    samples: Mapping[str, Sample]
    """Of each output, or of each gradient."""
    is_gauged: bool
    """Whether the resolution is sought, which takes longer than the tests."""
    misses: Misses | None = None

    @property
    def arrays(self) -> list[Array]:
        return [x for one in self.samples.values() for x in (one.pilot, one.exact, one.allowed)]

    def compared(self, repeats: Repeats) -> Comparison:
        got = rows(repeats.gradients or repeats.outputs)
        chance = FALSE_ALARM / 2 / (len(got) + 1)
        findings, resolutions = list[Finding](), {}
        if self.misses and repeats.nudged:
            findings += self.misses.findings(repeats, chance)
        for (name, sample), own in zip(self.samples.items(), got, strict=True):
            if own.size and (fault := sample.fault(own, chance)):
                findings.append(Finding(fault[0], name, fault[1]))
            elif own.size and self.is_gauged:
                resolutions[name] = sample.resolution(own, chance)
        return Comparison(tuple(findings), resolutions)
