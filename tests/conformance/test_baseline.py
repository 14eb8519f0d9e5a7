import tomllib

import pytest

from opcheck.conformance import UsageError, check
from opcheck.conformance.baseline import Baseline

pytestmark = pytest.mark.usefixtures("no_torch")

KERNEL = """
def f(x, *, negate=False):
    if x.ndim != 1:
        raise ValueError("x must be a vector")
    y = x * (-2 if negate else 2)
    {fault}
    return y
"""
OFF = "if negate: y += 1e-3"


@pytest.fixture
def project(double, tmp_path):
    class Project:
        path = tmp_path / "baseline.toml"

        def check(self, fault, **options):
            (tmp_path / "kernel.py").write_text(KERNEL.format(fault=fault))
            self.path.touch()
            return check(double, f"{tmp_path}/kernel.py:f", baseline=self.path, jobs=1, **options)

        def accept(self, fault, reason="known", **options):
            report = self.check(fault, **options)
            self.path.write_bytes(Baseline.read(self.path).updated(report, reason).text.encode())
            return tomllib.loads(self.path.read_text()).get("known", [])

    return Project()


def test_an_accepted_failure_is_known(project):
    (entry,) = project.accept(OFF, reason='see "the ticket"\n[[known]]')
    assert entry["reason"] == 'see "the ticket"\n[[known]]'
    assert entry["impl"] == "kernel.py:f"
    assert entry["framework"].startswith("scipy 1.")
    assert entry["witness"].endswith("/negated/0")
    report = project.check(OFF)
    assert report.ok
    assert (report.summary["known"], report.stale) == (2, ())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("if negate: y += 1e-2", "above the baseline's ceiling"),
        ("y += 1e-3", "error"),
        (f"{OFF}; x[:] = 0", "x was changed"),
        ("if negate: y *= float('nan')", "got nan"),
    ],
    ids=["worse", "wider", "another symptom beside it", "NaN"],
)
def test_anything_more_fails(project, fault, message):
    project.accept(OFF)
    assert message in project.check(fault).failures[0].message


def test_a_failure_in_a_further_dtype_fails(project):
    project.accept(OFF, dtypes="float32")
    assert {result.dtype for result in project.check(OFF).failures} == {"float64"}


def test_a_mended_failure_is_reported_and_then_dropped_but_comments_stay(project):
    project.accept(OFF)
    text = project.path.read_text().replace("[[known]]\n", "# above\n[[known]]\n# inside\n")
    project.path.write_text(text.replace('reason = "known"', 'reason = "known"  # beside'))
    assert project.check("").stale == ("double on kernel.py:f: wrong output",)
    assert project.accept("") == []
    assert all(f"# {place}" in project.path.read_text() for place in ("above", "inside", "beside"))


def test_a_partial_run_keeps_what_it_did_not_try(project):
    project.accept(OFF)
    before = project.path.read_text() + "# our note\n"
    project.path.write_text(before)
    assert project.check("", dtypes="float32").stale == ()
    entries = project.accept("x[:] = 0", reason="second", dtypes="float32")
    assert [entry["reason"] for entry in entries] == ["known", "second"]
    assert project.path.read_text().startswith(before)


def test_an_entry_for_tight_bounds_is_not_stale_at_standard_ones(project):
    slightly = "if negate: y += 2 * 2.0**-23"
    project.accept(slightly, dtypes="float32", bounds="tight")
    assert project.check(slightly, dtypes="float32").stale == ()


def test_updating_twice_changes_nothing_and_windows_line_ends_stay(project):
    project.accept(OFF)
    project.path.write_bytes(project.path.read_bytes().replace(b"\n", b"\r\n"))
    project.accept(f"{OFF}; x[:] = 0")
    once = project.path.read_bytes()
    assert once.count(b"\n") == once.count(b"\r\n")
    project.accept(f"{OFF}; x[:] = 0")
    assert project.path.read_bytes() == once


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "needs a newer opcheck"),
        ("[project]", "is no opcheck baseline"),
        ("version = ", "not valid TOML"),
        ("version = 1\n[[knwon]]", "Did you mean 'known'"),
        ("version = 1\n[[known]]\nop = 3", "`op` must be a string"),
        ("version = 1\n[[known]]\nop = 'i0'", "lacks `backend`"),
    ],
)
def test_a_bad_baseline_is_refused_with_the_cause(project, text, message):
    project.path.write_text(text)
    with pytest.raises(UsageError, match=message):
        Baseline.read(project.path)


def test_a_misspelt_value_is_refused_and_not_left_to_match_nothing(project):
    project.accept(OFF)
    project.path.write_text(project.path.read_text().replace('"eager"', '"Eager"'))
    with pytest.raises(UsageError, match=r"`modes` in entry 1.*Did you mean 'eager'"):
        Baseline.read(project.path)


ABORT = 'if len(x) == {}: __import__("os").abort()'
SEGFAULT = 'if len(x) == {}: __import__("ctypes").string_at(0)'
HANG = 'if len(x) == {}: __import__("time").sleep(60)'


@pytest.mark.parametrize(
    ("accepted", "now", "ok"),
    [
        (SEGFAULT.format(3), ABORT.format(3), True),
        (SEGFAULT.format(3), HANG.format(3), True),
        (SEGFAULT.format(3), ABORT.format(5), False),
        (SEGFAULT.format(3), "if len(x) == 3: y += 1", False),
        (HANG.format(3), SEGFAULT.format(3), False),
    ],
    ids=["another signal", "a hang", "another family", "a wrong value", "no crash was known"],
)
def test_known_damage_to_memory_may_show_in_another_way(project, accepted, now, ok):
    options = {"dtypes": "float32", "checks": "forward", "timeout": 1}
    project.accept(accepted, **options)
    assert project.check(now, **options).ok == ok
