"""Runs the script of every cause in some reports, and says whether it shows the reported fault.

    opcheck run --all --backend torch --format json --output torch.json
    python scripts/experiments/reproduce_causes.py torch.json

Each script gets a fresh process. Where its output does not settle the matter, that output is
printed for a person to read. The exit status is 1 if there is any such cause.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy the name "bfloat16".)
import numpy as np

from opcheck.conformance.model import CaseId, Fault

SECONDS = 60
ERROR = re.compile(r"^\s*(?:[\w.]+\.)?(\w*Error\b.*)", re.MULTILINE)
REAL = r"(?:\d+\.?\d*(?:e[-+]?\d+)?|inf|nan)"
NUMBER = re.compile(rf"(?<![\w.])-?{REAL}(?: *[-+]{REAL}j|j)?(?!\w)")


def outcome(cause: dict[str, Any]) -> str:
    """What the script prints, and how it ends if not well."""
    if not cause["witness"]["script"]:
        return "(it has no script)"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reproduction.py")  # Graph capture reads a function's source.
        path.write_text(cause["witness"]["script"], encoding="utf-8")
        command = [sys.executable, "-u", str(path)]
        try:
            done = subprocess.run(command, capture_output=True, timeout=SECONDS, check=False)
        except subprocess.TimeoutExpired:
            return "hangs"
    printed = done.stdout.decode(errors="replace")
    if done.returncode < 0:
        return f"{printed}crashes with {signal.Signals(-done.returncode).name}"
    errors = ERROR.findall(done.stderr.decode(errors="replace")) if done.returncode else []
    return printed + "".join(f"raises {error}\n" for error in errors)


def prints(printed: str, got: str, dtype: str) -> bool:
    numbers = [complex(text.replace(" ", "")) for text in (got, *NUMBER.findall(printed))]
    with np.errstate(all="ignore"):
        values = np.array(numbers)
        values = (values if "complex" in dtype else values.real).astype(dtype)
    return bool(np.any((values[1:] == values[0]) | (np.isnan(values[1:]) & np.isnan(values[0]))))


def shows(cause: dict[str, Any], printed: str) -> bool:
    fault, witness = Fault.from_sentence(cause["symptom"]), cause["witness"]
    if fault.kind in ("exception", "crash", "hang"):
        return Fault(fault.kind, fault.target).symptom in printed
    if fault.kind == "accepts-invalid":
        return "result:" in printed
    dtype = CaseId.parse(witness["id"]).dtype
    if not NUMBER.fullmatch(witness["got"] or "") or not re.search("float|complex", dtype):
        return False
    part = printed.partition("gradients:" if "gradient of" in fault.target else "result:")[2]
    return prints(re.sub(r"(shape|size|nnz)=[(\[]?[\d, ]*", "", part), witness["got"], dtype)


def main(paths: list[str]) -> int:
    reports = (json.loads(Path(path).read_text(encoding="utf-8")) for path in paths)
    causes = [cause for report in reports for cause in report["causes"]]
    to_read = 0
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for cause, printed in zip(causes, threads.map(outcome, causes), strict=True):
            if not shows(cause, printed):
                to_read += 1
                witness = cause["witness"]
                print(f"== {witness['id']}\n{witness['message']}\n{printed}", flush=True)
    print(f"{len(causes) - to_read} causes reproduced, {to_read} to be read")
    return 1 if to_read else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
