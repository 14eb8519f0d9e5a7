"""The Python side of the kernel in i0e.cpp."""

import ctypes
from pathlib import Path

import numpy as np

_library = ctypes.CDLL(str(Path(__file__).with_name("i0e.so")))
_library.i0e.argtypes = (np.ctypeslib.ndpointer(np.float64, flags="C"), ctypes.c_long)


def i0e(x: np.ndarray) -> np.ndarray:
    """exp(-|x|) times the modified Bessel function of order 0."""
    if x.dtype not in (np.float32, np.float64):
        raise NotImplementedError(f"i0e takes float32 or float64, not {x.dtype}")
    values = np.array(x, np.float64, order="C")
    _library.i0e(values, values.size)
    return values.astype(x.dtype)
