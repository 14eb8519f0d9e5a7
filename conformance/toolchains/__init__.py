"""What kernels need that are written in Triton or Pallas, or registered with torch.library."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from opcheck.conformance.model import Call, Loadable, Outcome, torch_names
from opcheck.conformance.toolchains import jax_functions, observation, registered, tracing, triton
from opcheck.conformance.toolchains.import_hook import after_import
from opcheck.conformance.toolchains.triton import kernels


@cache
def prepare_import() -> None:
    """Before a user's file is run, in any process. It changes only what would be an error."""
    after_import("triton", triton.allow_import)


@cache
def prepare_kernels() -> None:
    """Before a user's kernel is imported, in the process that will call it."""
    prepare_import()
    after_import("triton", triton.switch_on)
    after_import("jax.experimental.pallas", jax_functions.interpret_pallas)


def load_kernel(impl: Loadable) -> Any:
    prepare_kernels()
    if getattr(impl, "launches_triton", False):
        kernels.note(impl)
    return impl.load()


def observed(call: Call, execute: Callable[[Call], Outcome]) -> Outcome:
    """The outcome of a call, with what its toolchain saw during it."""
    if call.impl is None:
        with tracing.during(call):
            return execute(call)
    with (
        tracing.during(call),
        observation.observing(call) as seen,
        registered.checking(seen),
        jax_functions.mode(seen),
    ):
        outcome = execute(call)
    return jax_functions.revised(call, triton.revised(seen, seen.added_to(outcome)))


def may_assert(call: Call, error: BaseException) -> bool:
    """A Triton launcher says so which inputs it takes. A formula's case knows if it may."""
    return isinstance(error, AssertionError) and not call.case.outputs and kernels.are_defined()


def is_of_tracing(error: BaseException) -> bool:
    """Whether torch.compile raised it, in place of whatever the function would have."""
    return type(error).__module__.startswith("torch._dynamo")


def never_compiling() -> AbstractContextManager[Any]:
    stance: AbstractContextManager[Any] = sys.modules["torch"].compiler.set_stance("force_eager")
    return stance


def script_lines(call: Call) -> list[str]:
    """What a reproduction must do before it imports the kernel."""
    lines = triton.script_lines(call)
    if lines or triton.is_interpreting() or jax_functions.is_interpreting(call):
        lines += [f"from {__name__} import prepare_kernels", "prepare_kernels()  # As in a run."]
    return lines + ['jax.config.update("jax_enable_x64", False)'] * jax_functions.is_32_bit(call)


@contextmanager
def always_compiling() -> Iterator[None]:
    """After eight shapes torch.compile would give up, and we would judge the eager function."""
    with ExitStack() as stack:
        if dynamo := sys.modules.get("torch._dynamo"):
            torch_names.require(torch_names.FOR_STATIC_MODE)
            limits = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), 10**6)
            stack.enter_context(dynamo.config.patch(limits))
            # For a line in its log it flushes the processor's caches: a third of a graph's time.
            if timing := getattr(dynamo.guards, "profile_guard_manager", None):
                stack.callback(setattr, dynamo.guards, "profile_guard_manager", timing)
                dynamo.guards.profile_guard_manager = lambda *_: 0.0
        yield
