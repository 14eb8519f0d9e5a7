"""The CUDA kernels' own code, on the host. scripts/sanitize builds the module and names it here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck import kernels_native
from opcheck.conformance import check

pytestmark = pytest.mark.skipif(
    "OPCHECK_SIMULATED_CUDA" not in os.environ, reason="scripts/sanitize runs the simulated grid"
)

OPERATORS = [name for name in kernels_native.__all__ if "threads" not in name]
SIMULATED = Path(__file__).with_name("simulated.py")


@pytest.mark.parametrize("op", OPERATORS)
def test_the_kernels_pass_at_tight_bounds(op):
    report = check(
        op,
        f"{SIMULATED}:{op}",
        backend="torch",
        devices="cpu",
        modes="eager",
        bounds="tight",
        level=os.environ.get("OPCHECK_SIMULATED_LEVEL", "quick"),
        jobs=1,
        timeout=300,
    )
    assert report.ok, [(c.symptom, c.description, c.witness.message) for c in report.causes]
    assert any("_simulated_cuda" in path for path in report.subjects[0].binaries)


def test_large_inputs_take_whole_blocks_and_global_memory():
    script = SIMULATED.with_name("large_inputs.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
