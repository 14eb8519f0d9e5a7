"""What the backends share about the GPU."""

import ctypes
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

_OUT_OF_MEMORY = re.compile(
    r"MemoryError|[Oo]ut of memory|can't allocate memory|RESOURCE_EXHAUSTED|bad_alloc"
    r"|STATUS_ALLOC_FAILED"
)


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
