"""The gate judges the code that the change holds: all of it, and no other copy."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from opcheck.cli.gate.git import Change
from opcheck.cli.gate.selection.imports import ImportGraph

QUIET = "numbers = false"
FILE_PROTOCOL = ("-c", "protocol.file.allow=always")


@pytest.fixture
def project(project):
    project.configure(top=QUIET)
    project.make_base()
    return project


def test_a_module_that_the_kernel_imports_at_any_depth_selects_it(project):
    project.write("kernels/outer.py", "from tables.inner import FACTOR\n")
    project.write("tables/inner.py", "FACTOR = 2\n")
    project.kernel("from outer import FACTOR", "return FACTOR * x")
    project.make_base()
    project.write("tables/inner.py", "FACTOR = 3\n")
    outcome = project.gate()
    assert outcome.verdict == (1, "FAIL")
    assert "it needs tables/inner.py, which changed" in outcome.text


def test_a_module_that_the_spec_imports_selects_its_kernel(project):
    project.write("constants.py", "TWO = 2\n")
    project.replace("spec.py", "2 * case", "constants.TWO * case")
    project.replace("spec.py", "import numpy", "import constants\nimport numpy")
    project.make_base()
    project.write("constants.py", "TWO = 4\n")
    outcome = project.gate()
    assert outcome.verdict == (1, "FAIL")
    assert "its spec changed" in outcome.text


@pytest.mark.parametrize(
    ("source", "needed"),
    [
        ("import lib.deep", {"lib/__init__.py", "lib/deep.py", "lib/last.py"}),
        ("def f():\n    from lib import last", {"lib/__init__.py", "lib/last.py"}),
        ("from . import sibling", {"k/sibling.py"}),
        ("importlib.import_module('lib.last')", {"lib/__init__.py", "lib/last.py"}),
        ("np.load(here / 'table.npy')", {"data/table.npy"}),
        ("load(sources=['op.cpp'])", {"k/op.cpp", "include/op.h"}),
        ("import math, numpy", set()),
    ],
)
def test_imports_includes_and_named_files_are_followed(tmp_path, source, needed):
    files = {
        "k/main.py": source,
        "k/op.cpp": '#include "op.h"\n',
        "lib/deep.py": "from .last import x\n",
        **dict.fromkeys(["k/sibling.py", "lib/__init__.py", "lib/last.py", "lib/math.py"], ""),
        **dict.fromkeys(["data/table.npy", "include/op.h"], ""),
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    assert ImportGraph(tmp_path, files).needs(["k/main.py"]).files - {"k/main.py"} == needed


def test_an_import_by_a_computed_name_may_need_any_python_file(tmp_path):
    (tmp_path / "main.py").write_text("importlib.import_module(f'backend_{name}')\n")
    needs = ImportGraph(tmp_path, ["main.py"]).needs(["main.py"])
    assert needs.among(["backend_a.py", "README.md"]) == ["backend_a.py"]


@pytest.fixture
def installed(project, tmp_path, monkeypatch):
    """A package under src/, of which a good copy is installed."""
    project.write("src/fast/__init__.py", "from fast.inner import twice\n")
    project.kernel("return x + x", path="src/fast/inner.py")
    project.configure(top=QUIET, paths='["src"]')
    project.replace("opcheck.toml", "kernels/twice.py:", "fast:")
    project.make_base()
    shutil.copytree(project.root / "src", tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    project.kernel("return 3 * x", path="src/fast/inner.py")
    return project


def test_the_checkout_wins_over_an_installed_copy_and_the_report_says_so(installed):
    outcome = installed.gate()
    assert outcome.verdict == (1, "FAIL")
    assert "Loaded src/fast/__init__.py, src/fast/inner.py" in outcome.step("kernel").lines


def test_an_installed_copy_that_the_checkout_cannot_replace_is_an_error(installed, tmp_path):
    (tmp_path / "site/fast/generated.py").write_text("")
    outcome = installed.gate()
    assert (outcome.status, outcome.judged) == (2, [])
    assert "differs from the checkout in src/fast/inner.py" in outcome.step("kernel").summary


@pytest.mark.parametrize("changed", ["scipy/special/i0e.py", "scipy/special/i0e.cpp"])
def test_a_frameworks_own_operator_is_not_judged_from_another_build(project, changed):
    entry = 'op = "i0e"\nbackend = "scipy"\npaths = ["scipy"]\nbuild = "true"\n'
    project.write("opcheck.toml", f"[[kernels]]\n{entry}")
    project.make_base()
    project.write(changed, "\n")
    outcome = project.gate()
    assert (outcome.status, outcome.judged) == (2, [])
    assert "scipy is loaded from" in outcome.step("kernel").summary


@pytest.fixture
def nested(project, tmp_path):
    """A change that breaks the kernel through its submodule."""
    library = type(project)(tmp_path / "library")
    library.write("factor.py", "ONE = 1\nFACTOR = 2\n")
    library.git("init", "-q")
    library.commit()
    project.git(*FILE_PROTOCOL, "submodule", "add", library.root.as_uri(), "library")
    project.kernel("from library.factor import FACTOR", "return FACTOR * x")
    project.make_base()
    library.write("factor.py", "ONE = 1\nFACTOR = 3\n")
    library.commit()
    project.git(*FILE_PROTOCOL, "submodule", "update", "--remote")
    project.commit()
    return project


def cloned(project, monkeypatch, *options):
    folder = project.root.parent / "clone"
    project.git(*FILE_PROTOCOL, "clone", "-q", *options, project.root.as_uri(), folder)
    monkeypatch.chdir(folder)
    return type(project)(folder)


def test_only_the_changed_lines_of_a_submodule_count(nested):
    assert Change.since("main", nested.root).lines("library/factor.py") == {2}


def test_a_changed_submodule_that_is_not_checked_out_is_an_error(nested, monkeypatch):
    outcome = cloned(nested, monkeypatch).gate(base="origin/main", commit=False)
    assert outcome.status == 2
    assert "submodules: recursive" in outcome.step("submodule").summary


def test_a_missing_submodule_that_no_kernel_can_need_is_a_notice(nested, monkeypatch):
    nested.kernel("return x + x")
    nested.commit()
    outcome = cloned(nested, monkeypatch).gate(base="origin/main", commit=False)
    assert outcome.status == 0
    assert "The submodule library is unchecked" in outcome.notices


def test_a_shallow_submodule_is_judged_and_its_lines_get_a_remedy(nested, monkeypatch):
    clone = cloned(nested, monkeypatch, "--recurse-submodules", "--shallow-submodules")
    clone.append("opcheck.toml", '[coverage]\nreports = ["c.xml"]\n')
    outcome = clone.gate(base="origin/main", commit=False)
    assert outcome.step("kernel").status == "fail"
    assert "git fetch --unshallow" in outcome.step("coverage").summary


@pytest.mark.parametrize(("pushed", "here", "status"), [(3, 2, 1), (2, 3, 0)])
def test_the_hook_judges_the_pushed_ref(project, monkeypatch, pushed, here, status):
    project.kernel(f"return {pushed} * x")
    project.commit()
    commit = project.git("rev-parse", "HEAD")
    monkeypatch.setenv("PRE_COMMIT_TO_REF", commit)
    if status:
        project.git("checkout", "-q", "main")
    project.kernel(f"return {here} * x")
    outcome = project.gate(commit=False)
    assert (outcome.status, outcome.result.head) == (status, commit)
    assert outcome.judged == ["kernels/twice.py:twice"]


def test_the_gate_leaves_gits_index_alone(project):
    os.utime("spec.py", (0, 0))
    index = project.root / ".git/index"
    before = index.read_bytes(), index.stat().st_mtime_ns
    assert project.gate(commit=False).result.changed == ()
    assert project.gate("--head", "HEAD", commit=False).result.changed == ()
    assert (index.read_bytes(), index.stat().st_mtime_ns) == before


def test_annotations_count_paths_from_the_root_and_give_the_description_no_file(project):
    (project.root / "sub").mkdir()
    project.git("mv", "kernels", "spec.py", "opcheck.toml", "sub")
    project.make_base()
    project.kernel("return 3 * x", path="sub/kernels/twice.py")
    project.write("sub/rfcs/new.md", "# A draft\n")
    words = ("--config", "sub/opcheck.toml", "--pr-body", "-", "--output", "out/gate.json")
    project.gate(*words, input="Words.")
    github = project.invoke("report", "out/gate.json", "--format", "github").stdout
    files = {line.split("file=")[1].split(",")[0] for line in github.split("\n") if "file=" in line}
    sarif = json.loads(project.invoke("report", "out/gate.json", "--format", "sarif").stdout)
    places = [place for found in sarif["runs"][0]["results"] for place in found["locations"]]
    uris = {place["physicalLocation"]["artifactLocation"]["uri"] for place in places}
    assert files == uris == {"sub/kernels/twice.py", "sub/rfcs/new.md"}
    assert "PR description, line 1" in github


@pytest.mark.parametrize("file", ["kernels/helper.py", "known.toml", "body.md", "rfcs/new.md"])
def test_the_report_never_replaces_an_untracked_input(project, file):
    project.configure(top='baseline = "known.toml"')
    project.write(file, "version = 1\n")
    project.write("body.md", "version = 1\n")
    outcome = project.gate("--pr-body", "body.md", "--output", file, commit=False)
    assert "would replace the input" in outcome.error
    assert (project.root / file).read_text() == "version = 1\n"


def test_a_build_that_never_ends_is_stopped_with_all_that_it_started(project):
    build = "mkdir -p out; sleep 600 & echo $! >out/pid; echo compiling; wait"
    project.configure(f'build = "{build}"\nbuild_timeout = 1')
    outcome = project.gate()
    assert (outcome.status, outcome.step("build").log) == (1, "compiling")
    assert "Raise `build_timeout`" in outcome.step("build").summary
    state = Path("/proc", (project.root / "out/pid").read_text().strip(), "cmdline")
    for _ in range(200):
        if not state.exists() or not state.read_bytes():
            return
        time.sleep(0.05)
    pytest.fail("the build's child lives on")
