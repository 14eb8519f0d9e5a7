"""What the gate leaves behind: in its comment, and on disk when it is stopped."""

import os
import signal
import subprocess
import sys

from opcheck.reports.rendering import render


def test_the_comment_has_no_row_for_a_passing_build(project):
    project.configure('build = "echo compiling"', top="numbers = false")
    result = project.gate().result
    assert "echo compiling" in render(result, "text")
    assert "echo compiling" not in render(result, "markdown")


def test_sigterm_leaves_no_copy_of_the_base(project, tmp_path):
    """Only the base's build finds no .git. It has the gate stopped, and waits for that."""
    project.configure('build = "test -d .git || (kill $PPID; sleep 60)"')
    project.make_base()
    project.kernel("return 2 * x")
    (scratch := tmp_path / "scratch").mkdir()
    done = subprocess.run(
        [sys.executable, "-m", "opcheck.cli", "gate", "--base", "main", "--jobs", "1"],
        env={**os.environ, "TMPDIR": str(scratch)},
        capture_output=True,
        timeout=50,
    )
    assert (done.returncode, done.stderr) == (128 + signal.SIGTERM, b"")
    assert list(scratch.iterdir()) == []
