"""A machine with no GPU says why, and passes nothing on it."""

import importlib.util
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.kernels_native.common import cuda


def test_importing_the_package_does_not_load_the_cuda_module():
    code = "import sys, opcheck.kernels_native; print([m for m in sys.modules if 'e_cuda' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_reason_tells_a_missing_build_from_a_missing_driver():
    if os.path.exists("/proc/driver/nvidia"):
        pytest.skip("this machine has an NVIDIA driver")
    built = importlib.util.find_spec("opcheck.kernels_native._native_cuda") is not None
    assert ("NVIDIA driver" if built else "built without CUDA") in cuda.unavailable_reason()


@pytest.mark.parametrize(
    "words", ["run i0 --level quick", "bench ormqr --size 3 --dtype float32 --backend scipy"]
)
def test_naming_the_device_is_an_error_with_that_reason(words):
    if not (reason := cuda.unavailable_reason()):
        pytest.skip("this machine has a GPU")
    done = CliRunner().invoke(main, [*words.split(), "--device", "cuda"])
    assert done.exit_code == 2
    assert reason in done.stderr
