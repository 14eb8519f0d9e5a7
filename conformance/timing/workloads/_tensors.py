"""The kinds of benchmark that run on torch's tensors, each made from an operator's forward one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import as_tuple
from opcheck.conformance.model import Case
from opcheck.conformance.timing.benchmark import Benchmark, Contender, Timed, Workload

# One call takes little longer than reading the clock.
_CALLS = 100


def _repeated(function: Callable[..., Any], *tensors: Any) -> Timed:
    def calls() -> Any:
        for _ in range(_CALLS):
            result = function(*tensors)
        return result

    return calls


def one_call(forward: Benchmark, size: int) -> Benchmark:
    """A call on one matrix with no batch axis, or on a short vector: mostly the cost of calling."""
    of_matrices = forward.item == "matrix"

    def make(whole: Workload, rng: np.random.Generator, _calls: int) -> Case:
        if of_matrices:
            return Case(tuple(batch[0] for batch in whole.make(rng, 1).arrays))
        return whole.make(rng, whole.items)

    def workloads(dtype: str, size: int) -> Iterator[Workload]:
        for whole in forward.workloads(dtype, size):
            yield Workload(f"{whole.label}, one call", _CALLS, partial(make, whole))

    def judge(case: Case) -> Callable[..., float]:
        error_of = forward.judge(Case(tuple(array[None] for array in case.arrays)))
        return lambda *outputs: error_of(*(output[None] for output in outputs))

    return replace(
        forward,
        kind="call",
        dtypes=("float32",),
        sizes=(size,),
        item="call",
        workloads=workloads,
        contenders=(Contender("native", _repeated, arrays="torch"), Contender("torch", _repeated)),
        judge=judge if of_matrices else forward.judge,
    )


def _torch_both_passes(function: Callable[..., Any], *tensors: Any) -> Timed:
    import torch

    leaves = [tensor.requires_grad_() for tensor in tensors]
    # As cotangents the outputs give a loss that does not depend on an eigenvector's phase.
    cotangents = [output.detach().contiguous() for output in as_tuple(function(*leaves))]

    def both_passes() -> Any:
        outputs = as_tuple(function(*leaves))
        torch.autograd.grad(outputs, leaves, cotangents)
        return outputs

    return both_passes


def _jax_both_passes(function: Callable[..., Any], *arrays: Any) -> Timed:
    import jax

    def both_passes(cotangents: Any, *arrays: Any) -> Any:
        outputs, pull_back = jax.vjp(function, *arrays)
        return outputs, pull_back(cotangents)

    compiled, cotangents = jax.jit(both_passes), function(*arrays)
    return lambda: jax.block_until_ready(compiled(cotangents, *arrays))[0]


def with_backward(forward: Benchmark, sizes: tuple[int, ...]) -> Benchmark:
    """The forward pass, and then the gradients of all inputs. The error is the forward pass's."""

    def workloads(dtype: str, size: int) -> Iterator[Workload]:
        for workload in forward.workloads(dtype, size):
            yield replace(workload, label=f"{workload.label}, with backward")

    return replace(
        forward,
        kind="backward",
        dtypes=("float32",),
        sizes=sizes,
        workloads=workloads,
        contenders=(
            Contender("native", _torch_both_passes, arrays="torch"),
            Contender("torch", _torch_both_passes),
            Contender("jax", _jax_both_passes),
        ),
    )
