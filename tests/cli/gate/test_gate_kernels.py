import hashlib
import shutil

import pytest

DECLINE_FLOAT32 = (
    'if x.dtype == "float32": raise NotImplementedError("no float32")',
    "return x + x",
)
SECOND = '[[kernels]]\nop = "twice"\nimpl = "kernels/other.py:twice"\n'
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def test_a_good_change_passes(project):
    project.kernel("return 2 * x")
    outcome = project.gate()
    assert outcome.status == 0
    assert sum(r.ran and not r.variation for r in outcome.result.report.results) == 8
    assert outcome.result.notices == ()
    assert outcome.text.endswith("\nPASS 1 step passed; 1 file changed since main\n")


def test_a_wrong_python_kernel_fails_with_a_command_that_replays_it(project):
    project.kernel("return 3 * x")
    outcome = project.gate()
    assert (outcome.status, outcome.step("kernel").status) == (1, "fail")
    (line,) = [line for line in outcome.text.splitlines() if "opcheck replay" in line]
    assert project.invoke(*line.split()[1:]).exit_code == 1


def test_fail_fast_stops_at_a_failure_and_spares_a_sound_kernel_nothing(project):
    project.configure('fail_fast = true\ndtypes = ["float32", "float64"]')
    project.make_base()
    project.kernel("return 3 * x")
    outcome = project.gate()
    assert (outcome.status, len(outcome.result.report.failures)) == (1, 1)
    assert "did not run" not in outcome.step("kernel").summary
    project.kernel("return 2 * x")
    outcome = project.gate()
    assert outcome.status == 0
    assert sum(r.ran and not r.variation for r in outcome.result.report.results) == 8


def test_only_the_kernels_whose_paths_changed_run(project):
    project.kernel("return 3 * x", path="kernels/other.py")
    project.configure(SECOND)
    project.make_base()
    project.kernel("return 2 * x")
    outcome = project.gate()
    assert (outcome.status, outcome.judged) == (0, ["kernels/twice.py:twice"])
    assert "1 kernel not affected" in outcome.text


def test_a_change_that_touches_nothing_passes_and_says_so(project):
    project.kernel("return 3 * x")
    project.make_base()
    project.write("README.md", "Words.\n")
    project.append("opcheck.toml", "# A comment affects nothing.\n")
    outcome = project.gate()
    assert (outcome.status, outcome.judged) == (0, [])
    assert "PASS nothing to check: 2 files changed" in outcome.text


@pytest.mark.parametrize("source", ["def twice(x:\n", "import os; os.abort()\n", "other = 1\n"])
def test_a_kernel_that_does_not_import_fails_and_the_others_still_run(project, source):
    project.write("kernels/twice.py", source)
    project.kernel("return x + x", path="kernels/other.py")
    project.configure(SECOND)
    outcome = project.gate()
    assert outcome.status == 1
    assert [step.status for step in outcome.steps("kernel")] == ["fail", "pass"]


def test_the_file_of_an_impl_counts_even_if_paths_leave_it_out(project):
    project.configure(paths='["spec.py"]')
    project.make_base()
    project.kernel("return 3 * x")
    assert project.gate().status == 1


def test_a_module_is_imported_from_the_folder_of_the_configuration(project, monkeypatch):
    config = (project.root / "opcheck.toml").read_text()
    project.write("opcheck.toml", config.replace("kernels/twice.py:", "kernels.twice:"))
    monkeypatch.chdir(project.root / "kernels")
    assert project.gate().judged == ["kernels.twice:twice"]
    assert project.git("status", "--porcelain", "--ignored") == ""


def test_a_changed_spec_checks_its_kernels(project):
    project.write("spec.py", (project.root / "spec.py").read_text().replace("2 * case", "4 * case"))
    outcome = project.gate()
    assert outcome.status == 1
    assert "its spec changed" in outcome.text


def test_tighter_bounds_check_the_kernel_again(project):
    project.kernel("return 2.001 * x")
    assert project.gate().status == 0
    project.make_base()
    project.configure('bounds = "tight"')
    assert project.gate().status == 1


def test_a_dropped_dtype_fails(project):
    project.configure('dtypes = ["float32", "float64"]')
    project.make_base()
    project.kernel(*DECLINE_FLOAT32)
    outcome = project.gate()
    assert outcome.status == 1
    assert "float32: listed, but unsupported: NotImplementedError: no float32" in outcome.text


def test_a_dtype_dropped_from_the_list_too_is_pointed_out(project):
    project.configure('dtypes = ["float32", "float64"]')
    project.make_base()
    project.kernel(*DECLINE_FLOAT32)
    project.configure('dtypes = ["float64"]')
    outcome = project.gate()
    assert outcome.status == 0
    assert "`dtypes` no longer lists float32" in outcome.notices


def test_cases_that_a_kernel_declines_are_pointed_out_without_any_list(project):
    project.kernel(*DECLINE_FLOAT32)
    outcome = project.gate()
    assert outcome.status == 0
    assert "declines 4 cases in float32" in outcome.notices


@pytest.mark.parametrize(
    ("entry", "gap"),
    [
        ('devices = ["cpu", "cuda"]', "cuda: listed, but unsupported"),
        ('modes = ["eager", "static"]', "static: listed, but unsupported"),
        ('checks = ["forward", "grad"]', "grad: listed, but the spec has no such case"),
    ],
)
def test_a_listed_cell_that_does_not_run_fails(project, entry, gap):
    project.configure(entry)
    outcome = project.gate()
    assert outcome.status == 1
    assert gap in outcome.text


def test_a_listed_cell_that_is_unavailable_fails(project):
    entry = 'op = "ormqr"\nbackend = "native"\npaths = ["spec.py"]\nlevel = "quick"\n'
    cells = 'dtypes = ["float32"]\ndevices = ["cuda"]\nchecks = ["forward"]\n'
    project.write("opcheck.toml", f"[[kernels]]\n{entry}{cells}")
    outcome = project.gate()
    assert outcome.status == 1
    assert "float32/cuda/forward: listed, but unavailable" in outcome.text


def test_a_kernel_that_only_refuses_never_passes(project):
    invalid = "def wide(draw):\n    yield Case((draw.values((7, 7)),))\n"
    project.append("spec.py", f"{invalid}twice = Spec(**vars(twice) | {{'invalid': (wide,)}})\n")
    project.kernel("raise ValueError if x.size == 49 else NotImplementedError")
    outcome = project.gate()
    assert outcome.result.report.summary["pass"] == 2
    assert (outcome.status, outcome.result.ok) == (2, False)
    assert "nothing was checked" in outcome.step("kernel").summary


def test_an_unknown_operator_is_an_error_with_the_nearest_name(project):
    project.append("opcheck.toml", SECOND.replace('"twice"', '"twise"'))
    outcome = project.gate()
    assert outcome.status == 2
    assert "Did you mean 'twice'?" in outcome.text


@needs_compiler
def test_cpp_is_built_before_it_is_judged_and_the_binary_is_named(project):
    project.cpp_kernel(2)
    project.configure(f'build = "{project.compile}"')
    outcome = project.gate()
    digest = hashlib.sha256((project.root / "kernels/twice.so").read_bytes()).hexdigest()
    assert outcome.status == 0
    assert f"Loaded kernels/twice.so (sha256 {digest})" in outcome.step("kernel").lines

    project.make_base()
    project.cpp_kernel(3)  # The good binary is still there.
    outcome = project.gate()
    assert (outcome.status, outcome.step("build").status) == (1, "pass")
    assert outcome.result.report.summary["fail"] == 8


@needs_compiler
def test_a_stale_binary_is_never_judged(project):
    project.cpp_kernel(2)
    project.configure(f'build = "{project.compile}"')
    assert project.gate().status == 0
    project.make_base()

    project.cpp_kernel("oops")
    outcome = project.gate()
    assert (outcome.status, outcome.judged) == (1, [])
    assert "oops" in outcome.step("build").log

    project.configure('build = "true"')
    assert "is older than kernels/twice.cpp" in project.gate().notices

    for paths in ('["kernels"]', '["kernels/twice.py"]'):
        project.configure(paths=paths)
        outcome = project.gate()
        assert (outcome.status, outcome.judged) == (2, [])
        assert "kernels/twice.cpp changed" in outcome.step("kernel").summary
        assert "Add `build" in outcome.step("kernel").summary


def test_changed_cuda_with_no_build_is_an_error(project):
    project.write("kernels/twice.cu", "__global__ void twice() {}\n")
    assert project.gate().status == 2


def test_a_shared_build_runs_once_and_prints_nothing_into_the_report(project):
    build = 'build = "echo noise; mkdir -p out; echo ran >> out/log"\n'
    project.kernel("return x + x", path="kernels/other.py")
    project.configure(build + SECOND + build)
    assert len(project.gate().judged) == 2
    assert (project.root / "out/log").read_text() == "ran\n"


def test_two_entries_for_one_function_keep_the_failure_of_either(project):
    project.kernel("return 2.001 * x")
    project.configure('bounds = "tight"\n' + SECOND.replace("other", "twice"))
    outcome = project.gate()
    assert [step.status for step in outcome.steps("kernel")] == ["fail", "pass"]
    assert outcome.result.report.summary["fail"] == 8


@pytest.fixture
def accepted(project):
    """A kernel that is wrong in float32, and a baseline in a folder of its own that accepts it."""
    project.write("ci/known.toml", "version = 1\n")
    project.kernel("return x + x", path="kernels/other.py")
    project.configure(SECOND, top='baseline = "ci/known.toml"')
    project.kernel('return 3 * x if x.dtype == "float32" else 2 * x')
    project.make_base()
    subject = ("twice", "--spec", "spec.py", "--impl", "kernels/twice.py:twice", "--jobs", "1")
    update = ("--baseline", "ci/known.toml", "--update-baseline", "--reason", "Mended next week")
    assert project.invoke("run", *subject, *update).exit_code == 0
    return project


def test_a_failure_that_the_change_accepts_is_listed(accepted):
    outcome = accepted.gate()
    assert (outcome.status, outcome.judged) == (0, ["kernels/twice.py:twice"])
    assert outcome.result.report.summary["known"] == 4
    assert "newly accepts twice on kernels/twice.py:twice" in outcome.notices
    assert "Mended next week" in outcome.notices


def test_a_known_failure_is_old_news_until_its_entry_widens_or_goes(accepted):
    accepted.make_base()
    accepted.append("kernels/twice.py", "# A comment.\n")
    outcome = accepted.gate()
    assert (outcome.status, outcome.notices) == (0, "")

    accepted.make_base()
    known = (accepted.root / "ci/known.toml").read_text()
    accepted.write("ci/known.toml", known.replace("{float32 = ", "{float32 = 9"))
    assert "newly accepts" in accepted.gate().notices

    # An older entry accepts its symptom in more families.
    accepted.write("ci/known.toml", known.replace("generation = ", "# generation = "))
    assert "newly accepts" in accepted.gate().notices

    accepted.write("ci/known.toml", "version = 1\n")
    outcome = accepted.gate()
    assert (outcome.status, outcome.judged) == (1, ["kernels/twice.py:twice"])


def test_a_missing_baseline_is_an_error(project):
    project.configure(top='baseline = "known.toml"')
    outcome = project.gate()
    assert outcome.status == 2
    assert "there is no baseline" in outcome.error
