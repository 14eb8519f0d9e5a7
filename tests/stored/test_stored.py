"""Files that a release wrote must open whole in every later one. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.cli.config import load_config
from opcheck.cli.gate.settings import read_settings
from opcheck.conformance import check
from opcheck.conformance.model import CaseId, Cell
from opcheck.conformance.sweep.checkpoint import Checkpoint
from opcheck.reports.storage.reader import read

V1, V2 = (Path(__file__).parent / name for name in ("v1", "v2"))


def holds(new, old):
    """Whether all that was stored is still there. Later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old.keys() - {"version"})
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(("name", "status"), [("run", 1), ("sweep", 1), ("gate", 1), ("bench", 0)])
def test_a_report_opens_whole(name, status):
    path = V1 / f"{name}.json"
    outcome = CliRunner().invoke(main, ["report", str(path), "--format", "json"])
    assert outcome.exit_code == status, outcome.output
    assert holds(json.loads(outcome.stdout), json.loads(path.read_text(encoding="utf-8")))


def test_the_sentences_of_a_report_become_values():
    (cause,) = read((V1 / "gate.json").read_bytes()).report.causes
    assert cause.fault.key == ("exception", "ValueError", "")
    assert CaseId.parse(cause.witness.id).cell == Cell("cpu", "eager", "forward")


def test_the_settings_are_read_whole():
    config = load_config(V1 / "opcheck.toml")
    settings, lint = read_settings(config, V1.resolve()), config.lint_settings()
    (kernel,) = settings.kernels
    assert (kernel.op, kernel.impl, kernel.level, kernel.speed) == ("i0e", "k:i0e", "quick", False)
    assert kernel.listed == {"dtypes": ("float64",), "devices": ("cpu",), "checks": ("forward",)}
    assert (settings.rfcs, settings.slow_down) == (("rfcs/**/*.md",), 10)
    assert (list(lint.ignore), lint.severity) == (["typo"], {"link-mirror": "error"})


def test_a_stored_exception_stays_known_once_it_is_reworded(no_torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(
        "import scipy.special\ndef i0e(x):\n"
        "    if x.ndim == 0: raise ValueError('rank 0 is not offered')\n"
        "    return scipy.special.i0e(x)\n"
    )
    path = shutil.copy(V1 / "baseline-exception.toml", tmp_path)
    report = check("i0e", "k:i0e", dtypes="float64", level="quick", baseline=path, jobs=1)
    assert (report.ok, report.summary["known"]) == (True, 1)


def test_a_baseline_of_version_2_accepts_its_fault_in_a_later_family(
    no_torch, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(
        "def matmul(a, b):\n"
        "    if not a.size or not b.size: raise ValueError('nothing to multiply')\n"
        "    return a @ b\n"
    )
    path = shutil.copy(V2 / "baseline.toml", tmp_path)
    options = {"backend": "scipy", "dtypes": "float64", "level": "quick", "jobs": 1}
    report = check("matmul", "k:matmul", baseline=path, **options)
    assert (report.ok, report.stale) == (True, ())
    assert {r.family for r in report.results if r.status == "known"} == {"empty", "empty-axes"}


def test_a_checkpoint_resumes(need, tmp_path):
    need("scipy", "1.17.1")
    path = shutil.copy(V1 / "checkpoint.json", tmp_path)
    words = "sweep i0 --backend scipy --dtype float64 --range 709.782712893383:709.782712893385"
    outcome = CliRunner().invoke(main, [*words.split(), "--checkpoint", str(path)])
    assert outcome.stdout.endswith("FAIL 19 checked, 9 failed\n"), outcome.output


def test_a_baseline_still_accepts_its_failures(need, no_torch, tmp_path):
    need("scipy", "1.17.1")
    path = shutil.copy(V1 / "baseline.toml", tmp_path)
    report = check("i0", backend="scipy", dtypes="float64", level="quick", baseline=path, jobs=1)
    assert report.ok
    assert (report.summary["known"], report.stale) == (3, ())


def test_a_checkpoint_gives_its_findings_back():
    path = V1 / "checkpoint.json"
    identity = json.loads(path.read_text(encoding="utf-8"))["identity"] | {"method": "1"}
    del identity["version of opcheck"]
    done, tally = Checkpoint(path, write=None).load(identity)
    assert (done, tally.checked, tally.failed) == (1, 19, 9)
    assert [(run.failed, run.solid) for run in tally.runs] == [(9, True)]
