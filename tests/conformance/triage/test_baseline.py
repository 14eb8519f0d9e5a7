import re
import tomllib
from dataclasses import replace

import pytest

from opcheck.conformance import Case, UsageError, check
from opcheck.conformance.model import Fault
from opcheck.conformance.triage.baseline import Baseline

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

        def check(self, fault, spec=double, **options):
            (tmp_path / "kernel.py").write_text(KERNEL.format(fault=fault))
            self.path.touch()
            return check(spec, f"{tmp_path}/kernel.py:f", baseline=self.path, jobs=1, **options)

        def accept(self, fault, reason="known", **options):
            report = self.check(fault, **options)
            self.path.write_bytes(Baseline.read(self.path).updated(report, reason).text.encode())
            return tomllib.loads(self.path.read_text()).get("known", [])

    return Project()


def with_family(spec, name):
    """Its case is longer than the spec's own, and so becomes the base of the variations."""

    def added(draw):
        yield Case((draw.values(40),), {"negate": True})

    added.__name__ = name
    return replace(spec, families=(*spec.families, added))


def as_released(baseline):
    text = re.sub(r"generation = \d+\n", "", baseline.text).replace("version = 3", "version = 2")
    return Baseline.parse(text.encode(), baseline.path)


def changed(report, family, **changes):
    """The report as it would be if the failures of a family had been otherwise."""

    def other(result):
        problems = tuple(replace(problem, known=False, **changes) for problem in result.problems)
        return replace(result, problems=problems) if result.family == family else result

    return replace(report, results=tuple(map(other, report.results)))


def test_only_an_older_entry_follows_a_view_to_a_base_that_was_added(project, double):
    fault = "y += 1e-3 * len(x) ** 2 * (negate and len(x) == 5 or x.strides[0] == 2 * x.itemsize)"
    project.accept(fault, dtypes="float32")
    old = as_released(Baseline.read(project.path))
    views = project.check(fault, with_family(double, "ragged"), dtypes="float32")
    assert any("@ragged" in result.number for result in views.failures)
    assert old.review(views).ok
    assert not old.review(changed(views, "negated", error=1e30)).ok

    # On an old base that error is above the ceiling, unless the view itself is newer.
    (stepped,) = (result for result in views.failures if result.family == "views")
    on_old_base = replace(stepped, number="x:strided@lengths:3")
    far = replace(on_old_base, traits=(*stepped.traits, "far-apart"))
    assert not old.review(replace(views, results=(on_old_base,))).ok
    assert old.review(replace(views, results=(far,))).ok


def test_an_added_family_may_show_an_old_fault_and_no_other(project, double):
    project.accept(OFF, dtypes="float32")
    old = as_released(Baseline.read(project.path))
    report = project.check("y += len(x) == 40", with_family(double, "ragged"), dtypes="float32")
    assert [result.family for result in report.failures] == ["ragged"]
    assert (old.review(report).ok, old.review(report).stale) == (True, ())
    assert not old.review(changed(report, "ragged", fault=Fault("nan", "output"))).ok
    renamed = (replace(r, family="other") if r.problems else r for r in report.results)
    assert not old.review(replace(report, results=tuple(renamed))).ok


def test_in_an_added_family_a_wrong_shape_must_be_like_a_listed_one(project, double):
    fault = "if negate: y = y[None]"
    project.accept(fault, dtypes="float32")
    old = as_released(Baseline.read(project.path))
    report = project.check(fault, with_family(double, "ragged"), dtypes="float32")
    assert (report.ok, old.review(report).ok) == (False, True)
    for form in ("(1, 1, 40) for (40,)", "(5, 1) for (5,)", "float64 for float32"):
        assert not old.review(changed(report, "ragged", form=form)).ok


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
        ("version = 4", "needs a newer opcheck"),
        ("[project]", "is no opcheck baseline"),
        ("version = ", "not valid TOML"),
        ("version = 1\n[[knwon]]", "Did you mean 'known'"),
        ("version = 1\n[[known]]\nop = 3", "op' must be a string"),
        ("version = 1\n[[known]]\nop = 'i0'", "backend' is missing"),
    ],
)
def test_a_bad_baseline_is_refused_with_the_cause(project, text, message):
    project.path.write_text(text)
    with pytest.raises(UsageError, match=message):
        Baseline.read(project.path)


def test_a_misspelt_value_is_refused_and_not_left_to_match_nothing(project):
    project.accept(OFF)
    project.path.write_text(project.path.read_text().replace('"eager"', '"Eager"'))
    with pytest.raises(UsageError, match=r"known\[1\].modes.*Did you mean 'eager'"):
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


def test_an_exception_stays_known_when_it_is_reworded_but_not_when_its_type_changes(project):
    (entry,) = project.accept("if negate: raise KeyError('old words')")
    assert entry["symptoms"] == [{"kind": "exception", "target": "KeyError"}]
    assert project.check("if negate: raise KeyError('quite another sentence')").ok
    assert not project.check("if negate: raise IndexError('old words')").ok


def test_removing_an_entry_leaves_its_neighbours_and_all_comments(project):
    project.accept(f"{OFF}; x[:] = 0")
    project.accept("if len(x) == 2: raise KeyError", reason="last", dtypes="float32")
    text = project.path.read_text().replace("[[known]]\n", "# above\n[[known]]  # header\n")
    project.path.write_text(text + "# below\n")
    left = project.accept(
        f"if len(x) == 2: raise KeyError\n    {OFF}", dtypes=("float32", "float64")
    )
    kinds = [symptom["kind"] for entry in left for symptom in entry["symptoms"]]
    assert sorted(set(kinds)) == ["exception", "value"]
    now = project.path.read_text()
    assert [now.count(f"# {word}") for word in ("above", "header", "below")] == [3, 3, 1]


WIDE = "y = y.astype('float64')"
ONE_NAN = "if negate: y[0] = float('nan')"


@pytest.mark.parametrize(
    ("accepted", "now", "message"),
    [
        (WIDE, f"{WIDE} * 0 + 42", "got 42"),
        (WIDE, "y = y.astype('complex64')", "does not list complex64 for float32"),
        ("y = y[None]", "y = y[:, None]", "does not list (2, 1) for (2,)"),
        ("y = y[None]", "y = y[None] + 1", "error"),
        (ONE_NAN, "if negate: y[:2] = float('nan')", "2 of their 5 entries; the baseline has 1"),
        ("if len(x) == 2: raise KeyError", "if len(x) < 4: raise KeyError", "3 of 4 cases"),
    ],
    ids=["values", "another dtype", "another shape", "values in a shape", "entries", "cases"],
)
def test_an_accepted_failure_hides_no_further_one(project, accepted, now, message):
    project.accept(accepted, dtypes="float32")
    assert project.check(accepted, dtypes="float32").ok
    assert project.check(accepted, dtypes="float32", seed=5).ok
    assert any(message in r.message for r in project.check(now, dtypes="float32").failures)
    project.accept(now, dtypes="float32")
    assert project.check(now, dtypes="float32").ok


@pytest.mark.parametrize("wrong", ["np.nan", "42"])
def test_an_elementwise_failure_may_not_spread_but_holds_at_a_higher_level(tmp_path, wrong):
    path = tmp_path / "known.toml"
    path.touch()

    def run(count, level="quick"):
        (tmp_path / "k.py").write_text(
            "import numpy as np, scipy.special\ndef f(x):\n"
            f"    y = np.array(scipy.special.i0e(x)); y.flat[:{count}] = {wrong}; return y"
        )
        kernel = f"{tmp_path}/k.py:f"
        return check("i0e", kernel, dtypes="float32", level=level, baseline=path, jobs=1)

    path.write_text(Baseline.read(path).updated(run(1), "known").text)
    assert run(1).ok
    assert any("has grown" in result.message for result in run(10**6).failures)
    assert not any(
        "has grown" in r.message for r in run(1, "standard").failures if r.family == "lengths"
    )


def test_an_update_gives_an_old_entry_the_reach_that_it_lacks(project):
    project.path.write_text(
        'version = 1\n[[known]]\nop = "double"\nbackend = "scipy"\nimpl = "kernel.py:f"\n'
        'symptom = "NaN output"\nreason = "old"\ndevices = ["cpu"]\nmodes = ["eager"]\n'
        'checks = ["forward"]\nfamilies = ["negated"]\nceiling = {float32 = inf}\n\n# the end\n'
    )
    all_nan = "if negate: y[:] = float('nan')"
    assert project.check(all_nan, dtypes="float32").ok
    (entry,) = project.accept(ONE_NAN, dtypes="float32")
    assert (entry["reason"], entry["reach"][0]["entries"]) == ("old", 1)
    assert project.path.read_text().endswith("]\n\n# the end\n")
    assert not project.check(all_nan, dtypes="float32").ok
