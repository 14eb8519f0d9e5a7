"""What the build makes of a machine: which GPUs to compile for, and a missing compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CMAKE = shutil.which("cmake", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
pytestmark = pytest.mark.skipif(not CMAKE, reason="CMake is not installed")

NVCC = """[ "$1" = --version ] && echo "release 13.0, V13.0.88" ||
printf 'sm_%s\\n' 75 80 86 90 120 100"""


def cmake(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
    return subprocess.run(
        [CMAKE, *arguments], env=inherited | environment, capture_output=True, text=True
    )


def choose(folder, gpus, setting, named=""):
    """Runs gpus.cmake on an imitated machine."""
    smi = f"printf '%s\\n' {gpus}" if gpus else "echo 'driver 1.0 is not loaded'; exit 9"
    for name, body in {"nvidia-smi": smi, "nvcc": NVCC}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    script = folder / "choose.cmake"
    script.write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        f'include("{ROOT}/cmake/gpus.cmake")\nmessage("${{cuda_architectures}}")'
    )
    defines = f"-DOPCHECK_CUDA={setting}", f"-DCMAKE_CUDA_COMPILER={folder}/nvcc"
    return cmake(*defines, "-P", script, PATH=str(folder), CUDAARCHS=named)


@pytest.mark.parametrize(
    ("gpus", "setting", "named", "architectures"),
    [
        ("", "AUTO", "", ""),
        ("", "AUTO", "75", ""),
        ("", "ON", "", "80-real;90"),
        ("", "ON", "75;86", "75;86"),
        ("7.5", "AUTO", "", "75"),
        ("9.0 7.5 9.0", "AUTO", "", "90;75"),
        ("13.0", "AUTO", "", "120"),
        ("7.0", "AUTO", "", ""),
        ("7.5", "AUTO", "86", "86"),
        ("7.5", "OFF", "86", ""),
    ],
)
def test_cuda_is_built_for_the_gpus_that_are_there_or_named(
    tmp_path, gpus, setting, named, architectures
):
    done = choose(tmp_path, gpus, setting, named)
    assert (done.returncode, done.stderr.strip()) == (0, architectures)


def test_asking_for_cuda_that_cannot_be_built_is_an_error(tmp_path):
    done = choose(tmp_path, "7.0", "ON")
    assert done.returncode != 0
    assert "no longer compiles for sm_70" in done.stderr


def test_without_a_compiler_the_kernels_alone_are_missing_and_say_why(tmp_path):
    configure = "-S", ROOT, "-B", tmp_path / "build"
    assert cmake(*configure, CXX="false").returncode == 0
    assert cmake("--install", tmp_path / "build", "--prefix", tmp_path).returncode == 0
    stand_in = tmp_path / "opcheck/kernels_native/_native.py"
    with pytest.raises(ImportError, match=r"compiler was missing.*--force-reinstall"):
        exec(stand_in.read_text(), {"__name__": "_native"})
    assert cmake(*configure, "-DOPCHECK_REQUIRE_KERNELS=ON", CXX="false").returncode != 0
