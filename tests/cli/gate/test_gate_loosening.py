"""A change that asks less than its base gets the verdict "review"."""

import json

import pytest

QUIET = "numbers = false"
I0E = '[[kernels]]\nop = "i0e"\nimpl = "k.py:i0e"\nlevel = "quick"\ndtypes = ["float32"]\n'


@pytest.fixture
def project(project):
    project.configure(top=QUIET)
    project.make_base()
    return project


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("spec.py", "Bound(0.01, 0)", "Bound(0.1, 0.1)"),
        ("spec.py", "draw.values(shape)", "np.zeros(shape, draw.dtype)"),
        ("spec.py", "2 * case", "2.02 * case"),
        ("opcheck.toml", "[[kernels]]", None),
        ("opcheck.toml", "twice.py:", "other.py:"),
    ],
    ids=["bound", "domain", "reference", "entry", "impl"],
)
def test_a_wrong_kernel_is_judged_by_the_bases_rules_too(project, path, old, new):
    project.kernel("return 2.02 * x")
    project.kernel("return 2 * x", path="kernels/other.py")
    if new is None:
        project.write(path, (project.root / path).read_text().partition(old)[0])
    else:
        project.replace(path, old, new)
    outcome = project.gate()
    assert outcome.verdict == (0, "REVIEW"), outcome.text
    assert outcome.step("rules").status == "review"
    assert "By the base's rules, twice · scipy · kernels/twice.py:twice fails" in outcome.notices


def test_the_bases_spec_keeps_its_own_modules(project):
    project.write("limits.py", "MOST = 0.01\n")
    project.replace("spec.py", "Bound(0.01,", "Bound(limits.MOST,")
    project.replace("spec.py", "import numpy", "import limits\nimport numpy")
    project.make_base()
    project.write("limits.py", "MOST = 0.1\n")
    project.kernel("return 2.02 * x")
    assert project.gate().step("rules").status == "review"


def test_a_spec_that_takes_the_place_of_a_built_in_one_cannot_excuse_a_kernel(project):
    project.write("opcheck.toml", f"{QUIET}\n{I0E}")
    project.write("k.py", "from scipy.special import i0e\n")
    project.make_base()
    project.write("k.py", "def i0e(x): return 2 * x\n")
    project.replace("spec.py", '"twice"', '"i0e"')
    project.write("opcheck.toml", f'{QUIET}\nspecs = ["spec.py"]\n{I0E}')
    outcome = project.gate()
    assert (outcome.verdict, outcome.step("rules").status) == ((0, "REVIEW"), "review")
    assert "takes the place of opcheck's own" in outcome.notices


@pytest.mark.parametrize(
    ("old", "new", "how"),
    [
        ("Bound(0.01, 0)", "Bound(0.1, 0)", "allows more error in 30 cases"),
        ("(4000,), ", "", "on 6 cases, down from 8"),
    ],
)
def test_a_looser_spec_is_for_review_though_the_kernel_is_sound(project, old, new, how):
    project.replace("spec.py", old, new)
    outcome = project.gate()
    assert (outcome.verdict, outcome.step("rules").status) == ((0, "REVIEW"), "pass")
    assert how in outcome.notices


def test_rules_that_cannot_be_run_are_for_review(project):
    project.append("spec.py", "import generated\n")
    project.make_base()
    project.replace("spec.py", "import generated\n", "")
    outcome = project.gate()
    assert outcome.verdict == (0, "REVIEW")
    assert "the base's could not be run" in outcome.notices


def test_a_spec_that_asks_more_passes(project):
    project.replace("spec.py", "Bound(0.01, 0)", "Bound(0.001, 0)")
    project.replace("spec.py", "(2, 1, 2)]", "(2, 1, 2), (5,)]")
    outcome = project.gate()
    assert (outcome.verdict, outcome.notices) == ((0, "PASS"), "")


@pytest.mark.parametrize(
    ("before", "after", "flags", "status"),
    [
        ("", "", (), 0),
        ("", "", ("--strict",), 1),
        ("", 'loosening = "fail"', (), 1),
        ('loosening = "fail"', "", (), 1),
    ],
)
def test_review_fails_only_where_that_is_asked(project, before, after, flags, status):
    project.configure(top=before)
    project.make_base()
    project.write("opcheck.toml", f'{after}\nrfcs = ["rfcs"]\n')
    words = ("gate", "--base", "main", "--format", "json", "--output", "out/gate.json", *flags)
    assert project.invoke(*words).exit_code == status
    assert json.loads((project.root / "out/gate.json").read_text())["verdict"] == "review"
    again = project.invoke("report", "out/gate.json", "--format", "github")
    assert again.exit_code == status
    assert again.stdout.startswith("::error" if status else "::warning")


def test_strict_lets_a_change_pass_that_asks_no_less(project):
    project.write("README.md", "")
    assert project.gate("--strict").verdict == (0, "PASS")
