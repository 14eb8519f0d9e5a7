"""Files that a release wrote must open whole in every later one. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import check
from opcheck.conformance.sweep.checkpoint import Checkpoint

V1 = Path(__file__).parent / "v1"


def holds(new, old):
    """Whether all that was stored is still there. Later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old.keys() - {"version"})
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", ["run.json", "sweep.json"])
def test_a_report_opens_whole(name):
    outcome = CliRunner().invoke(main, ["report", str(V1 / name), "--format", "json"])
    assert outcome.exit_code == 1, outcome.output
    assert holds(json.loads(outcome.stdout), json.loads((V1 / name).read_text(encoding="utf-8")))


def test_a_baseline_still_accepts_its_failures(need, no_torch, tmp_path):
    need("scipy", "1.17.1")
    path = shutil.copy(V1 / "baseline.toml", tmp_path)
    report = check("i0", backend="scipy", dtypes="float64", level="quick", baseline=path, jobs=1)
    assert report.ok
    assert (report.summary["known"], report.stale) == (3, ())


def test_a_checkpoint_gives_its_findings_back():
    path = V1 / "checkpoint.json"
    identity = json.loads(path.read_text(encoding="utf-8"))["identity"]
    done, tally = Checkpoint(path, write=None).load(identity)
    assert (done, tally.checked, tally.failed) == (1, 19, 9)
    assert [(run.failed, run.solid) for run in tally.runs] == [(9, True)]
