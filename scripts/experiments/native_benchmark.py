"""The tables of docs/performance.md: each instruction set, the fastest peer, and a plain copy.

Usage: native_benchmark.py OP... [--kind K] [--dtype D] [--size N] [--peer NAME] [--seconds S]

The inputs and the peers' calls are those of `opcheck bench`. Here all calls take turns in one
process on one core, and the least processor time counts, so a busy machine disturbs it less.
"""

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from opcheck.conformance.workers import pinning

pinning.pin(pinning.usable_cores()[-1:])  # Before any library sizes its thread pool.

import numpy as np  # noqa: E402

from opcheck.conformance import backends  # noqa: E402
from opcheck.conformance.model import Case, summarize  # noqa: E402
from opcheck.conformance.model.arrays.sparse import Sparse  # noqa: E402
from opcheck.conformance.timing.benchmark import Contender  # noqa: E402
from opcheck.conformance.timing.runner import find_benchmarks  # noqa: E402
from opcheck.kernels_native import _native, set_num_threads  # noqa: E402

Call = Callable[[], Any]
CALLS_PER_TURN = 3
_settings = contextlib.ExitStack()


def prepared(op: str, contender: Contender, case: Case) -> Call:
    sparse = isinstance(case.arrays[0], Sparse)
    backend = backends.load(contender.backend, sparse=sparse)
    own = "scipy" if contender.backend == "native" else contender.backend
    holder = backends.load(contender.arrays or own, sparse=sparse)
    _settings.enter_context(holder.settings())
    arrays = [holder.to_framework(x, "contiguous", "cpu") for x in case.arrays]
    function = backend.function(op) if op in backend.operators else None
    return contender.prepare(function, *arrays, **case.params)


def plain_copy(case: Case) -> Call:
    arrays = case.arrays
    if isinstance(arrays[0], Sparse):
        arrays = tuple(x for x in vars(arrays[0]).values() if isinstance(x, np.ndarray))
    pairs = [(np.empty_like(x), x) for x in arrays]
    return lambda: [np.copyto(*pair) for pair in pairs]


def on_isa(isa: str, call: Call) -> Any:
    _native.select_isa(isa)
    return call()


def least_times(calls: dict[str, Call], seconds: float) -> dict[str, float]:
    least = dict.fromkeys(calls, math.inf)
    end = time.process_time() + seconds
    while True:
        for name, call in calls.items():
            for _ in range(CALLS_PER_TURN):
                start = time.process_time()
                call()
                least[name] = min(least[name], time.process_time() - start)
        if time.process_time() > end:
            return least


def row(op: str, contenders: list[Contender], case: Case, seconds: float) -> str:
    native, *others = contenders
    isas = _native.supported_isas()[:0:-1] or ["baseline"]
    call = prepared(op, native, case)
    ours = {isa: partial(on_isa, isa, call) for isa in isas} | {"copy": plain_copy(case)}
    peers = {}
    for peer in others:
        try:
            call = prepared(op, peer, case)
            call()
            peers[peer.name] = call
        except (RuntimeError, TypeError) as error:  # It lacks this dtype or format.
            print(f"Without {peer.name}: {summarize(error)}", file=sys.stderr)
    # A peer that is far behind would only take the time of the others.
    trial = least_times(peers, 0)
    peers = {name: peers[name] for name in peers if trial[name] < 2 * min(trial.values())}

    least = least_times(ours | peers, seconds)
    cells = [f"{name} {1e3 * least[name]:.3f}" for name in ours]
    if peers:
        fastest = min(peers, key=least.__getitem__)
        ratios = " ".join(f"{least[fastest] / least[isa]:.2f}×" for isa in isas)
        cells += [f"{fastest} {1e3 * least[fastest]:.3f}", ratios]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times are milliseconds for a whole workload.")
    parser.add_argument("ops", nargs="+")
    parser.add_argument("--kind", action="append", choices=["forward", "backward", "call"])
    parser.add_argument("--dtype", action="append")
    parser.add_argument("--size", action="append", type=int)
    parser.add_argument("--peer", action="append", choices=backends.BACKENDS)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row")
    options = parser.parse_args()
    set_num_threads(1)
    for benchmark in find_benchmarks(options.ops, options.kind or ["forward"]):
        wanted = ["native", *(options.peer or backends.BACKENDS)]
        # Those with a limit on their items are too slow to be the fastest.
        contenders = [c for c in benchmark.contenders if c.backend in wanted and not c.most_items]
        for dtype in options.dtype or benchmark.dtypes:
            for size in options.size or benchmark.sizes:
                for workload in benchmark.workloads(dtype, size):
                    case = workload.make(np.random.default_rng(0), workload.items)
                    cells = row(benchmark.op, contenders, case, options.seconds)
                    print(benchmark.op, dtype, workload.label, "|", cells, flush=True)


if __name__ == "__main__":
    main()
