"""The half of the jax backend that takes sparse arguments: BCOO for COO, and BCSR for CSR."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import sparse

from opcheck.conformance.backends.base import Pullback
from opcheck.conformance.backends.jax.dense import Jax, on_device, require_device
from opcheck.conformance.backends.quoting import Function, arguments_source
from opcheck.conformance.backends.sparse_arrays import (
    Malformed,
    even_batches,
    one_per_element,
    plain_source,
    read_coo,
)
from opcheck.conformance.model import Call, Layout
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.model.arrays.sparse import Sparse, Value


def _sum_limit(call: Call) -> str | None:
    return "JAX has no sum for BCSR" if call.case.arrays[0].format == "csr" else None


def with_data(x: Any, data: Any) -> Any:
    """An array with the pattern of x, if it is sparse, and these values."""
    leaves, structure = jax.tree.flatten(x)
    return jax.tree.unflatten(structure, [data, *leaves[1:]])


def stored_vjp(g: Function, arrays: Sequence[Any]) -> tuple[Any, Any]:
    """The result, and the pullback from its stored values to those of the arguments."""

    def on_values(*values: Any) -> Any:
        result = g(*map(with_data, arrays, values))
        return jax.tree.leaves(result)[:1], result

    _, pull, result = jax.vjp(on_values, *(jax.tree.leaves(x)[0] for x in arrays), has_aux=True)
    return result, pull


@dataclass(frozen=True)
class _Derivatives:
    """A gradient with one derivative for each stored value."""

    array: Any


class JaxSparse(Jax):
    imports = f"{Jax.imports}\nfrom jax.experimental import sparse"
    operators = {  # noqa: RUF012
        "sparse_sum": "lambda x, *, axis=None, keepdim=False: x.sum(axis, keepdims=keepdim)"
    }
    limits = {"sparse_sum": _sum_limit}  # noqa: RUF012

    def declines(self, call: Call) -> str | None:
        if call.cell.check == "grad" and len(call.outputs) > 1:
            return "gradients through sparse arguments are taken in JAX for one output only"
        return super().declines(call)

    def to_framework(self, value: Any, layout: Layout, device: str) -> Any:
        if not isinstance(value, Sparse):
            return super().to_framework(value, layout, device)
        name, arrays = _recipe(value)
        placed = tuple(Jax.to_framework(self, array, layout, device) for array in arrays)
        return getattr(sparse, name)(placed, **_options(value))

    def to_value(self, array: Any, device: str) -> Value:
        if isinstance(array, _Derivatives):
            return one_per_element(self.to_value(array.array, device))
        if not isinstance(array, sparse.BCOO | sparse.BCSR):
            return super().to_value(array, device)
        if isinstance(array.data, jax.Array):
            require_device(array.data, device)
        coordinates, real = _coordinates(array)
        values = np.broadcast_to(np.array(array.data), real.shape)
        return read_coo(array.shape, coordinates[:, real], values[real])

    def vjp(self, function: Function, arrays: Sequence[Any], call: Call) -> tuple[Any, Pullback]:
        result, pull = stored_vjp(self.bind(function, call), arrays)

        def pullback(cotangents: Sequence[Any]) -> Sequence[Any]:
            # As for dense arrays, JAX's cotangents and gradients are the conjugates of ours.
            seed = _at_entries(result, cotangents[0]).conj()
            gradients = pull([Jax.to_framework(self, seed, "contiguous", call.cell.device)])
            for gradient in gradients:
                require_device(gradient, call.cell.device)
            conjugates = (np.array(gradient).conj() for gradient in gradients)
            placed = (Jax.to_framework(self, g, "contiguous", call.cell.device) for g in conjugates)
            return list(map(_Derivatives, map(with_data, arrays, placed)))

        return result, on_device(pullback, call)

    def array_source(self, value: Any, layout: Layout, device: str) -> str:
        if not isinstance(value, Sparse):
            return super().array_source(value, layout, device)
        name, arrays = _recipe(value)
        parts = "".join(f"\n    {Jax.array_source(self, a, layout, device)}," for a in arrays)
        options = ", ".join(f"{option}={setting}" for option, setting in _options(value).items())
        return f"sparse.{name}(({parts}\n), {options})"

    def call_source(self, call: Call, cotangents: Sequence[str | None]) -> list[str]:
        names = ", ".join(call.arguments)
        bound = f"lambda {names}: f({arguments_source(call)})"
        lines = [f"g = jax.jit({bound})" if call.cell.mode == "static" else f"g = {bound}"]
        dense = "dense = lambda y: y.todense() if isinstance(y, sparse.JAXSparse) else y"
        if call.cell.check != "grad":
            return [*lines, f"result = g({names})", 'print("stored:", jax.tree.leaves(result))']
        return [
            plain_source(with_data),
            plain_source(stored_vjp),
            *lines,
            dense,
            f"result, pull = stored_vjp(lambda *a: dense(g(*a)), [{names}])",
            f"gradients = [x.conj() for x in pull([{cotangents[0]}.conj()])]",
        ]


def _recipe(x: Sparse) -> tuple[str, Sequence[Array]]:
    if x.format == "coo":
        return "BCOO", (x.values, x.indices.T)
    return "BCSR", even_batches(x)[::-1]


def _options(x: Sparse) -> dict[str, Any]:
    """JAX's own conversions set these flags, and its functions take other paths by them."""
    steps = np.diff(x.places())
    is_sorted, is_unique = bool(np.all(steps >= 0)), np.unique(x.places()).size == x.size
    return {"shape": x.shape, "indices_sorted": is_sorted, "unique_indices": is_unique}


def _coordinates(array: Any) -> tuple[Array, Array]:
    """The indices of each element of `array.data`, with the axis first; and which are no padding.

    Indices past the end are padding, and a batch axis of size 1 stands for all of that axis:
    https://docs.jax.dev/en/latest/jax.experimental.sparse.html
    """
    if isinstance(array, sparse.BCSR):
        array = array.to_bcoo()
    indices, batch = np.array(array.indices), array.n_batch
    sparse_axes = indices.shape[-1]
    blocks = (*array.shape[:batch], indices.shape[-2], *array.shape[batch + sparse_axes :])
    try:
        np.broadcast_to(np.empty(array.data.shape), blocks)
        indices = np.broadcast_to(indices, (*blocks[: batch + 1], sparse_axes))
    except ValueError:
        raise Malformed("its indices and values do not fit each other") from None
    grid = np.indices(blocks)
    stored = np.moveaxis(indices[tuple(grid[: batch + 1])], -1, 0)
    coordinates = np.concatenate([grid[:batch], stored, grid[batch + 1 :]])
    real = np.all(np.moveaxis(coordinates, 0, -1) < np.array(array.shape, np.int64), axis=-1)
    return coordinates, np.asarray(real)


def _at_entries(result: Any, cotangent: Array) -> Array:
    """The dense cotangent's element for each stored value of the result."""
    if not isinstance(result, sparse.BCOO | sparse.BCSR):
        return cotangent
    coordinates, real = _coordinates(result)
    seed = np.zeros(real.shape, cotangent.dtype)
    seed[real] = cotangent[tuple(coordinates[:, real])]
    shared = tuple(i for i, size in enumerate(result.data.shape) if size != seed.shape[i])
    return np.asarray(seed.sum(shared, seed.dtype, keepdims=True))


BACKEND = JaxSparse()
