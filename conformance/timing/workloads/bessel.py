"""The Bessel functions on values spread evenly over ±30."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from opcheck.conformance.model import Case
from opcheck.conformance.timing.benchmark import (
    Benchmark,
    Contender,
    ErrorOf,
    Workload,
    jitted,
    judge_part,
)
from opcheck.conformance.timing.workloads._tensors import one_call, with_backward


def _workloads(dtype: str, size: int) -> Iterator[Workload]:
    def make(rng: np.random.Generator, count: int) -> Case:
        return Case((rng.uniform(-30, 30, count).astype(dtype),))

    yield Workload(f"{size:,} in ±30", size, make)


def _judge(op: str, case: Case) -> ErrorOf:
    part = np.s_[:2000]
    return judge_part(op, Case((case.arrays[0][part],)), part)


_FORWARD = tuple(
    Benchmark(
        op=op,
        dtypes=("float32", "float64", "bfloat16", "float16"),
        sizes=(500_000,),
        size_means="the number of values",
        item="value",
        workloads=_workloads,
        contenders=(
            Contender("native"),
            Contender("torch"),
            Contender("scipy"),
            Contender("jax", jitted),
            Contender("paddle"),
        ),
        judge=partial(_judge, op),
    )
    for op in ("i0", "i0e", "i1", "i1e")
)
BENCHMARKS = (
    *_FORWARD,
    *(with_backward(forward, forward.sizes) for forward in _FORWARD),
    *(one_call(forward, 64) for forward in _FORWARD),
)
