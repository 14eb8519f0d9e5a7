"""Holds several kernels to one spec's values and gradients, in this process and with no workers."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opcheck.conformance.engine.references import References
from opcheck.conformance.engine.suite.cotangents import draw_cotangents
from opcheck.conformance.engine.suite.planned import PlannedCase
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.model import Case, Contract, Level, Spec, Undecided
from opcheck.conformance.model.arrays.tensors import to_array, to_tensor
from opcheck.conformance.specs.formula.formula import as_outputs


@dataclass(frozen=True, order=True)
class Worst:
    share: float = 0.0
    """Of the error that is allowed. Above 1 the kernel fails."""
    where: str = ""


def worst_errors(
    spec: Spec,
    kernels: Mapping[str, Any],
    dtype: str,
    *,
    seed: int = 0,
    level: Level = "quick",
    chosen: Callable[[PlannedCase], bool] = lambda _: True,
    allow: Collection[str] = (),
    seen: Callable[[PlannedCase, References], object] = lambda *_: None,
) -> dict[str, Worst]:
    """A kernel is called no more once it has failed. `seen` gets each case that was judged."""
    spec = spec.for_gradients(spec) if spec.for_gradients else spec
    worst = dict.fromkeys(kernels, Worst())
    for planned in filter(chosen, plan_cases(spec, [dtype], seed, level)):
        left = [name for name in kernels if worst[name].share <= 1]
        if not left or not planned.valid:
            continue
        case, seeds = replace(spec.filled(planned.case), contract=Contract.of(allow)), None
        if "grad" in planned.checks(spec):
            seeds = draw_cotangents(spec, planned, case.outputs or spec.outputs(case))
        references = References(spec, case, {"grad": seeds or ()})
        try:
            for check in ("forward", "grad")[: 1 + bool(seeds)]:
                references.of(check)
        except Undecided:
            continue
        seen(planned, references)
        for name in left:
            for check, values in _results(spec, kernels[name], case, seeds).items():
                shapes = [x.shape for x in values] if check == "forward" and case.outputs else []
                if shapes and shapes != [output.shape for output in case.outputs]:
                    worst[name] = Worst(math.inf, f"{planned.family}/{planned.index}: {shapes}")
                    break
                for m in references.measure(check, values) or ():
                    share = m.error and m.error / (m.bound.standard or 1e-300)
                    where = f"{planned.family}/{planned.index}, {m.what} at {m.index}"
                    where += f": got {m.got}, exact {m.exact}. {m.note}"
                    worst[name] = max(
                        worst[name], Worst(share if share == share else math.inf, where)
                    )
    return worst


def _results(spec: Spec, kernel: Any, case: Case, seeds: Sequence[Any] | None) -> dict[str, Any]:
    kernel = spec.adapter.adapt(kernel) if spec.adapter else kernel
    args = [None if x is None else to_tensor(x) for x in case.arrays]
    pairs = zip(args, spec.roles, strict=True)
    leaves = [
        x.requires_grad_() for x, role in pairs if seeds and x is not None and role.has_gradient
    ]
    try:
        found = {"forward": as_outputs(kernel(*args, **case.params))}
        written = [x for x, role in zip(args, spec.roles, strict=True) if role.written]
        found["forward"] = [y for y in found["forward"] if y is not None] + written
        if seeds:
            used = [i for i, seed in enumerate(seeds) if seed is not None]
            ys, weights = [found["forward"][i] for i in used], [to_tensor(seeds[i]) for i in used]
            found["grad"] = torch.autograd.grad(ys, leaves, weights, materialize_grads=True)
    except Exception:
        if case.may_raise or not all(x is None or x.numel() for x in args):
            return {}
        raise
    return {check: [to_array(x) for x in tensors] for check, tensors in found.items()}
