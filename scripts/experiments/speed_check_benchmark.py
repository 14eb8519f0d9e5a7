"""How often the gate's speed check flags a kernel that does 30% more work, and an unchanged one.

Usage: python scripts/experiments/speed_check_benchmark.py [RUNS]
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from opcheck.cli import main

CONFIG = """\
[[kernels]]
op = "i0e"
impl = "kernel.py:i0e"
dtypes = ["float64"]
checks = ["forward"]
level = "quick"

[speed]
"""
KERNEL = """\
import scipy.special

def i0e(x):
    scipy.special.i0e(x.ravel()[: int({waste} * x.size)])
    return scipy.special.i0e(x)
"""
CHANGES = {
    "unchanged": KERNEL.format(waste=0) + "# Only this comment is new.\n",
    "30% more work": KERNEL.format(waste=0.3),
}


def make_base() -> None:
    Path("opcheck.toml").write_text(CONFIG)
    Path("kernel.py").write_text(KERNEL.format(waste=0))
    Path(".gitignore").write_text("gate.json\n")
    author = ("-c", "user.name=opcheck", "-c", "user.email=opcheck@example.org")
    for words in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Base")):
        subprocess.run(["git", *words], check=True)


def gate(source: str) -> dict[str, Any]:
    """The measured ratio of one whole run of the gate."""
    Path("kernel.py").write_text(source)
    Path("gate.json").unlink(missing_ok=True)
    with contextlib.suppress(SystemExit):
        main(["gate", "--base", "HEAD", "--jobs", "1", "--format", "json", "--output", "gate.json"])
    speed: dict[str, Any]
    (speed,) = json.loads(Path("gate.json").read_text())["speeds"]
    return speed


def measure(runs: int) -> bool:
    found: dict[str, list[dict[str, Any]]] = {name: [] for name in CHANGES}
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_base()
        for _ in range(runs):
            for name, source in CHANGES.items():
                found[name].append(gate(source))
    flagged = {}
    for name, speeds in found.items():
        statuses = [speed["status"] for speed in speeds]
        ratios = [speed["ratio"] for speed in speeds]
        flagged[name] = statuses.count("slower")
        print(
            f"{name}: {flagged[name]} of {runs} flagged, {statuses.count('unclear')} unclear; "
            f"ratio {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
        )
    seconds = (time.monotonic() - start) / runs / len(CHANGES)
    print(f"{seconds:.1f} s a run; load {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    return 20 * flagged["unchanged"] <= runs and flagged["30% more work"] == runs


if __name__ == "__main__":
    os.environ.pop("GITHUB_EVENT_PATH", None)
    sys.exit(not measure(int(sys.argv[1]) if sys.argv[1:] else 20))
