"""JAX, with 64-bit types on: jax.vjp and jax.jit."""

import pkgutil
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from opcheck.conformance import literals
from opcheck.conformance.backends import gpu
from opcheck.conformance.backends.base import (
    Backend,
    BadResult,
    Function,
    Pullback,
    as_tuple,
    wrong_type,
)
from opcheck.conformance.backends.jax_operators import LIMITS, OPERATORS
from opcheck.conformance.calls import Call, Cell, Obstacle
from opcheck.conformance.layouts import Layout
from opcheck.conformance.sparse import Value

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_jit", False)  # Or static mode would be eager mode in disguise.


@cache
def _jit(function: Function, params: tuple[tuple[str, Any], ...]) -> Function:
    jitted: Function = jax.jit(partial(function, **dict(params)))
    return jitted


class Jax(Backend):
    imports = 'import jax\nimport jax.numpy as jnp\njax.config.update("jax_enable_x64", True)'
    operators = OPERATORS
    limits = LIMITS

    def version(self) -> str:
        return f"jax {jax.__version__}"

    def environment(self) -> dict[str, str]:
        described = {"jax": jax.__version__}
        if self.obstacle(Cell("cuda", "eager", "forward")) is None:
            described |= gpu.environment(jax.devices("cuda")[0].device_kind)
            precision = jax.config.jax_default_matmul_precision
            described["jax matmul precision"] = str(precision or "default (TF32)")
        return described

    def static_method(self, level: str) -> str:
        return "jax.jit"

    def obstacle(self, cell: Cell) -> Obstacle | None:
        try:
            jax.devices(cell.device)
        except RuntimeError:
            built = any(m.name.startswith("jax_cuda") for m in pkgutil.iter_modules())
            reason = gpu.why_no_device() if built else "this JAX is installed without CUDA"
            return Obstacle("unavailable", reason)
        return None

    def declines(self, call: Call) -> str | None:
        # https://docs.jax.dev/en/latest/notebooks/Common_Gotchas_in_JAX.html
        if "subnormal" in call.traits:
            return "JAX flushes subnormals to zero"
        return None

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        return jax.device_put(np.array(value), jax.devices(device)[0])  # JAX has no strides.

    def to_value(self, array: Any, device: str) -> Value:
        if not isinstance(array, jax.Array):
            raise wrong_type(array, "a JAX array")
        if array.is_deleted():
            raise BadResult("deleted")
        return np.array(array, order="C")

    def bind(self, function: Function, call: Call) -> Function:
        if call.cell.mode == "static":
            try:
                bound = _jit(function, tuple(call.case.params.items()))
            except TypeError:  # A parameter cannot be hashed, so the graph is not kept.
                bound = jax.jit(partial(function, **call.case.params))
        else:
            bound = super().bind(function, call)
        device = jax.devices(call.cell.device)[0]

        def run(*arrays: Any) -> Any:
            with jax.default_device(device):
                return jax.block_until_ready(bound(*arrays))

        return run

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        result, pull = jax.vjp(self.bind(function, call), *arrays)

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            used = [i for i, cotangent in enumerate(cotangents) if cotangent is not None]
            # JAX's complex cotangents and gradients are the conjugates of ours:
            # https://docs.jax.dev/en/latest/notebooks/autodiff_cookbook.html
            seeds = [_conjugate(cotangents[i]) for i in used]
            if len(used) == len(cotangents):
                gradients = pull(jax.tree.unflatten(jax.tree.structure(result), seeds))
            else:
                # A zero cotangent would turn an undefined derivative of that output into NaN.
                def part(*xs: Any) -> list[Any]:
                    outputs = as_tuple(self.bind(function, call)(*xs))
                    return [outputs[i] for i in used]

                gradients = jax.vjp(part, *arrays)[1](seeds)
            return [_conjugate(gradient) for gradient in gradients]

        return result, pullback

    def warm_up(self, cell: Cell, level: str) -> None:
        x = self.to_framework(np.ones(2), "contiguous", cell.device)
        jax.vjp(jax.jit(jax.numpy.sin), x)[1](x)

    def device_failed(self, device: str) -> bool:
        try:
            (self.to_framework(np.ones(1), "contiguous", device) + 1).block_until_ready()
        except RuntimeError:
            return True
        return False

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        source = literals.to_source(value)
        source += ".astype(jnp.bfloat16)" if value.dtype.name == "bfloat16" else ""
        return f'jax.device_put({source}, jax.devices("{device}")[0])'

    def call_source(self, call: Call, cotangents: Sequence[Any]) -> list[str]:
        names = ", ".join(call.arguments)
        keywords = "".join(f", {name}={value!r}" for name, value in call.case.params.items())
        body = f"f({names}{keywords})"
        used = {i: c for i, c in enumerate(cotangents) if c is not None}
        if call.cell.check == "grad":
            body = f"[{body}]" if len(cotangents) == 1 else f"[{body}[i] for i in {list(used)}]"
        bound = f"lambda {names}: {body}"
        lines = [f"g = jax.jit({bound})" if call.cell.mode == "static" else f"g = {bound}"]
        if call.cell.check != "grad":
            return [*lines, f"result = g({names})"]
        seeds = (self.array_source(c, "contiguous", call.cell.device) for c in used.values())
        return [
            *lines,
            f"result, pull = jax.vjp(g, {names})",
            f"cotangents = [{', '.join(seeds)}]",
            "gradients = [x.conj() for x in pull([c.conj() for c in cotangents])]",
        ]


def _conjugate(array: Any) -> Any:
    return array.conj() if array.dtype.kind == "c" else array


BACKEND = Jax()
