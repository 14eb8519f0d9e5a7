import os
import subprocess
import sys

import pytest

from opcheck.cli.gate.git import Change
from opcheck.cli.gate.patterns import matching


def test_outside_a_repository_it_names_the_remedy(project, monkeypatch, tmp_path):
    (tmp_path / "plain").mkdir()
    monkeypatch.chdir(tmp_path / "plain")
    outcome = project.gate(commit=False)
    assert outcome.status == 2
    assert "not in a git repository" in outcome.error
    assert "opcheck run" in outcome.error


def test_without_git_it_says_so(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = project.gate(commit=False)
    assert outcome.status == 2
    assert "cannot run git" in outcome.error


@pytest.mark.parametrize(
    ("ref", "remedy"),
    [("mainn", "Did you mean 'main'?"), ("v9", "git fetch"), ("--all", "git fetch"), ("", "fetch")],
)
def test_an_unknown_ref_gets_a_remedy(project, ref, remedy):
    outcome = project.gate(base=ref)
    assert outcome.status == 2
    assert f"unknown ref '{ref}'" in outcome.error
    assert remedy in outcome.error


@pytest.mark.parametrize("branches", ["--single-branch", "--no-single-branch"])
def test_a_shallow_clone_gets_a_remedy(project, monkeypatch, tmp_path, branches):
    project.commit()
    project.git("clone", "-q", "--depth=1", branches, project.root.as_uri(), tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    outcome = project.gate(base="origin/main", commit=False)
    assert outcome.status == 2
    assert "git fetch --unshallow" in outcome.error
    assert "fetch-depth: 0" in outcome.error


def test_unrelated_histories_are_refused(project):
    project.git("checkout", "-q", "--orphan", "alone")
    project.write("new", "")
    assert "share no history" in project.gate().error


def test_what_the_base_gained_since_is_no_part_of_the_change(project):
    project.git("checkout", "-q", "main")
    project.kernel("return 2 * x")
    project.commit()
    project.git("checkout", "-q", "work")
    project.write("README.md", "")
    assert project.gate().result.changed == ("README.md",)


def test_uncommitted_and_untracked_files_count_and_touched_ones_do_not(project):
    project.kernel("return 3 * x")
    project.write("notes.txt", "")
    project.write("out/ignored.txt", "")
    os.utime("spec.py", (0, 0))
    outcome = project.gate(commit=False)
    assert outcome.status == 1
    assert outcome.result.changed == ("kernels/twice.py", "notes.txt")


def test_a_renamed_kernel_with_spaces_and_chinese_in_its_name_is_judged(project):
    name = "kernels/加倍 [v2].py"
    project.git("mv", "kernels/twice.py", name)
    config = (project.root / "opcheck.toml").read_text()
    project.write(
        "opcheck.toml", config.replace("kernels/twice.py", name).replace("kernels/twice.*", name)
    )
    outcome = project.gate()
    assert (outcome.status, outcome.judged, outcome.notices) == (0, [f"{name}:twice"], "")


@pytest.mark.parametrize("command", [("rm", "-q"), ("mv", "--")])
def test_a_file_that_leaves_the_paths_checks_the_kernel_that_needed_it(project, command):
    project.write("kernels/factor.py", "FACTOR = 2\n")
    project.kernel("from factor import FACTOR", "return FACTOR * x")
    project.configure(paths='["kernels"]')
    project.make_base()
    project.git(*command, "kernels/factor.py", *["elsewhere.py"] * (command[0] == "mv"))
    assert project.gate().status == 1


def test_a_deleted_kernel_fails_until_its_entry_goes_too(project):
    project.git("rm", "-q", "kernels/twice.py")
    assert project.gate().status == 1
    project.write("opcheck.toml", 'rfcs = ["rfcs/**/*.md"]\n')
    outcome = project.gate()
    assert outcome.status == 0
    assert "removes the entry of twice" in outcome.notices


def test_a_change_behind_a_link_counts(project):
    project.git("mv", "kernels/twice.py", "real.py")
    (project.root / "kernels/twice.py").symlink_to("../real.py")
    project.make_base()
    project.kernel("return 3 * x", path="real.py")
    assert project.gate().status == 1


def test_files_in_a_submodule_count_and_the_base_has_its_own(project, tmp_path):
    library = type(project)(tmp_path / "library")
    library.write("factor.py", "FACTOR = 2\n")
    library.write("other.py", "")
    library.git("init", "-q")
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "library")
    project.make_base()
    inner = type(project)(project.root / "library")
    inner.write("factor.py", "FACTOR = 3\n")
    inner.commit()
    project.commit()
    change = Change.since("main", project.root)
    assert list(change.files) == ["library", "library/factor.py"]
    change.export_base(tmp_path / "base")
    assert (tmp_path / "base/library/factor.py").read_text() == "FACTOR = 2\n"


def test_a_project_in_a_subfolder_names_files_from_its_configuration(project, monkeypatch):
    (project.root / "sub").mkdir()
    project.git("mv", "kernels", "spec.py", "opcheck.toml", "sub")
    project.make_base()
    project.kernel("return 3 * x", path="kernels/twice.py")
    assert project.gate("--config", "sub/opcheck.toml").judged == []
    project.kernel("return 3 * x", path="sub/kernels/twice.py")
    monkeypatch.chdir("sub/kernels")
    assert project.gate().status == 1


def test_the_report_never_overwrites_a_tracked_file(project):
    outcome = project.gate("--output", "spec.py")
    assert outcome.status == 2
    assert project.git("status", "--porcelain") == ""


def test_with_no_kernel_to_check_it_imports_no_numpy(project):
    script = (
        "import sys; from opcheck.cli import main\n"
        "try: main(['gate', '--base', 'main'])\n"
        "finally: print('numpy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "False")


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("a/**/*.md", ["a/x.md", "a/b/y.md"]),
        ("a/*.md", ["a/x.md"]),
        ("a/**", ["a/x.md", "a/b/y.md"]),
        ("a", ["a/x.md", "a/b/y.md"]),
        ("**.md", ["a/x.md", "a/b/y.md", "ab/x.md", "[z].md"]),
        ("**/b", ["a/b/y.md"]),
        ("*.md", ["[z].md"]),
        ("[z].md", ["[z].md"]),
        ("a?/[xy].md", ["ab/x.md"]),
        ("A", []),
    ],
)
def test_patterns_are_globs_and_a_folder_stands_for_its_files(pattern, matched):
    assert matching([pattern], ["a/x.md", "a/b/y.md", "ab/x.md", "[z].md"]) == matched
