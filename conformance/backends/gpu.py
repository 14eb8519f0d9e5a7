"""What the backends share about the GPU."""

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from opcheck.conformance.model import UsageError

_OUT_OF_MEMORY = re.compile(
    r"MemoryError|[Oo]ut of memory|can't allocate memory|RESOURCE_EXHAUSTED|bad_alloc"
    r"|STATUS_ALLOC_FAILED"
)


Delay: TypeAlias = Callable[[Sequence[Any]], None]


class Gpu:
    """What a framework lets us do with it. The defaults do nothing."""

    absence_errors = "(?!)"
    """A pattern for what the framework raises when a function asks for a GPU, and there is none."""
    full_precision = ""
    """Statements that turn off the shortcuts which its operators take, such as TF32."""

    def using(self, index: int) -> AbstractContextManager[Any]:
        """Within it, "cuda" means this one."""
        if index:
            raise UsageError(
                f"the example is on cuda:{index}, and only torch kernels run on another GPU than"
                " the first. Choose it with CUDA_VISIBLE_DEVICES."
            )
        return nullcontext()

    def has_failed(self) -> bool:
        """Waits for its queued work, and says whether it is now unusable in this process."""
        return False

    def free_bytes(self) -> int | None:
        return None

    def release_memory(self) -> None:
        """Give back what a large case has left in the framework's cache, for the other workers."""

    def failed_launch(self) -> str:
        """The error of a launch that nobody has looked at, and which leaves the GPU usable."""
        return ""

    def side_stream(self, *, late_inputs: bool) -> AbstractContextManager[Delay] | None:
        """Within it another stream than the default one is current. None if there are no streams.

        It gives a step to take before each pass, after which a launch on the wrong stream shows.
        """
        return None

    def side_stream_source(self, names: Sequence[str], *, late_inputs: bool) -> list[str]:
        raise NotImplementedError

    def source(self, index: int) -> list[str]:
        """For a script: what `using` does."""
        return []


def is_out_of_memory(complaint: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(complaint))


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def why_no_device(complaint: str = "") -> str:
    """For a framework that is built with CUDA, and finds no GPU."""
    words = f" ({complaint})" if complaint else ""
    if not has_driver():
        return f"no NVIDIA driver is installed{words}"
    return f"the NVIDIA driver offers no usable device{words}"


def device_name() -> str:
    """The first GPU's name, from the driver."""
    name, device = ctypes.create_string_buffer(256), ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "unknown"
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    return "unknown" if failed else name.value.decode(errors="replace")


def time(call: Callable[[], object], event: Callable[..., Any]) -> float:
    """The seconds between two CUDA events around a call. `event` is the framework's class."""
    start, stop = event(enable_timing=True), event(enable_timing=True)
    start.record()
    call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1000


def environment(name: str) -> dict[str, str]:
    try:
        text = Path("/proc/driver/nvidia/version").read_text()
    except OSError:
        text = ""
    driver = re.search(r"\s(\d+\.\d+[\d.]*)\s", text)
    return {
        "gpu": name,
        "gpu driver": driver[1] if driver else "unknown",
        "NVIDIA_TF32_OVERRIDE": os.environ.get("NVIDIA_TF32_OVERRIDE", "unset"),
    }
