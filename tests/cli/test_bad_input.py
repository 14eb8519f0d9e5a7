"""Bad input gets a message and exit status 2, and costs no file."""

import errno
import os
import resource
import subprocess
import sys
import threading
import time
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main, output
from opcheck.conformance import UsageError, runner
from opcheck.conformance.engine import request
from opcheck.conformance.engine.suite import drawing
from opcheck.conformance.files import limits
from opcheck.conformance.model.deadline import time_limit

SPEC = """
import itertools, time, numpy as np
from opcheck.conformance import Case, Expected, Output, Spec

def few(draw):
    yield Case((draw.values(3),))

def exact(case):
    return [Expected("output", 2.0 * case.arrays[0], scale=1, standard=1, tight=1)]

def outputs(case):
    return [Output(case.arrays[0].shape, case.arrays[0].dtype.name)]

{more}
spec = Spec(name="double", arguments=("x",), dtypes=("float32", "float64"), families=(few,),
            outputs=outputs, reference=exact)
"""
RUN = "run double --spec spec.py --impl k.py:f --jobs 1"


@pytest.fixture
def opcheck(tmp_path, monkeypatch, no_torch):
    monkeypatch.chdir(tmp_path)
    Path("spec.py").write_text(SPEC.format(more=""))
    Path("k.py").write_text("def f(x): return 2 * x")
    return lambda words: CliRunner().invoke(main, words.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        (RUN, "k.py"),
        (RUN, "spec.py"),
        (RUN, "link"),
        (RUN, "hard"),
        (RUN, "helper.py"),
        (RUN, "opcheck.toml"),
        (f"{RUN} --baseline known.toml", "known.toml"),
        (f"{RUN} --rfc design.md", "design.md"),
        ("replay double/scipy/float32/cpu/eager/forward/few/0 --script --impl k:f", "k.py"),
        ("sweep i0 --dtype float16 --impl k.py:f", "k.py"),
        ("bench i0 --impl k:f", "k.py"),
    ],
)
def test_the_report_replaces_no_input(opcheck, command, victim):
    for name in ("helper.py", "opcheck.toml", "known.toml", "design.md"):
        Path(name).write_text("# mine")
    os.symlink("k.py", "link")
    os.link("k.py", "hard")
    before = Path(victim).read_bytes()
    outcome = opcheck(f"{command} --output {victim}")
    assert (outcome.exit_code, Path(victim).read_bytes()) == (2, before)
    assert "would replace" in outcome.stderr


@pytest.mark.parametrize(
    "option", ["--output k.py/report", "--update-baseline --reason x --baseline k.py/known"]
)
def test_a_file_that_cannot_be_written_is_found_before_the_run(opcheck, monkeypatch, option):
    monkeypatch.setattr(runner, "run", None)
    outcome = opcheck(f"{RUN} {option}")
    assert outcome.exit_code == 2
    assert "cannot write k.py/" in outcome.stderr


@pytest.mark.parametrize("option", ["--output new", "--update-baseline --reason x --baseline new"])
def test_a_late_failure_to_write_keeps_the_verdict(opcheck, monkeypatch, option):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(output.os, "replace", full)
    outcome = opcheck(f"{RUN} {option}")
    assert outcome.exit_code == 2
    assert "PASS 16 pass" in outcome.output
    assert "cannot write new: No space left" in outcome.stderr


def test_an_update_keeps_what_another_wrote_during_its_run(opcheck, monkeypatch):
    Path("k.py").write_text("def f(x): return 3 * x")
    update, run = f"{RUN} --update-baseline --baseline known.toml", runner.run

    def overtaken(*arguments, **options):
        monkeypatch.setattr(runner, "run", run)
        assert opcheck(f"{update} --reason second --dtype float64").exit_code == 0
        return run(*arguments, **options)

    monkeypatch.setattr(runner, "run", overtaken)
    assert opcheck(f"{update} --reason first --dtype float32").exit_code == 0
    entries = tomllib.loads(Path("known.toml").read_text())["known"]
    assert [entry["reason"] for entry in entries] == ["second", "first"]


def test_the_lock_on_a_file_outlives_its_replacement(tmp_path):
    path = tmp_path / "count"

    def add():
        for _ in range(20):
            with output.locked(path):
                output.write_file(path, path.read_text() + "x")

    threads = [threading.Thread(target=add) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert path.read_text() == "x" * 80


@pytest.mark.parametrize(
    ("file", "text", "command"),
    [
        ("k.py", r'raise ValueError("\x1b[2J")', RUN),
        ("spec.py", r'raise ValueError("\x1b[2J")', RUN),
        ("k.py", r'def f(x): raise NotImplementedError("\x1b[2J")', RUN),
        ("k.py", r'def f(x): raise ValueError("\x1b[2J\0")', f"{RUN} --format github"),
        ("opcheck.toml", r'"\u001b[2J" = 1', "new i0 --rfc"),
    ],
)
def test_no_escape_sequence_reaches_the_terminal(opcheck, file, text, command):
    Path(file).write_text(text)
    outcome = CliRunner().invoke(main, command.split(), color=True)
    assert r"\x1b[2J" in outcome.output
    assert not {"\x1b", "\0"} & set(outcome.output)


@pytest.mark.parametrize("line", ["raise Mute", "def f(x): raise Mute"])
def test_an_exception_may_have_no_text(opcheck, line):
    Path("k.py").write_text(f"class Mute(Exception):\n    def __str__(self): 1 / 0\n{line}")
    outcome = opcheck(RUN)
    assert outcome.exit_code == (1 if "def" in line else 2)
    assert "Mute: (its message cannot be read)" in outcome.output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "1" * 5000, "too many digits"),
        ("version = 0x" + "f" * 5000, "too many digits"),
        ("a" + ".a" * 30_000 + " = 1", "more than 50 parts"),
        ("[a" + ' . "\\""' * 30_000 + "]", "more than 50 parts"),
    ],
    ids=["brackets", "digits", "hexadecimal", "dotted key", "quoted parts"],
)
@pytest.mark.parametrize("command", [f"{RUN} --baseline opcheck.toml", "new i0 --rfc"])
def test_toml_past_a_limit_is_refused(opcheck, text, message, command):
    Path("opcheck.toml").write_text(text)
    outcome = opcheck(command)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


@pytest.mark.parametrize(
    "command",
    [
        "report huge.py",
        f"{RUN} --baseline huge.py",
        f"{RUN} --baseline /dev/zero",
        f"{RUN} --impl huge.py:f",
        f"{RUN} --spec huge.py",
        "sweep i0 --dtype float16 --backend scipy --checkpoint huge.py",
        f"{RUN} --timeout 1e300",
        f"{RUN} --jobs 1000000000",
    ],
)
def test_what_is_too_large_is_refused_with_the_limit(opcheck, command):
    with open("huge.py", "wb") as file:
        file.truncate(8 << 30)
    outcome = opcheck(command)
    assert outcome.exit_code == 2
    assert "the limit" in outcome.stderr or "at most" in outcome.stderr


@pytest.mark.parametrize(
    ("objects", "message"),
    [(None, "larger than 512 MiB"), (11_000_000, "10,000,000 arrays"), (3_000_000, "is damaged")],
)
def test_a_monstrous_report_is_refused_within_3_gb(tmp_path, objects, message):
    path = tmp_path / "report.json" if objects else Path("/dev/zero")
    if objects:
        path.write_text('{"version": 1, "seed": 0, "results": [' + "{}," * objects + "{}]}")
    done = subprocess.run(
        [sys.executable, "-m", "opcheck.cli", "report", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["new softsign --output -", "report v1/run.json"])
def test_a_full_disk_under_standard_output_is_an_error_and_no_traceback(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "opcheck.cli", *command.split()],
            cwd=Path(__file__).parents[1] / "stored",
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("def exact(case): time.sleep(600)", "no answer within 0.5 s"),
        ("def few(draw): time.sleep(600); yield", "family 'few' of double took more than 0.5 s"),
        ("def outputs(case):\n    while True: time.sleep(0.01)", "took more than 0.5 s"),
        ("few = lambda draw: itertools.repeat(Case((np.ones(1),)))", "more than 500 cases"),
        ("few = lambda draw: itertools.repeat(Case((np.ones(9999),)))", "below level deep"),
    ],
    ids=["reference", "drawing", "outputs", "endless family", "endless large family"],
)
def test_a_spec_that_never_ends_is_stopped(opcheck, monkeypatch, more, message):
    monkeypatch.setattr(request.Request, "spec_timeout", lambda *_: 0.5)
    monkeypatch.setattr(drawing, "MOST_CASES_IN_A_FAMILY", 500)
    monkeypatch.setattr(drawing, "MOST_BYTES_IN_A_FAMILY", 1 << 20)
    Path("spec.py").write_text(SPEC.format(more=more))
    outcome = opcheck(RUN)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


def test_the_limit_that_ran_out_is_the_one_named():
    with (
        pytest.raises(UsageError, match="outer took"),
        time_limit(0.1, "outer"),
        time_limit(60, "inner"),
    ):
        time.sleep(60)


def test_the_manual_gives_each_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    figures = [f"{size >> 20} MiB" for size in limits.MOST_BYTES.values()]
    for name, value in vars(limits).items():
        if name.startswith(("MOST_", "LONGEST_")) and isinstance(value, int):
            figures.append(f"{value >> 30} GiB" if "BYTES" in name else f"{value:,}")
    assert [figure for figure in figures if figure not in page] == []
