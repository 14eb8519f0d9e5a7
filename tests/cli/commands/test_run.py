import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import backends
from opcheck.reports.rendering import render
from opcheck.reports.storage import read

QUICK = ["--level", "quick", "--dtype", "float32", "--jobs", "1"]
KERNELS = """
import os, time
from opcheck.kernels_native import ormqr
print("noise on import")

def right(input, tau, other, **form):
    print("noise")
    return ormqr(input, tau, other, **form)

def never_transposes(input, tau, other, *, left=True, transpose=False):
    return ormqr(input, tau, other, left=left)

def shouts(*arrays, **form):
    raise ValueError("[bold red]\\x1b[2J")

def hangs(*arrays, **form):
    open("pid", "w").write(str(os.getpid()))
    os.rename("pid", "started")
    time.sleep(600)
"""


@pytest.fixture
def opcheck(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kernels.py").write_text(KERNELS)
    return lambda *words: CliRunner().invoke(main, words, catch_exceptions=False)


def test_the_native_kernel_passes_at_tight_bounds_with_torch_beside_it(opcheck):
    pytest.importorskip("torch")
    done = opcheck("run", "ormqr", "--dtype", "complex64", "--format", "json")
    assert done.exit_code == 0
    document = json.loads(done.stdout, parse_constant=pytest.fail)
    passed = [r for r in document["results"] if r["status"] == "pass"]
    assert document["summary"]["pass"] == len(passed)
    assert len({(r["mode"], r["check"]) for r in passed}) == 6
    assert max(len(r["shapes"][0]) for r in passed) > 9
    forward = [r for r in passed if r["check"] == "forward"]
    assert min(r["bound"] for r in forward) == 5
    assert all(r["torch_error"] is not None for r in forward if "@" not in r["id"])
    assert len({r["id"] for r in document["results"]}) == len(document["results"])


def test_without_torch_it_says_what_it_left_out(opcheck, no_torch):
    done = opcheck("run", "ormqr", *QUICK)
    assert done.exit_code == 0
    assert "Left out the second reference: torch is not installed" in done.stdout


def test_a_failure_shows_a_small_input_that_replay_fails_on_too(opcheck, no_torch):
    done = opcheck("run", "ormqr", "--impl", "kernels.py:never_transposes", "--seed", "3", *QUICK)
    assert done.exit_code == 1
    *_, cause, _ = done.stdout.split("\n\n")
    assert cause.startswith("FAIL wrong output")
    assert all(word in cause for word in ("transpose=True", "input=[[", "got ", "exact "))
    *others, command = cause.splitlines()
    assert all(len(line) <= 80 for line in others)
    assert "\x1b" not in done.stdout

    again = opcheck(*command.split()[1:])
    assert again.exit_code == 1
    assert "FAIL wrong output" in again.stdout
    script = opcheck(*command.split()[1:], "--script").stdout
    assert "result:" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_json_is_all_that_stdout_holds_and_reads_back_whole(opcheck, no_torch):
    impl = ["--impl", "kernels.py:never_transposes"]
    text = opcheck("run", "ormqr", *impl, "--format", "json", *QUICK).stdout
    report = read(text.encode())
    assert report.causes
    assert render(report, "json") == text


def test_a_kernels_message_cannot_drive_the_terminal(opcheck, no_torch):
    done = opcheck("run", "ormqr", "--impl", "kernels.py:shouts", *QUICK)
    assert r"[bold red]\x1b[2J" in done.stdout


def test_a_baseline_turns_the_run_green(opcheck, no_torch):
    words = [
        "run",
        "ormqr",
        "--impl",
        "kernels.py:never_transposes",
        "--baseline",
        "b.toml",
        *QUICK,
    ]
    assert opcheck(*words).exit_code == 2
    assert opcheck(*words, "--update-baseline", "--reason", "known").exit_code == 0
    done = opcheck(*words)
    assert (done.exit_code, "known wrong output" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run orqmr", "Did you mean 'ormqr'?"),
        ("rnu ormqr", "Did you mean 'run'?"),
        ("run", "Name the operators"),
        ("run ormqr --dtype flaot32", "Did you mean 'float32'?"),
        ("run ormqr --dtype float16", "float16 is no dtype of ormqr"),
        ("run ormqr --backend troch", "Did you mean 'torch'?"),
        ("run ormqr --backend torch", "torch is not installed"),
        ("run ormqr --device cuda", "unavailable"),
        ("run ormqr --backend scipy --check grad", "NumPy has no gradients"),
        ("run ormqr --impl kernels.py:rihgt", "Did you mean 'right'?"),
        ("run ormqr --impl kernel.py:right", "Did you mean 'kernels.py'?"),
        ("run ormqr --impl kernels.py", "FILE.py:FUNC"),
        ("run ormqr --impl scipy.linlag:qr", "Did you mean 'scipy.linalg'?"),
        ("run ormqr --impl broken.py:f", "broken.py failed to import: ModuleNotFoundError"),
        ("run ormqr --impl aborts.py:f", "failed to import: its process died of SIGABRT"),
        ("run ormqr --spec kernels.py", "defines no operator"),
        ("run ormqr --jobs 0", "at least 1"),
        ("run ormqr --timeout nan", "positive number"),
        ("run ormqr --update-baseline", "needs --baseline FILE and --reason"),
        ("replay ormqr/native", "is no case id"),
        ("replay ormqr/native/float32/cpu/eager/forward/shapes/999", "has no case 999"),
        ("replay ormqr/native/float32/cpu/eager/forward/shape/0", "Did you mean 'shapes'?"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(opcheck, no_torch, words, message):
    Path("broken.py").write_text("import no_such_module")
    Path("aborts.py").write_text("import os; os.abort()")
    done = opcheck(*words.split())
    assert done.exit_code == 2
    assert message in done.stderr


def test_list_names_each_operator_with_its_signature(opcheck):
    assert "ormqr(input, tau, other, *, left=True, transpose=False)" in opcheck("list").stdout
    listed = json.loads(opcheck("list", "--format", "json").stdout)
    assert listed["backends"].keys() == backends.BACKENDS.keys()


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_worker_outlives_an_interrupted_run(opcheck, sent, status):
    words = ["run", "ormqr", "--impl", "kernels.py:hangs", *QUICK]
    process = subprocess.Popen(
        [sys.executable, "-m", "opcheck.cli", *words],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job starts with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )

    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def is_gone():
        try:
            os.kill(int(Path("started").read_text()), 0)
        except ProcessLookupError:
            return True
        return False

    wait_until(Path("started").exists)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate(timeout=25)[1]
    assert process.returncode == status
    wait_until(is_gone)


def test_help_imports_no_numerical_library_and_no_linter():
    code = (
        "import sys; from opcheck.cli import main; main(['--help'], standalone_mode=False);"
        "print({'numpy', 'torch', 'mpmath', 'opcheck.rfc_lint'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


@pytest.mark.parametrize(
    ("names", "status", "said"),
    [
        (["layer_norm"], 2, "layer_norm's reference is a formula"),
        (["norms"], 2, "reference is a formula"),
        (["norms", "erf"], 0, "Left out 6 operators"),
        (["norms", "erf", "rms_norm"], 2, "rms_norm's reference is a formula"),
    ],
)
def test_without_torch_only_a_broad_run_leaves_out_formulas(
    monkeypatch, no_torch, names, status, said
):
    monkeypatch.setattr("opcheck.conformance.registry.is_installed", lambda name: False)
    result = CliRunner().invoke(main, ["run", *names, "--backend", "scipy", *QUICK])
    assert (result.exit_code, said in (result.stderr if status else result.stdout)) == (
        status,
        True,
    )


def test_an_import_error_in_a_worker_shows_the_calls_that_led_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hardware.py").write_text("def ask():\n    return {}['sm']\n\nask()\n")
    (tmp_path / "k.py").write_text("import hardware\n")
    for impl in ("k.py:f", "k:f"):
        result = CliRunner().invoke(main, ["run", "i0e", "--impl", impl])
        assert result.exit_code == 2
        calls = [line.rpartition("/")[2] for line in result.stderr.splitlines() if "File" in line]
        assert calls == [
            'k.py", line 1, in <module>',
            'hardware.py", line 4, in <module>',
            'hardware.py", line 2, in ask',
        ]
