import os

import pytest

TEN_LINES = "".join(f"a{n} = {n}\n" for n in range(10))


def cobertura(path, hits):
    lines = "".join(f'<line number="{n}" hits="{hit}"/>' for n, hit in enumerate(hits, 1))
    classes = f'<classes><class filename="{path}"><lines>{lines}</lines></class></classes>'
    return f"<coverage><packages><package>{classes}</package></packages></coverage>"


def lcov(path, hits):
    lines = "".join(f"DA:{n},{hit}\n" for n, hit in enumerate(hits, 1))
    return f"TN:\nSF:{path}\n{lines}end_of_record\n"


@pytest.fixture
def covered(project):
    project.configure('[coverage]\nreports = ["out/report"]')
    project.make_base()
    return project


@pytest.mark.parametrize("report", [cobertura, lcov])
@pytest.mark.parametrize("path", ["src/模块 一.py", "src/k.cpp"])
def test_nine_lines_of_ten_pass_and_eight_fail(covered, report, path):
    covered.write(path, TEN_LINES)
    covered.write("out/report", report(path, [1] * 9 + [0]))
    assert covered.gate().status == 0
    covered.write("out/report", report(covered.root / path, [1] * 8 + [0, 0]))
    outcome = covered.gate()
    assert outcome.status == 1
    assert "8 of 10 changed lines covered (80%, minimum 90%)" in outcome.text
    assert f"{path}:9:1: error: no test runs the changed lines 9-10" in outcome.text


def test_only_changed_lines_count_even_in_a_renamed_file(covered):
    covered.write("old.py", TEN_LINES)
    covered.make_base()
    covered.git("mv", "old.py", "new.py")
    assert covered.gate().step("coverage").status == "skip"
    covered.write("new.py", TEN_LINES.replace("= 2", "= 22").replace("= 4", "= 44"))
    covered.git("config", "diff.interHunkContext", "5")
    covered.write("out/report", lcov("new.py", [0, 0, 1, 0, 1, 0, 0, 0, 0, 0]))
    assert covered.gate().step("coverage").summary.startswith("2 of 2 changed lines")


def test_a_line_is_covered_if_any_report_ran_it(project):
    project.configure('[coverage]\nreports = ["out/a.xml", "out/b.info"]\nminimum = 100')
    project.write("m.py", TEN_LINES)
    project.write("out/a.xml", cobertura("m.py", [1, 0] * 5))
    project.write("out/b.info", lcov("m.py", [0, 1] * 5))
    assert project.gate().step("coverage").status == "pass"


def test_a_kernels_file_that_no_test_loaded_is_uncovered(covered):
    covered.kernel("# Doubles.", "return 2 * x")
    covered.write("script.py", TEN_LINES)
    covered.write("out/report", lcov("other.py", [1]))
    step = covered.gate().step("coverage")
    assert (step.status, step.summary[:19]) == ("fail", "0 of 1 changed line")
    assert step.lines[1] == "In no report, and not counted: script.py"


def test_paths_and_exclude_choose_the_files(project):
    project.configure('[coverage]\nreports = ["out/r"]\npaths = ["src"]\nexclude = ["**/*.cu"]')
    for path in ("src/a.py", "src/b.cu", "src/c.h", "tests/d.py"):
        project.write(path, TEN_LINES)
    project.write("out/r", lcov("tests/d.py", [0] * 10))
    assert [finding.path for finding in project.gate().result.findings] == ["src/a.py"]


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (None, "Run the tests with coverage"),
        ("", "neither Cobertura XML nor LCOV"),
        ("SF:m.py\nDA:one,1\nend_of_record\n", "neither Cobertura XML nor LCOV"),
        ("<testsuites/>", "not Cobertura"),
        (cobertura("m.py", ["many"]), "damaged"),
    ],
)
def test_a_report_that_cannot_be_read_is_an_error(covered, report, message):
    covered.write("m.py", TEN_LINES)
    if report is not None:
        covered.write("out/report", report)
    outcome = covered.gate()
    assert outcome.status == 2
    assert message in outcome.step("coverage").summary


def test_a_report_from_before_the_change_is_pointed_out(covered):
    covered.write("m.py", TEN_LINES)
    covered.write("out/report", lcov("m.py", [1] * 10))
    os.utime("out/report", (0, 0))
    assert "older than m.py" in covered.gate().notices
