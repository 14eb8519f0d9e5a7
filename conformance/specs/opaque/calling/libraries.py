"""The arrays that an opaque function takes. A framework is imported only once it is asked for."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ml_dtypes
import numpy as np

from opcheck.conformance.model import LazyModule
from opcheck.conformance.model.arrays.entries import Array

paddle: Any = LazyModule("paddle")
torch: Any = LazyModule("torch")


class NumPy:
    name = "numpy"

    @property
    def is_imported(self) -> bool:
        return sys.modules.get(self.name) is not None

    def holds(self, x: object) -> bool:
        return isinstance(x, np.ndarray)

    def is_result(self, x: object) -> bool:
        """NumPy gives a scalar where the others give a tensor of rank 0."""
        return isinstance(x, np.ndarray | np.number | np.bool_ | int | float | complex)

    def to_array(self, x: Any) -> Array:
        return np.array(x, order="C")

    def from_array(self, array: Array) -> Any:
        return np.array(array, order="C")

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)

    def next_draws(self) -> tuple[float, ...]:
        """From each generator. They tell whether anything was drawn since the seeding."""
        return random.random(), np.random.random()

    def needs_gradient(self, x: Any) -> bool:
        return False

    def is_on_gpu(self, x: Any) -> bool:
        return False


class Framework(NumPy):
    def holds(self, x: object) -> bool:
        return self.is_imported and isinstance(x, sys.modules[self.name].Tensor)

    def is_result(self, x: object) -> bool:
        return self.holds(x)

    def leaf(self, array: Array) -> Any:
        raise NotImplementedError

    def gradients(self, outputs: Sequence[Any], seeds: Sequence[Any], leaves: Sequence[Any]) -> Any:
        raise NotImplementedError


class Paddle(Framework):
    name = "paddle"

    def is_result(self, x: Any) -> bool:
        """An output that was not asked for may be a tensor with no memory."""
        try:
            return self.holds(x) and x.place is not None
        except RuntimeError:
            return False

    def to_array(self, x: Any) -> Array:
        if not x.is_dense():
            raise TypeError("a tensor is sparse")
        array = np.array(x.numpy(), order="C")
        return array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array

    def from_array(self, array: Array) -> Any:
        array = np.array(array, order="C")
        bits = array.view(np.uint16) if array.dtype == ml_dtypes.bfloat16 else array
        return paddle.Tensor(value=bits, place=paddle.CPUPlace(), zero_copy=False)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        paddle.base.core.default_cpu_generator().manual_seed(seed)

    def next_draws(self) -> tuple[float, ...]:
        return *super().next_draws(), paddle.base.core.default_cpu_generator().random()

    def needs_gradient(self, x: Any) -> bool:
        return not x.stop_gradient

    def is_on_gpu(self, x: Any) -> bool:
        return bool(x.place.is_gpu_place())

    def leaf(self, array: Array) -> Any:
        x = self.from_array(array)
        x.stop_gradient = False
        return x

    def gradients(self, outputs: Sequence[Any], seeds: Sequence[Any], leaves: Sequence[Any]) -> Any:
        return paddle.grad(list(outputs), list(leaves), list(seeds), allow_unused=True)


class Torch(Framework):
    name = "torch"

    def to_array(self, x: Any) -> Array:
        from opcheck.conformance.model.arrays.tensors import to_array

        return to_array(x)

    def from_array(self, array: Array) -> Any:
        from opcheck.conformance.model.arrays.tensors import to_tensor

        return to_tensor(array)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.default_generator.manual_seed(seed)

    def next_draws(self) -> tuple[float, ...]:
        return *super().next_draws(), float(torch.rand((), device="cpu"))

    def needs_gradient(self, x: Any) -> bool:
        return bool(x.requires_grad)

    def is_on_gpu(self, x: Any) -> bool:
        return bool(x.is_cuda)

    def leaf(self, array: Array) -> Any:
        return self.from_array(array).requires_grad_()

    def gradients(self, outputs: Sequence[Any], seeds: Sequence[Any], leaves: Sequence[Any]) -> Any:
        from opcheck.conformance.model.arrays.tensors import gradients_of

        return gradients_of(list(zip(outputs, seeds, strict=True)), leaves)


LIBRARIES = {library.name: library for library in (NumPy(), Paddle(), Torch())}


def library_of(x: object) -> NumPy | None:
    return next((library for library in LIBRARIES.values() if library.holds(x)), None)


@contextmanager
def seeded_generators(seed: int = 0) -> Iterator[None]:
    """People draw an example with any of them. Afterwards they go on as if nothing had been."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if LIBRARIES["torch"].is_imported:
            stack.enter_context(torch.random.fork_rng([]))
        if LIBRARIES["paddle"].is_imported:
            stack.callback(paddle.set_rng_state, paddle.get_rng_state("cpu"), "cpu")
        for library in (x for x in LIBRARIES.values() if x.is_imported):
            library.seed(seed)
        yield
