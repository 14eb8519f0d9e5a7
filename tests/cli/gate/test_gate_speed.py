"""The speed check's logic. speed_check_benchmark.py measures how it copes with noise."""

import math
import random
import shutil

import pytest

from opcheck.conformance.timing import paired
from opcheck.conformance.timing.paired import median_interval

# Thousands of times the cost of doubling, so that no load on the machine can hide it.
SLOW = ("import time", "time.sleep(0.004)")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture
def timed(project, monkeypatch):
    monkeypatch.setattr(paired, "_LOOKS", (6,))
    monkeypatch.setattr(paired, "_TURNS", 2)
    project.configure('dtypes = ["float64"]\n[speed]', paths='["kernels"]')
    project.make_base()
    return project


def test_the_interval_is_the_sign_tests():
    # Of 20 tosses, at most 5 are heads with a chance of 0.0207, and at most 6 with 0.0577.
    assert median_interval(range(20, 0, -1), 0.025) == (6, 15)
    assert median_interval([1.0] * 5, 0.025) == (0, math.inf)


def test_the_interval_keeps_its_risk_under_heavy_tails():
    rng = random.Random(0)
    samples = ([rng.lognormvariate(0, 3) for _ in range(12)] for _ in range(4000))
    assert sum(median_interval(sample, 0.025)[0] > 1 for sample in samples) <= 0.025 * 4000


def test_a_slower_kernel_fails_and_a_faster_one_passes(timed):
    timed.kernel(*SLOW, "return x + x")
    outcome = timed.gate()
    assert (outcome.status, outcome.step("speed").status) == (1, "fail")
    assert "float64, case shapes/1:" in outcome.text
    timed.make_base()
    timed.kernel("return x + x")
    outcome = timed.gate()
    assert (outcome.status, outcome.result.speeds[0].status) == (0, "ok")
    assert timed.git("status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize("route", ["path", "finder"])
def test_the_base_imports_its_own_modules_where_the_heads_are_installed(
    timed, monkeypatch, tmp_path, route
):
    timed.kernel("return x + x", path="kernels/library/inner.py")
    timed.write("kernels/library/__init__.py", "from .inner import twice\n")
    source = "from library import twice\n"
    if route == "path":
        monkeypatch.syspath_prepend(timed.root / "kernels")
    else:
        # As some editable installs do: a finder that knows the head's folder.
        folder = str(timed.root / "kernels")
        (tmp_path / "editable.py").write_text(
            "import sys\nfrom importlib.machinery import PathFinder\n"
            "class Finder:\n"
            "    def find_spec(name, path, target=None):\n"
            f"        return PathFinder.find_spec(name, path or [{folder!r}])\n"
            "sys.meta_path.append(Finder)\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        source = f"import editable\n{source}"
    timed.write("entry.py", source)
    config = (timed.root / "opcheck.toml").read_text()
    timed.write("opcheck.toml", config.replace("kernels/twice.py", "entry.py"))
    timed.make_base()
    timed.kernel(*SLOW, "return x + x", path="kernels/library/inner.py")
    assert timed.gate().step("speed").status == "fail"


@needs_compiler
def test_the_base_is_built_beside_the_head(timed):
    timed.cpp_kernel(2)
    timed.configure(f'dtypes = ["float64"]\nbuild = "{timed.compile}"\n[speed]')
    timed.make_base()
    timed.cpp_kernel("({ for (volatile int k = 0; k < 500; k = k + 1); 2; })")
    outcome = timed.gate()
    assert [outcome.step(kind).status for kind in ("kernel", "speed")] == ["pass", "fail"]


@needs_compiler
@pytest.mark.parametrize(
    ("factor", "problem"), [("2", "overwrote"), ("2 /* same code */", "head's")]
)
def test_a_binary_that_both_sides_share_is_an_error(timed, tmp_path, factor, problem):
    shared = str(tmp_path / "shared.so")
    timed.cpp_kernel("(i < 0 ? 1 : 2)" if problem == "overwrote" else 2, shared)
    timed.configure(f'build = "{timed.compile.replace("kernels/twice.so", shared)}"\n[speed]')
    timed.make_base()
    timed.cpp_kernel(factor, shared)
    outcome = timed.gate()
    assert outcome.status == 2
    assert problem in outcome.step("speed").summary


@pytest.mark.parametrize("source", ["def twice(x:\n", "def twice(x):\n    raise ValueError\n"])
def test_a_change_that_mends_a_broken_base_passes_with_a_notice(timed, source):
    timed.write("kernels/twice.py", source)
    timed.make_base()
    timed.kernel("return x + x")
    outcome = timed.gate()
    assert (outcome.status, outcome.step("speed").status) == (0, "skip")
    assert "is unchecked: the base does not run" in outcome.notices


def test_a_wrong_kernel_is_not_timed(timed):
    timed.kernel("return x")
    assert timed.gate().step("speed").summary == "not timed until it conforms"


def test_a_built_in_operator_is_timed_on_a_workload_of_bench_that_is_cut_to_size(timed):
    entry = 'op = "i0e"\nimpl = "kernels/i0e.py:i0e"\nlevel = "quick"\ndtypes = ["float64"]\n'
    timed.write("opcheck.toml", f"[[kernels]]\n{entry}[speed]\nlimit = 1000")
    timed.write("kernels/i0e.py", "from scipy.special import i0e\n")
    timed.make_base()
    timed.append("kernels/i0e.py", "# A comment.\n")
    outcome = timed.gate()
    assert outcome.status == 0
    assert outcome.result.speeds[0].workload.startswith("float64, 500,000 in ±30 (")


def test_pip_installs_the_base_apart_and_the_base_imports_that(timed, tmp_path, monkeypatch):
    # In place of pip, which takes seconds: a script that lays out the same files.
    timed.write(
        "install.sh",
        f'site=${{PIP_TARGET:-{tmp_path}/site}}; info="$site/fast-1.dist-info"; mkdir -p "$info"\n'
        'cp kernels/twice.py "$site/fast.py"; echo "fast.py,," >"$info/RECORD"\n'
        'echo "Name: fast" >"$info/METADATA"; echo {} >"$info/direct_url.json"\n',
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    timed.configure('dtypes = ["float64"]\nbuild = "sh install.sh"\n[speed]')
    config = (timed.root / "opcheck.toml").read_text()
    timed.write("opcheck.toml", config.replace("kernels/twice.py:", "fast:"))
    timed.make_base()
    timed.kernel(*SLOW, "return x + x")
    assert timed.gate().step("speed").status == "fail"
    assert "sleep" in (tmp_path / "site/fast.py").read_text()
