"""Users' JAX functions: the width of their default dtypes, and Pallas with no accelerator."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from opcheck.conformance.model import Call, Outcome, Skip
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.observation import Observation, Stopped

INTERPRETER = "Pallas's interpret mode"
_NEEDS_INTERPRETER = "Only interpret mode is supported on CPU"

# A jitted launcher calls pallas_call only when it is traced, so this outlasts the call.
_interpreted: set[str] = set()


def _label(call: Call | None) -> str:
    return getattr(call and call.impl, "label", "")


def is_interpreting(call: Call | None) -> bool:
    return _label(call) in _interpreted


def interpret_pallas() -> None:
    """At the primitive, which also serves the calls that were built beforehand."""
    import jax
    from jax.experimental.pallas import pallas_call_p

    real = pallas_call_p.bind

    def bind(*args: Any, interpret: Any = False, **options: Any) -> Any:
        if interpret := interpret or jax.default_backend() == "cpu":
            _interpreted.add(_label(observation.current().call))
        return real(*args, interpret=interpret, **options)

    pallas_call_p.bind = bind


def is_32_bit(call: Call) -> bool:
    """Against a formula a function runs as its author's does, where `jnp.zeros(n)` is float32."""
    dtypes = {x.dtype.name for x in call.case.arrays} - {"int64"} | {y.dtype for y in call.outputs}
    is_formula = getattr(call.impl, "adapter", None) is not None
    return call.backend == "jax" and is_formula and not dtypes & {"float64", "int64", "complex128"}


@contextmanager
def mode(seen: Observation) -> Iterator[None]:
    width: Any = nullcontext()
    if seen.call is not None and is_32_bit(seen.call):
        import jax

        width = jax.enable_x64(False)
    with width:
        yield
    if is_interpreting(seen.call):
        with suppress(Stopped):
            seen.interpreted_by(INTERPRETER)


def revised(call: Call, outcome: Outcome) -> Outcome:
    if call.cell.device == "cpu" and _NEEDS_INTERPRETER in outcome.complaint:
        reason = "Pallas compiles for the accelerator here; JAX_PLATFORMS=cpu interprets it"
        return Outcome(skip=Skip("unavailable", reason))
    return outcome
