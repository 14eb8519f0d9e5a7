import importlib.util
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance.model import BenchResult, Bin, FailingRange, Point, SweepResult, Timing
from opcheck.reports import formats
from opcheck.reports.gate_result import GateResult, Step
from opcheck.reports.rendering import render
from opcheck.reports.storage import read
from opcheck.rfc_lint import Finding

pytest.importorskip("jinja2")

CELL = {"op": "i0", "backend": "torch", "dtype": "float32", "device": "cpu", "mode": "eager"}


def run_document(status="pass", error=0.5, **changes):
    """With no more keys than the manual promises of every run."""
    row = CELL | {"id": "i0/torch/float32/cpu/eager/forward/plain/0", "check": "forward"}
    row |= {"family": "plain", "shapes": [[2]], "params": {}, "status": status, "error": error}
    row |= {"bound": 32, "torch_error": None, "message": "why", "witness": None}
    return {"version": 1, "seed": 0, "environment": {}, "summary": {}, "results": [row | changes]}


def gate_text():
    gate = GateResult(
        base="main",
        merge_base="a",
        head="b",
        steps=(Step(kind="rfc", title="rfc.md", status="fail", summary="1 error"),),
        findings=(Finding("rfc.md", 3, 1, "section-missing", "error", "no test plan"),),
        report=read(json.dumps(run_document()).encode()),
    )
    return render(gate, "json")


def bench_text():
    where = {"op": "i0", "dtype": "float32", "device": "cpu", "size": 8, "workload": "8 values"}
    work = {"threads": 1, "status": "timed", "items": 8, "item": "value", "unit": "ULP"}
    native = Timing(**where, **work, backend="native", contender="native", seconds_per_item=1e-9)
    peer = replace(native, backend="torch", contender="torch", seconds_per_item=4e-9)
    return render(BenchResult((native, peer), {}), "json")


def sweep_text():
    result = SweepResult(
        **CELL,
        check="forward",
        bounds="standard",
        bound=32,
        method="exhaustive",
        checked=10,
        failed=2,
        worst=Point(x=90.0, got=float("inf"), exact="5e37", error=float("inf")),
        histogram=(Bin(up_to=0.5, count=8), Bin(up_to=float("inf"), count=2)),
        ranges=(FailingRange(low=88.75, high=90.0, count=2, worst=float("inf"), solid=True),),
        profile=((1.0, 0.5), (90.0, float("inf"))),
    )
    return render(result, "json")


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*words, **files):
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return CliRunner().invoke(main, ["report", *words], catch_exceptions=False)

    return invoke


def test_a_saved_run_reads_as_the_live_one_did(report, no_torch, tmp_path):
    (tmp_path / "k.py").write_text("def f(a, b): return a @ b * 2")
    words = "run matmul --impl k.py:f --dtype float32 --check forward --level quick --jobs 1"
    live, saved = (
        CliRunner().invoke(main, [*words.split(), "--format", name]).stdout
        for name in ("markdown", "json")
    )
    assert "wrong output" in live
    assert report("r", "--format", "markdown", r=saved).stdout == live
    assert report("r", "--format", "json").stdout == saved


@pytest.mark.parametrize("name", formats.FORMATS)
@pytest.mark.parametrize(("status", "code"), [("pass", 0), ("fail", 1), ("unavailable", 2)])
def test_every_format_of_a_run_exits_with_its_verdict(report, name, status, code):
    result = report("r", "--format", name, r=run_document(status))
    assert result.exit_code == code
    assert status != "fail" or "why" in result.stdout


@pytest.mark.parametrize("name", formats.FORMATS)
def test_every_format_of_a_gate_shows_its_finding(report, name):
    result = report("g", "--format", name, g=gate_text())
    assert (result.exit_code, "no test plan" in result.stdout) == (1, True)


@pytest.mark.parametrize("name", ["text", "json", "markdown", "html"])
def test_sweeps_and_benchmarks_open_too(report, name):
    swept = report("s", "--format", name, s=sweep_text())
    timed = report("b", "--format", name, b=bench_text())
    assert (swept.exit_code, "88.75" in swept.stdout) == (1, True)
    assert (timed.exit_code, "4.0" in timed.stdout) == (0, True)


def test_a_benchmarks_ratios_go_on_the_page_of_a_run(report):
    page = report("r", "--format", "html", "--bench", "b", r=run_document(), b=bench_text()).stdout
    assert 'class="matrix"' in page
    assert 'style="left:50.0%;width:25.0%"></i></span>4.00' in page.replace(
        "left:50%", "left:50.0%"
    )


@pytest.mark.parametrize("name", ["text", "json", "markdown", "html"])
@pytest.mark.parametrize(
    ("new", "word", "code"),
    [(run_document("fail", 99), "broke", 1), (run_document(error=9), "accura", 0)],
)
def test_against_fails_only_for_what_broke(report, name, new, word, code):
    result = report("new", "--against", "old", "--format", name, new=new, old=run_document())
    assert (result.exit_code, word in result.stdout) == (code, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_powershell_redirected_opens(report, encoding):
    assert report("r", r=json.dumps(run_document()).encode(encoding)).exit_code == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("PASS 3 pass", "it is not JSON"),
        (json.dumps(run_document())[:-9], "it is not JSON"),
        (b"\xff\xfa\x80", "it is not JSON"),
        ([], "not the JSON of"),
        ({"version": 1, "findings": []}, "not the JSON of"),
        (run_document() | {"version": 2}, "needs a newer opcheck"),
        (run_document() | {"results": [{}]}, "damaged"),
        (run_document() | {"environment": []}, "'environment' must be a table, not []"),
        (run_document("passed"), "status' cannot be 'passed'. Did you mean 'pass'?"),
        (run_document(shapes=[2]), "shapes[1]' must be a list"),
        (run_document(message=None), "message' must be a string"),
        ({"version": 1, "kind": "bench"}, "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(report, content, cause):
    result = report("r", r=content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent", "cannot read absent"),
        ("r --output r", "would replace the input"),
        ("b --format junit", "Choose from: text, markdown, html, json"),
        ("r --against b", "b holds none"),
        ("r --bench b", "--format html"),
        ("r --bench r --format html", "not the JSON of `opcheck bench`"),
    ],
)
def test_wrong_usage_is_refused_with_the_cause(report, words, cause):
    result = report(*words.split(), r=run_document(), b=bench_text())
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_html_without_its_extra_is_refused_before_the_run(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "jinja2" else find(n, *a)
    )
    result = CliRunner().invoke(main, ["run", "no_such_operator", "--format", "html"])
    assert (result.exit_code, "opcheck[html]" in result.stderr) == (2, True)
