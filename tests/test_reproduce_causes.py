"""The script that confirms causes must not confirm one whose reproduction shows nothing."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "scripts" / "experiments" / "reproduce_causes.py"


def cause(name, symptom, script, got=None):
    case_id = f"f/scipy/float32/cpu/eager/forward/{name}/0"
    witness = {"id": case_id, "message": "", "got": got, "script": script}
    return {"symptom": symptom, "witness": witness}


def test_only_what_a_script_shows_is_confirmed(tmp_path):
    causes = [
        cause("value", "wrong output", "print('result: [0.1]')", "0.10000000149011612"),
        cause("raises", "raises ValueError: no", "raise ValueError('no')"),
        cause("crash", "crashes with SIGKILL", "import os; os.kill(os.getpid(), 9)"),
        cause("other-value", "wrong output", "print('result: [0.2]')", "0.10000000149011612"),
        cause("other-error", "raises ValueError: no", "raise TypeError('no')"),
        cause("survives", "crashes with SIGSEGV", "print('result: 1')"),
        cause("no-script", "wrong output", None, "0.1"),
    ]
    (tmp_path / "run.json").write_text(json.dumps({"causes": causes}))
    done = subprocess.run(
        [sys.executable, SCRIPT, tmp_path / "run.json"], capture_output=True, text=True
    )
    doubted = [line.split("/")[-2] for line in done.stdout.splitlines() if line.startswith("==")]
    assert doubted == ["other-value", "other-error", "survives", "no-script"]
    assert done.returncode == 1
