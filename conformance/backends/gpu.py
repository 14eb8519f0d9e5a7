"""What is known of the GPU without asking a framework."""

import ctypes
import os
import re
from pathlib import Path


def why_no_device() -> str:
    """For a framework that is built with CUDA, and finds no GPU."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    return "the NVIDIA driver offers no usable device"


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
