"""`--forbid fallback`: notices when torch, NumPy or SciPy does a kernel's arithmetic for it.

`operators` says which of torch's operators compute, and `origins` whose values a tensor holds.
`watch` puts the two together for one call, and `numpy_arrays` and `threads` follow the values to
where a dispatch mode alone would lose them. It is no sandbox: a kernel can switch all this off.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

from opcheck.conformance.model import Call, torch_names
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.fallback.patching import replaced

Function = Callable[..., Any]


def watched(function: Function, call: Call) -> Function:
    """The function of a call's arrays, which tells the observation of any fallback."""
    from opcheck.conformance.toolchains.fallback.watch import Watch

    observation.current().is_watched = True

    @wraps(function)
    def forward(*arrays: Any, **params: Any) -> Any:
        watch = Watch(call, arrays)
        with _uncompiled(), watch.running():
            result = function(*arrays, **params)
        watch.look_at(result)
        return result

    return forward


@contextmanager
def in_backward(call: Call, cotangents: Sequence[Any]) -> Iterator[None]:
    """Around the backward pass of a function that is watched."""
    if not observation.current().is_watched or call.cell.mode != "eager":
        yield
        return
    from opcheck.conformance.toolchains.fallback.watch import Watch

    with _uncompiled(), Watch(call, cotangents, is_backward=True).running():
        yield


@contextmanager
def following_threads() -> Iterator[None]:
    """Around a kernel's import, which may start the threads that will work for it."""
    torch_names.require(torch_names.FOR_FALLBACKS)
    from opcheck.conformance.toolchains.fallback import threads, watch

    with threads.within(watch.mode_on):
        yield


@contextmanager
def _uncompiled() -> Iterator[None]:
    """What Inductor makes of torch's operators would look like the kernel's own code."""
    torch = sys.modules["torch"]
    real = torch.compile
    with ExitStack() as stack:

        def compile_eagerly(*args: Any, **kwargs: Any) -> Any:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            return real(*args, **kwargs)

        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        else:  # A stance would import it, which takes seconds.
            stack.enter_context(replaced(torch, "compile", compile_eagerly))
        yield
