"""torch on a GPU: which device and stream a call uses, its memory, and errors that linger."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from opcheck.conformance.backends import gpu
from opcheck.conformance.model import UsageError, summarize

# About 0.2 s: far longer than Python needs to get from one launch to the next.
_DELAY_CYCLES = 400_000_000
_MOST_CACHED_BYTES = 2**30


@cache
def why_unusable() -> str | None:
    if not (torch.version.cuda or torch.cuda.is_available()):
        return "this torch is built without CUDA"
    try:
        torch.cuda.get_device_name()  # This starts CUDA, which a driver that is too old refuses.
    except Exception as error:
        # Or torch would go on counting the GPU, and torch.compile would fail on the CPU too.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
        return gpu.why_no_device(summarize(error))
    return None


def _write_late(tensors: Sequence[Any]) -> None:
    """A launch on another stream comes too early, and reads zeros."""
    held = [(x.data, x.data.clone()) for x in tensors if x is not None]
    for x, _ in held:
        x.zero_()
    torch.cuda.synchronize()
    torch.cuda._sleep(_DELAY_CYCLES)
    for x, value in held:
        x.copy_(value)


def _hold_up_default(tensors: Sequence[Any]) -> None:
    """A launch on the default stream comes too late, after its result has been read."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(_DELAY_CYCLES)


class TorchGpu(gpu.Gpu):
    full_precision = """\
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False"""
    absence_errors = (
        r"(Torch not compiled with|PyTorch was compiled without) CUDA|Found no NVIDIA driver"
        r"|No CUDA GPUs are available|Tried to instantiate dummy base class"
    )

    @contextmanager
    def using(self, index: int) -> Iterator[None]:
        if index >= (count := torch.cuda.device_count()):
            raise UsageError(
                f"the example is on cuda:{index}, and the last GPU is cuda:{count - 1}"
            )
        # CUDA keeps a launch's error in the thread that made it, so backward passes must use ours.
        with torch.cuda.device(index), torch.autograd.set_multithreading_enabled(False):
            yield

    def source(self, index: int) -> list[str]:
        return [f"torch.cuda.set_device({index})"] * bool(index)

    def free_bytes(self) -> int:
        return int(torch.cuda.mem_get_info()[0])

    def has_failed(
        self,
    ) -> bool:
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return True
        return False

    def failed_launch(
        self,
    ) -> str:
        """Waiting does not report it. torch finds and clears it after a launch of its own."""
        try:
            torch.ones(1, device="cuda")
        except RuntimeError as error:
            text = summarize(error)
            return "" if gpu.is_out_of_memory(text) or self.has_failed() else text
        return ""

    def release_memory(
        self,
    ) -> None:
        if torch.cuda.memory_reserved() > _MOST_CACHED_BYTES:
            torch.cuda.empty_cache()

    @contextmanager
    def side_stream(self, *, late_inputs: bool) -> Iterator[Callable[[Sequence[Any]], None]]:
        torch.cuda.synchronize()
        with torch.cuda.stream(
            torch.cuda.Stream()
        ):  # torch's streams do not wait for the default one.
            yield _write_late if late_inputs else _hold_up_default

    def side_stream_source(self, names: Sequence[str], *, late_inputs: bool) -> list[str]:
        lines, sleep = ["torch.cuda.synchronize()"], f"torch.cuda._sleep({_DELAY_CYCLES:_})"
        switch = "torch.cuda.set_stream(torch.cuda.Stream())"
        if not late_inputs:
            return [*lines, sleep, switch]
        return [
            f"held = [(x_.data, x_.data.clone()) for x_ in [{', '.join(names)}]]",
            "for x_, _ in held: x_.zero_()",
            *(*lines, switch, sleep),
            "for x_, value_ in held: x_.copy_(value_)",
        ]
