"""Holds codes to the scale that the kernel gave, where rounding lets that be one of several.

The formula is run again, and told how to decide each step that its scales come from.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from opcheck.conformance.bounds.rounding.codes.scales import Choices, Reach, StoredScale
from opcheck.conformance.bounds.rounding.rules.estimate import Estimate
from opcheck.conformance.model import FLOATS, Dtype
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.tensors import dtype_name
from opcheck.conformance.specs.formula.runs import Runs

Rerun: TypeAlias = Callable[[Choices], Runs]
_NOTABLE = 2.0**-12  # A scale that is known better than this moves no code.


class Leaders:
    """The outputs of one run that are scales, and the steps that decide them."""

    def __init__(self, runs: Runs) -> None:
        scales, self._outputs = runs.shadow.scales, runs.outputs
        assert scales is not None
        marks, self._found = [scales.marks(y) for y in self._outputs], runs.forward()
        applied = {site for one in marks for site, reach in one.items() if reach == Reach.APPLIED}
        shown = [
            {site for site in applied if one.get(site) == Reach.SHOWN}
            if Reach.APPLIED not in one.values()
            else set()
            for one in marks
        ]
        self.jumping = [i for i, sites in enumerate(shown) if sites]
        self._sites = {site: scales.sites[site].size for site in sorted(set().union(*shown))}
        if not any(self._found[i].variances.any() for i in self.jumping):
            self.jumping, self._sites = [], {}
        most = max(
            (
                y.numel()
                for y in self._outputs
                if dtype_name(y) not in FLOATS and not y.is_complex()
            ),
            default=0,
        )
        self.stored = [
            i
            for i, (y, x) in enumerate(zip(self._outputs, self._found, strict=True))
            if dtype_name(y) in FLOATS and y.numel() < most and not shown[i]
            if bool((x.reach > _NOTABLE * x.value.abs()).logical_and(x.value != 0).any())
        ]

    @property
    def all(self) -> list[int]:
        return sorted([*self.jumping, *self.stored])

    @property
    def exact_choices(self) -> Choices:
        return Choices({site: torch.full((size,), -1) for site, size in self._sites.items()})

    def choices_for(self, values: Sequence[Array], rerun: Rerun) -> Choices | None:
        """Those under which the formula gives the kernel's scales. None if none were found."""
        given = [torch.from_numpy(x.astype(np.float64)).flatten() for x in values]
        stored = [
            _stored(self._found[i], given[i], dtype_name(self._outputs[i])) for i in self.stored
        ]
        choices = replace(self.exact_choices, stored=stored)
        if not self.jumping:
            return choices
        wanted = torch.cat([given[i] for i in self.jumping])

        def agreeing(tried: Choices) -> Tensor:
            found = rerun(tried).forward()
            value = torch.cat([found[i].real.flatten() for i in self.jumping])
            reach = torch.cat([found[i].reach.flatten() for i in self.jumping])
            return (
                ((value - wanted).abs() <= reach) | (value == wanted) | ~(value + wanted).isfinite()
            )

        for site in self._sites:
            scales = rerun(choices).shadow.scales
            differs = scales.sites[site].differs if scales else None
            for layer, may_move in enumerate(() if differs is None else differs):
                if (agrees := agreeing(choices)).all():
                    return choices
                choices = _mended(choices, site, layer, may_move, agrees, agreeing)
        return choices if agreeing(choices).all() else None


def _stored(x: Estimate, given: Tensor, dtype: str) -> StoredScale:
    limits = Dtype.of(dtype)
    # Half a step of its dtype; and what a kernel loses in float32 between two uses of one maximum.
    size = given.abs().clamp(min=limits.tiny)
    return StoredScale(x.value.flatten(), given, size * (limits.eps / 2 + 2.0**-19))


def _mended(
    choices: Choices,
    site: int,
    layer: int,
    may_move: Tensor,
    agrees: Tensor,
    agreeing: Callable[[Choices], Tensor],
) -> Choices:
    """With this layer of rivals for those entries of the site whose scale it puts right."""
    places = (may_move & (choices.layers[site] < 0)).nonzero()[:, 0]

    def taking(some: Tensor) -> Choices:
        return replace(
            choices,
            layers={**choices.layers, site: choices.layers[site].index_fill(0, some, layer)},
        )

    if not len(places):
        return choices
    if len(agrees) == len(may_move):  # The scales are likely to come in the site's own order.
        guess = taking(places[~agrees[places]])
        if agreeing(guess).all():
            return guess
    if not (is_mended := agreeing(taking(places)) & ~agrees).any():
        return choices
    # Each run moves the entries whose number has one bit set. So a scale spells out its entry's.
    numbers, behind = torch.arange(len(places)), torch.zeros(int(is_mended.sum()), dtype=torch.long)
    for bit in range((len(places) - 1).bit_length()):
        behind |= agreeing(taking(places[numbers >> bit & 1 == 1]))[is_mended].long() << bit
    return taking(places[behind.clamp(max=len(places) - 1)])
