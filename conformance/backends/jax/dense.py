"""JAX, with 64-bit types on: jax.vjp and jax.jit."""

import os
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import Backend, Pullback, as_tuple, wrong_type
from opcheck.conformance.backends.graphs import holding_constant
from opcheck.conformance.backends.jax.operators import LIMITS, OPERATORS
from opcheck.conformance.backends.quoting import Function, directions_source
from opcheck.conformance.backends.settings import Setting
from opcheck.conformance.model import BadResult, Call, Cell, Layout, Skip
from opcheck.conformance.model.arrays import literals
from opcheck.conformance.model.arrays.entries import NOT_IN_NUMPY
from opcheck.conformance.model.arrays.sparse import Value

# With jit disabled, static mode would be eager mode in disguise.
_SETTINGS = {"jax_enable_x64": True, "jax_disable_jit": False}
_GLOBAL_STATE = {
    name: Setting(partial(getattr, jax.config, name), partial(jax.config.update, name))
    for name in (*_SETTINGS, "jax_default_matmul_precision", "jax_default_device", "jax_debug_nans")
}


@cache
def _jit(function: Function, params: tuple[tuple[str, Any], ...]) -> Function:
    jitted: Function = jax.jit(partial(function, **dict(params)))
    return jitted


@cache
def _devices(device: str) -> list[Any]:
    """Raises `RuntimeError` if there are none."""
    try:
        return list(jax.devices(device))
    except RuntimeError:
        if device != "cpu":
            raise
        jax.config.update("jax_platforms", "cpu")  # A GPU that fails to start takes the rest along.
        return list(jax.devices(device))


def on_device(function: Function, call: Call) -> Function:
    """The function, making its new arrays on the call's device, and waiting for its result."""

    def run(*arguments: Any) -> Any:
        with jax.default_device(_devices(call.cell.device)[0]):
            return jax.block_until_ready(function(*arguments))

    return run


def require_device(array: Any, device: str) -> None:
    if elsewhere := array.devices().difference(_devices(device)):
        raise BadResult(f"on device {elsewhere.pop().platform}, not {device}")


class _JaxGpu(gpu.Gpu):
    full_precision = 'jax.config.update("jax_default_matmul_precision", "highest")'

    def has_failed(self) -> bool:
        try:
            (jax.device_put(np.ones(1), _devices("cuda")[0]) + 1).block_until_ready()
        except RuntimeError:
            return True
        return False


class Jax(Backend):
    imports = 'import jax\nimport jax.numpy as jnp\njax.config.update("jax_enable_x64", True)'
    gpu = _JaxGpu()
    operators = OPERATORS
    limits = LIMITS
    global_state = _GLOBAL_STATE
    no_backward_errors = (
        r"callbacks do not support JVP|cannot be differentiated|does not support reverse-mode"
        r"|Reverse-mode differentiation does not work|conversion method __array__\(\) was called"
    )

    @contextmanager
    def settings(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, value in _SETTINGS.items():
                stack.callback(jax.config.update, name, getattr(jax.config, name))
                jax.config.update(name, value)
            yield

    def version(self) -> str:
        return f"jax {jax.__version__}"

    def environment(self) -> dict[str, str]:
        described = {"jax": jax.__version__}
        if self.skip(Cell("cuda", "eager", "forward")) is None:
            described |= gpu.environment(_devices("cuda")[0].device_kind)
            precision = jax.config.jax_default_matmul_precision
            described["jax matmul precision"] = str(precision or "default (TF32)")
        return described

    def static_method(self, level: str) -> str:
        return "jax.jit"

    def skip(self, cell: Cell) -> Skip | None:
        try:
            _devices(cell.device)
        except RuntimeError:
            built = any(m.name.startswith("jax_cuda") for m in pkgutil.iter_modules())
            reason = gpu.why_no_device() if built else "this JAX is installed without CUDA"
            return Skip("unavailable", reason)
        return None

    def declines(self, call: Call) -> str | None:
        # https://docs.jax.dev/en/latest/notebooks/Common_Gotchas_in_JAX.html
        flushes = call.cell.device == "cpu" or re.search(
            r"--xla_gpu_ftz(?!=(false|0))", os.environ.get("XLA_FLAGS", "")
        )
        if flushes and "subnormal" in call.traits:
            return "JAX flushes subnormals to zero"
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        return jax.device_put(np.array(value), _devices(device)[0])  # JAX has no strides.

    def tile(self, array: Any, copies: Sequence[int]) -> Any:
        return jax.numpy.tile(array, copies)

    def promoted(self, arrays: Sequence[Any]) -> str:
        return str(jax.numpy.result_type(*arrays).name)

    def to_value(self, array: Any, device: str) -> Value:
        if not isinstance(array, jax.Array):
            raise wrong_type(array, "a JAX array")
        if array.is_deleted():
            raise BadResult("deleted")
        require_device(array, device)
        return np.array(array, order="C")

    def bind(self, function: Function, call: Call) -> Function:
        if call.cell.mode == "static":
            try:
                bound = _jit(function, tuple(call.case.params.items()))
            except TypeError:  # A parameter cannot be hashed, so the graph is not kept.
                bound = jax.jit(partial(function, **call.case.params))
        else:
            bound = super().bind(function, call)
        return on_device(bound, call)

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        bound = holding_constant(self.bind(function, call), arrays, call)
        leaves = call.of_differentiated(arrays)
        result, pull = jax.vjp(bound, *leaves)

        def placed(value: Any) -> Any:
            return Jax.to_framework(self, _conjugate(value), "contiguous", call.cell.device)

        def pullback(given: Sequence[Any]) -> Sequence[Any]:
            cotangents, directions = given[: len(call.outputs)], given[len(call.outputs) :]
            used = [i for i, cotangent in enumerate(cotangents) if cotangent is not None]
            # JAX's complex cotangents and gradients are the conjugates of ours:
            # https://docs.jax.dev/en/latest/notebooks/autodiff_cookbook.html
            seeds = [placed(cotangents[i]) for i in used]

            def part(*xs: Any) -> list[Any]:
                outputs = as_tuple(bound(*xs))
                return [outputs[i] for i in used]

            def first(*xs: Any) -> list[Any]:
                return [_conjugate(gradient) for gradient in jax.vjp(part, *xs)[1](seeds)]

            if directions:
                gradients = jax.vjp(first, *leaves)[1](list(map(placed, directions)))
            elif len(used) == len(cotangents):
                gradients = pull(jax.tree.unflatten(jax.tree.structure(result), seeds))
            else:
                # A zero cotangent would turn an undefined derivative of that output into NaN.
                gradients = jax.vjp(part, *leaves)[1](seeds)
            return [_conjugate(gradient) for gradient in gradients]

        return result, on_device(pullback, call)

    def warm_up(self, cell: Cell, level: str) -> None:
        x = self.to_framework(np.ones(2), "contiguous", cell.device)
        jax.vjp(jax.jit(jax.numpy.sin), x)[1](x)

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        source = literals.to_source(value)
        source += f".astype(jnp.{value.dtype.name})" if value.dtype.name in NOT_IN_NUMPY else ""
        return f'jax.device_put({source}, jax.devices("{device}")[0])'

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        names = ", ".join(call.arguments)
        keywords = "".join(f", {name}={value!r}" for name, value in call.case.params.items())
        body = f"f({names}{keywords})"
        used = {i: c for i, c in enumerate(cotangents) if c is not None}
        if call.cell.has_backward:
            body = f"[{body}]" if len(cotangents) == 1 else f"[{body}[i] for i in {list(used)}]"
            names = ", ".join(call.of_differentiated(call.arguments))
        bound = f"lambda {names}: {body}"
        lines = [f"g = jax.jit({bound})" if call.cell.mode == "static" else f"g = {bound}"]
        if not call.cell.has_backward:
            return [*lines, f"result = g({names})"]
        seeds = used.values()
        lines += [f"result, pull = jax.vjp(g, {names})", f"cotangents = [{', '.join(seeds)}]"]
        pulled = "[x.conj() for x in {}([c.conj() for c in {}])]"
        if call.cell.check == "grad":
            return [*lines, f"gradients = {pulled.format('pull', 'cotangents')}"]
        return [
            *lines,
            directions_source(self, call),
            f"first = lambda *xs: {pulled.format('jax.vjp(g, *xs)[1]', 'cotangents')}",
            f"gradients = {pulled.format(f'jax.vjp(first, {names})[1]', 'directions')}",
        ]


def _conjugate(array: Any) -> Any:
    return array.conj() if array.dtype.kind == "c" else array


BACKEND = Jax()
