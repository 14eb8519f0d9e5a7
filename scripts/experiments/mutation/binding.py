"""Compiles a kernel's C++ source, and calls it as a torch function with a backward pass."""

import ctypes
import hashlib
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SOURCES = Path(__file__).resolve().parent / "kernels"
BUILT = SOURCES.parents[3] / "build" / "mutation"
_FLAGS = "-std=c++17 -O2 -w -shared -fPIC -nostdlib -Wl,--build-id=none -s -x c++ - -lm -lc -lgcc"


def compiled(source: str) -> Path | None:
    """The library, or None if the source does not compile."""
    BUILT.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(((SOURCES / "kernel.h").read_text() + source).encode()).hexdigest()
    library = BUILT / f"{key[:16]}.so"
    if not library.exists():
        command = ["g++", *_FLAGS.split(), f"-I{SOURCES}", "-o", str(library)]
        subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    return library if library.exists() else None


class _Strided(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_long * 4),
        ("stride", ctypes.c_long * 4),
    )


@cache
def _loaded(library: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(library))


def _launch(
    entry: Any, arguments: Sequence[Tensor], packed: Sequence[Tensor], numbers: Sequence[float]
) -> None:
    entry(
        *(_Strided(x.data_ptr(), tuple(x.shape), x.stride()) for x in arguments),
        *(ctypes.c_void_p(x.data_ptr()) for x in packed),
        *map(ctypes.c_float, numbers),
    )


def as_function(library: Path, allocate: Callable[..., list[Tensor]]) -> Callable[..., Tensor]:
    """`allocate` makes the result, and then what the forward pass saves."""

    def kernel(*args: Tensor, **params: float) -> Tensor:
        numbers = list(params.values())

        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, *args: Tensor) -> Tensor:
                made = allocate(*args)
                _launch(_loaded(library).forward, args, made, numbers)
                ctx.save_for_backward(*args, *made)
                return made[0]

            @staticmethod
            def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
                inputs, made = ctx.saved_tensors[: len(args)], ctx.saved_tensors[len(args) :]
                slopes = [torch.empty(x.shape) if x.is_floating_point() else None for x in inputs]
                packed = [*made, *(x for x in slopes if x is not None)]
                _launch(_loaded(library).backward, [g, *inputs], packed, numbers)
                return tuple(slopes)

        return Fused.apply(*args)

    return kernel


def as_forward(
    library: Path, allocate: Callable[..., list[Tensor]]
) -> Callable[..., tuple[Tensor, ...]]:
    """For a kernel with no backward pass. `allocate` makes its results."""

    def kernel(*args: Tensor, **params: float) -> tuple[Tensor, ...]:
        made = allocate(*args)
        _launch(_loaded(library).forward, args, made, list(params.values()))
        return tuple(made)

    return kernel
