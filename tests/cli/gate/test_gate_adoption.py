"""The files with which a project adopts the gate, run as their hosts would run them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from opcheck.cli.config import load_config
from opcheck.cli.gate.patterns import matching
from opcheck.cli.gate.settings import read_settings
from opcheck.conformance.registry import load_specs

yaml = pytest.importorskip("yaml")

CHECKOUT = Path(__file__).parents[3]
WORKFLOWS = [
    *CHECKOUT.glob(".github/workflows/*.yml"),
    *CHECKOUT.glob("examples/*/.github/*/*.yml"),
]
# A shell that read this as code would leave a file behind.
CODE_LIKE = "$(touch${IFS}ran)`touch${IFS}ran`'\";"


def read(path):
    return yaml.safe_load((CHECKOUT / path).read_text())


def run_script(script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = {**os.environ, "PATH": path, **{k: str(v) for k, v in variables.items()}}
    bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    return subprocess.run(bash, env=environ, capture_output=True, text=True)


def test_no_expression_is_pasted_into_a_script():
    jobs = [job for workflow in WORKFLOWS for job in read(workflow)["jobs"].values()]
    steps = [step for host in [read("action.yml")["runs"], *jobs] for step in host["steps"]]
    scripts = [step["run"] for step in steps if "run" in step]
    assert len(scripts) >= 4
    assert not [script for script in scripts if "${{" in script]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(["actionlint", *WORKFLOWS], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_action_reports_a_failure_and_runs_nothing_from_the_pull_request(project, tmp_path):
    project.git("update-ref", f"refs/remotes/origin/{CODE_LIKE}", "main")
    project.write("rfcs/new.md", "# A draft\n")
    event = {"pull_request": {"title": CODE_LIKE, "body": f"### PR Types\n{CODE_LIKE}"}}
    (tmp_path / "event").write_text(json.dumps(event))
    done = run_script(
        read("action.yml")["runs"]["steps"][-1]["run"],
        GITHUB_BASE_REF=CODE_LIKE,
        GITHUB_EVENT_PATH=tmp_path / "event",
        GITHUB_OUTPUT=tmp_path / "outputs",
        GITHUB_STEP_SUMMARY=tmp_path / "summary",
        RUNNER_TEMP=tmp_path,
        CONFIG=project.root / "opcheck.toml",
    )
    assert done.returncode == 1, done.stdout
    assert not list(tmp_path.rglob("ran"))
    assert "FAIL" in (tmp_path / "summary").read_text()
    pause = done.stdout.splitlines()[0].removeprefix("::stop-commands::")
    assert "::error file=rfcs/new.md" in done.stdout.split(f"\n::{pause}::\n")[1]
    reports = Path((tmp_path / "outputs").read_text().strip().removeprefix("reports="))
    assert {file.suffix for file in reports.iterdir()} == {
        ".json",
        ".md",
        ".html",
        ".xml",
        ".sarif",
    }


def test_the_action_asks_for_a_base_where_the_event_has_none(project):
    done = run_script(read("action.yml")["runs"]["steps"][-1]["run"], EVENT_BASE="0" * 40)
    assert done.returncode == 2
    assert "Set the input 'base'" in done.stdout


def test_the_gitlab_job_keeps_the_gates_verdict_and_runs_nothing_from_the_description(project):
    job = read("examples/gitlab-ci.yml")["opcheck"]
    done = run_script(
        "\n".join(job["script"]),
        CI_MERGE_REQUEST_DIFF_BASE_SHA=project.git("rev-parse", "main"),
        CI_MERGE_REQUEST_DESCRIPTION=CODE_LIKE,
    )
    assert done.returncode == 1, done.stderr
    assert not (project.root / "ran").exists()
    assert "PR description" in (project.root / job["artifacts"]["reports"]["junit"]).read_text()


def test_each_hook_is_a_command_that_tells_good_from_bad(project, monkeypatch):
    lint, gate = (
        [*hook["entry"].split()[1:], *hook.get("args", ())]
        for hook in read(".pre-commit-hooks.yaml")
    )
    project.git("update-ref", "refs/remotes/origin/main", "main")
    monkeypatch.setenv("GIT_DIR", str(project.root / ".git"))  # As git sets it for a hook.
    monkeypatch.chdir("kernels")
    assert project.invoke(*gate).exit_code == 0
    project.write("rfcs/new.md", "# A draft\n")
    assert project.invoke(*gate).exit_code == 1
    assert project.invoke(*lint, "../rfcs/new.md").exit_code == 1


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_example_passes_and_fails_as_its_readme_says(project):
    shutil.copytree(CHECKOUT / "examples/project", project.root, dirs_exist_ok=True)
    config = (project.root / "opcheck.toml").read_text()
    project.write("opcheck.toml", config.replace("[speed]", 'level = "quick"'))
    outcome = project.gate()
    assert outcome.status == 0, outcome.text
    assert [outcome.step(kind).status for kind in ("build", "kernel", "claims", "rfc")] == [
        "pass"
    ] * 4
    project.make_base()
    source = (project.root / "kernels/i0e.cpp").read_text()
    project.write("kernels/i0e.cpp", source.replace("1e-18L", "1e-9L"))
    outcome = project.gate()
    assert outcome.status == 1
    assert [claim.value for claim in outcome.result.report.broken_claims] == ["float64"]


def test_opcheck_gates_every_file_and_dtype_of_its_own_kernels():
    kernels = read_settings(load_config(CHECKOUT / "opcheck.toml"), CHECKOUT.resolve()).kernels
    files = [
        file.relative_to(CHECKOUT).as_posix()
        for file in CHECKOUT.glob("kernels_native/**/*")
        if file.suffix in (".py", ".h", ".cpp", ".cu", ".cuh")
    ]
    gated = matching([path for kernel in kernels for path in kernel.paths], files)
    assert set(files) - set(gated) == set()
    specs = load_specs()
    for kernel in kernels:
        assert set(kernel.listed["dtypes"]) == set(specs[kernel.op].dtypes), kernel.op


@pytest.mark.parametrize(("start", "base"), [("main", None), ("1" * 40, "origin/trunk")])
def test_the_action_finds_a_base_after_a_force_push(project, tmp_path, start, base):
    start = project.git("rev-parse", start)
    script = read("action.yml")["runs"]["steps"][-1]["run"]
    done = run_script(
        f'opcheck() {{ echo "$@"; }}\n{script}',
        EVENT_BASE=start,
        DEFAULT_BRANCH="trunk",
        GITHUB_REF="refs/heads/work",
        GITHUB_OUTPUT=tmp_path / "outputs",
        RUNNER_TEMP=tmp_path,
        STRICT="--strict",
    )
    assert f"gate --base={base or start} --strict " in done.stdout
