"""The check of the pins, on a made-up index. .ci/run runs it on PyPI."""

import runpy
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytest.importorskip("remotezip")
SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "check_pins.py"))


def index(name, version, python):
    wanted = ['Triton==3.7.1; platform_system == "Linux"', 'triton==1; extra == "old"', "sympy"]
    if name == "triton":
        return None if (str(version), python) == ("3.7.0", (3, 13)) else []
    return list(map(Requirement, wanted))


@pytest.mark.parametrize(
    ("pin", "first"),
    [
        ("3.7.1", []),
        ("3.9.0", ["torch 2.13.0 requires Triton==3.7.1, not 3.9.0"]),
        ("3.7.0", ["triton 3.7.0 has no Linux wheel for Python 3.13"]),
    ],
)
def test_a_pin_that_a_linux_build_refuses_is_found(pin, first):
    pins = SCRIPT["read_pins"](f"# Why.\ntriton=={pin}\n\ntorch==2.13.0  # Why.\n")
    assert SCRIPT["conflicts"](pins, index)[:1] == first
