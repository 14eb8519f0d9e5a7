from dataclasses import replace

import numpy as np
import pytest

from opcheck.conformance.bounds.compare import measure
from opcheck.conformance.engine.suite.cotangents import draw_cotangents
from opcheck.conformance.engine.suite.suite import plan_cases
from opcheck.conformance.model import Contract

torch = pytest.importorskip("torch")


def _shares(spec, kernels, dtype, *, seed=0, level="quick", chosen=lambda _: True, allow=()):
    from opcheck.conformance.model.arrays.tensors import to_array, to_tensor
    from opcheck.conformance.specs.formula.formula import as_outputs

    worst = dict.fromkeys(kernels, 0.0)
    for planned in filter(chosen, plan_cases(spec, [dtype], seed, level)):
        left = [name for name in kernels if worst[name] <= 1]
        if not left or not planned.valid:
            continue
        case = replace(spec.filled(planned.case), contract=Contract.of(allow))
        references, weights = [spec.reference(case)], ()
        if "grad" in planned.checks(spec):
            weights = draw_cotangents(spec, planned, case.outputs or spec.outputs(case))
            references.append(spec.gradient.reference(case, weights))
        for name in left:
            kernel = spec.adapter.adapt(kernels[name]) if spec.adapter else kernels[name]
            args = [None if x is None else to_tensor(x) for x in case.arrays]
            leaves = [
                x.requires_grad_()
                for x, role in zip(args, spec.roles, strict=True)
                if weights and x is not None and x.is_floating_point()
                if role.differentiable is not False
            ]
            try:
                results = [as_outputs(kernel(*args, **case.params))]
                if weights:
                    used = [i for i, weight in enumerate(weights) if weight is not None]
                    ys, seeds = [results[0][i] for i in used], [to_tensor(weights[i]) for i in used]
                    results.append(torch.autograd.grad(ys, leaves, seeds, materialize_grads=True))
            except Exception:
                if case.may_raise or not all(x is None or x.numel() for x in args):
                    continue
                raise
            for reference, tensors in zip(references, results, strict=True):
                with np.errstate(all="ignore"):
                    for m in measure(reference, [to_array(x) for x in tensors]):
                        share = m.error and m.error / (m.bound.standard or 1e-300)
                        worst[name] = max(worst[name], share if share == share else np.inf)
    return worst


@pytest.fixture
def shares():
    """How much of its bound each kernel uses, with no workers, and each reference computed once."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield _shares
    torch.set_num_threads(threads)
