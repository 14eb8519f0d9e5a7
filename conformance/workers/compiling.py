"""Tells a worker's parent when a call is compiling, so that this time does not count against it.

A thread looks at the other threads' stacks. That needs no hook in any compiler, and also sees a
backward pass that torch compiles in a thread of its own.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOOKS = 0.05
# The starts of qualified names. A hang beneath one of them is found only at the longer limit.
_COMPILERS = (
    "importlib._bootstrap._find_and_load",
    "triton.compiler.compiler.compile",
    "triton.compiler.compiler.CompiledKernel._init_handles",
    "triton.runtime.build.",
    "triton.testing.do_bench",
    "torch._dynamo.convert_frame.",
    "torch.export._trace.",
    "torch._inductor.compile_fx.compile_fx",
    "torch._inductor.runtime.triton_heuristics.CachingAutotuner.autotune_to_one_config",
    "torch._inductor.runtime.triton_heuristics.CachingAutotuner.precompile",
    "torch.utils.cpp_extension.",
    "jax._src.compiler.",
    "jax._src.interpreters.mlir.",
    "jax._src.interpreters.partial_eval.trace_to_jaxpr",
    "cupy.cuda.compiler.",
    "numba.core.compiler.",
)


def is_compiling() -> bool:
    return any(
        f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}".startswith(_COMPILERS)
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
    )


class Watcher:
    def __init__(self, send: Callable[[bool], None]) -> None:
        self._send, self._lock = send, threading.Lock()
        self._told: bool | None = None
        """Whether the parent takes the call to be compiling. None between calls."""
        self._thread = threading.Thread(target=self._watch, daemon=True)

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._thread.ident is None:
            self._thread.start()
        self._told = False
        try:
            yield
        finally:
            with self._lock:
                self._told = None

    def _watch(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with self._lock:
                if self._told is not None and self._told != is_compiling():
                    self._told = not self._told
                    self._send(self._told)
