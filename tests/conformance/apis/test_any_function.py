"""`opcheck run paddle.ANY` and `--calls`, on functions with planted faults and on Paddle's own."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import UsageError, api_spec, check
from opcheck.conformance.apis import specs_of_calls, without_graphs
from opcheck.reports.rendering import verdict_line
from opcheck.reports.storage import read

pytest.importorskip("paddle")

FAULTS = {
    "coarse": ("example", "eager", "forward"),
    "bad_view": ("views", "eager", "forward"),
    "bad_gradient": ("example", "eager", "grad"),
    "bad_flag": ("parameters", "eager", "grad"),
    "bad_word": ("parameters", "eager", "grad"),
    "bad_alone": ("call-sequences", "eager", "grad"),
    "bad_method": ("method", "eager", "forward"),
    "bad_twin": ("in-place", "eager", "forward"),
    "bad_twin_": ("example", "eager", "forward"),
    "bad_alias": ("aliases", "eager", "forward"),
    "deaf_out": ("out-argument", "eager", "forward"),
    "no_empty": ("empty-axes", "eager", "forward"),
    "dies": ("empty-axes", "eager", "forward"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "sitecustomize.py").write_text(
        "import runpy, sys\n"
        "if 'serve' in ' '.join(sys.orig_argv):\n"
        f"    runpy.run_path({str(Path(__file__).with_name('planted.py'))!r})\n"
    )
    return folder


def opcheck(folder, *words, path=None):
    env = {**os.environ, "PYTHONPATH": str(path or folder)}
    command = [sys.executable, "-m", "opcheck.cli", *words]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def failures(folder, *words, path=None):
    done = opcheck(folder, "run", *words, "--level", "quick", "--format", "json", path=path)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    return report, [result for result in report["results"] if result["status"] == "fail"]


def test_each_planted_fault_fails_in_its_family_and_the_sound_twin_passes(folder):
    names = [f"paddle.{name}" for name in ("sound", *FAULTS)]
    report, failed = failures(folder, *names, "--dtype", "float32")
    for name, cell in FAULTS.items():
        own = [r for r in failed if r["op"] == f"paddle.{name}"]
        assert cell in {(r["family"], r["mode"], r["check"]) for r in own}, name
    assert not [r["message"] for r in failed if r["op"] == "paddle.sound"]
    sound = [r for r in report["results"] if (r["op"], r["status"]) == ("paddle.sound", "pass")]
    assert {family for family, *_ in FAULTS.values()} <= {r["family"] for r in sound}


CALLS = """\
paddle.sound(Tensor([2, 3],"float32"), Tensor([2, 3],"float32"), mode="twice", )
paddle.sound(Tensor([2, 3],"float32"
paddle.bad_graph(Tensor([4, 2],"float32"), Tensor([4, 2],"float32"), )
paddle.no_empty(Tensor([0, 2],"float32"), Tensor([0, 2],"float32"), )
paddle.no_empty(Tensor([1, 2],"float32"), Tensor([1, 2],"float32"), )
paddle.missing(Tensor([1],"float32"), )
paddle.noisy(Tensor([1, 1],"float32"), Tensor([1, 1],"float32"), )
paddle.sound(Tensor([4294967295, 3],"float32"), Tensor([1],"float32"), )
paddle.take_along_axis(Tensor([2, 3],"float32"), Tensor([2, 5],"int64"), axis=1, )
"""


def test_a_file_of_calls_prints_each_failing_line_and_names_those_left_out(folder):
    (folder / "calls.txt").write_bytes(CALLS.replace("\n", "\r\n").encode("utf-8-sig"))
    report, _ = failures(folder, "--calls", "calls.txt", "--mode", "eager", "--mode", "static")
    lines = [f"calls.txt:{n}: {line}" for n, line in enumerate(CALLS.splitlines(), 1)]
    failing = [note.removeprefix("Fails: ") for note in report["notes"] if "Fails: " in note]
    assert failing[:2] == lines[2:4]
    assert not {lines[0], lines[4]} & set(failing)
    reasons = {1: "cannot be read", 5: "unknown function", 6: "random", 7: "the limit"}
    for gap, (place, words) in zip(report["unchecked"], reasons.items(), strict=True):
        assert words in gap
        assert gap.endswith(lines[place])
    gathered = [r for r in report["results"] if r["op"] == "paddle.take_along_axis"]
    assert any(r["status"] == "pass" and r["check"] == "grad" for r in gathered)


@pytest.fixture(scope="module")
def rot90():
    return api_spec("paddle.rot90")


def test_a_pass_says_that_it_shows_consistency_alone(rot90):
    report = check(rot90, level="quick", dtypes=["float32", "int64"])
    assert verdict_line(report).startswith("PASS consistent")
    assert {2, 3, 6} <= {result.rank for result in report.results if result.measured}


def test_a_function_is_the_reference_for_a_kernel_that_replaces_it(rot90):
    import paddle

    def kernel(x, k=1, axes=(0, 1)):
        return paddle.rot90(x, k + 2 * (k == 2), axes)

    report = check(rot90, kernel, level="quick", dtypes=["float32"])
    assert {result.params["k"] for result in report.failures} == {2}
    assert "method" not in {result.family for result in report.results}


def test_an_operator_of_the_catalogue_meets_paddles_own_parameters():
    report = check("matmul", backend="paddle", level="quick", dtypes=["float64"], checks=["grad"])
    own = [r for r in report.results if r.op == "paddle.matmul" and r.measured]
    assert any(r.params["transpose_y"] and [*map(len, r.shapes)] == [2, 1] for r in own)
    assert "consistent" not in verdict_line(report)
    assert {result.family for result in own} == {"own-parameters"}


def test_a_case_of_paddles_own_parameters_replays_as_itself():
    options = {"level": "quick", "dtypes": ["float64"], "modes": ["eager"], "checks": ["grad"]}
    report = check("group_norm", backend="paddle", **options)
    case = [r for r in report.results if r.family == "own-parameters" and r.measured][-1]
    done = CliRunner().invoke(main, ["replay", case.id, "--format", "json"])
    (again,) = read(done.stdout_bytes).results
    assert (again.params, again.shapes, again.status) == (case.params, case.shapes, case.status)


@pytest.mark.parametrize(("option", "end"), [("--calls", ""), ("--inputs", ":make")])
def test_a_replay_does_not_replace_the_file_of_its_example(tmp_path, option, end):
    (file := tmp_path / "given.py").write_text("kept")
    case = "paddle.abs/paddle/float32/cpu/eager/forward/calls/0"
    words = ["replay", case, option, f"{file}{end}", "--script", "--output", str(file)]
    done = CliRunner().invoke(main, words)
    assert (done.exit_code, file.read_text()) == (2, "kept")
    assert "--output" in done.stderr


def test_sparse_gradients_and_documented_writes_are_no_faults(tmp_path):
    assert check("paddle.nn.functional.embedding", level="quick", dtypes=["float32"]).ok
    calls = tmp_path / "calls.txt"
    line = 'paddle.nn.functional.silu(Tensor([3],"float32"), inplace={})\n'
    calls.write_text(line.format(False) + line.format(True))
    _, (gap,) = specs_of_calls(str(calls))
    assert "its inplace asks the function to overwrite" in gap


@pytest.mark.parametrize(
    ("name", "dtype", "family"),
    [
        ("transpose", "float32", "ranks"),
        ("exp", "complex64", "both-signs"),
        ("increment", "float32", "example"),
        ("linalg.cholesky_solve", "float64", "parameters"),
        ("nn.functional.cosine_similarity", "float32", "ranks"),
        ("tensordot", "float64", "parameters"),
        ("max", "float32", "empty-axes"),
        ("index_put", "float32", "lengths"),
        ("nn.functional.lp_pool1d", "float32", "lengths"),
        ("nn.functional.local_response_norm", "float32", "empty-axes"),
        ("nn.functional.sequence_mask", "int64", "empty-axes"),
        ("nn.functional.sigmoid_focal_loss", "float32", "both-signs"),
    ],
)
def test_a_sound_function_is_not_put_to_invalid_input_or_too_tight_a_bound(name, dtype, family):
    spec = api_spec(f"paddle.{name}")
    families = tuple(one for one in spec.families if one.__name__ in (family, "example"))
    report = check(replace(spec, families=families, has_variations=False), dtypes=[dtype], jobs=1)
    assert not report.failures
    assert any(r.status == "pass" and r.family == family for r in report.results)


def test_the_flag_that_works_in_place_is_tried_and_a_dtype_may_be_kept_from_graphs():
    spec = without_graphs(api_spec("paddle.nn.functional.silu"), "float64")
    report = check(spec, dtypes=["float32", "float64"], checks=["forward"], jobs=1)
    assert {r.status for r in report.results if "inplace=True" in r.traits and r.ran} == {"pass"}
    assert {r.dtype for r in report.results if r.mode == "static" and r.ran} == {"float32"}


def test_a_length_stops_where_the_result_would_outgrow_it():
    report = check("paddle.diagflat", dtypes=["float32"], modes=["eager"], checks=["forward"])
    longest = [max(r.shapes[0]) for r in report.results if r.family == "lengths" and r.measured]
    assert max(longest) == 35


def test_soft_labels_keep_their_axis_and_a_decorators_alias_is_tried():
    options = {"dtypes": ["float64"], "modes": ["eager"], "checks": ["forward"], "jobs": 1}
    results = check("paddle.nn.functional.cross_entropy", **options).results
    assert {r.params["axis"] for r in results if r.params.get("soft_label")} == {-1}
    assert 0 in {r.params.get("axis") for r in results}
    assert [r.status for r in results if "target for label" in r.traits and r.ran] == ["pass"]


def test_torchs_functions_take_an_example(tmp_path):
    pytest.importorskip("torch")
    file = tmp_path / "example.py"
    file.write_text("import torch\ndef make():\n    return torch.randn(3, 5), 2\n")
    report = check(api_spec("torch.kthvalue", f"{file}:make"), level="quick", dtypes=["float32"])
    assert report.ok
    assert ((3, 5),) in {result.shapes for result in report.results if result.check == "grad"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("paddle.gahter", "Did you mean 'paddle.gather'"),
        ("paddle.bernoulli", "draws random numbers"),
        ("paddle.empty_like", "by definition"),
        ("paddle.is_complex", "returns no tensor"),
    ],
)
def test_a_function_that_cannot_be_its_own_reference_gets_no_verdict(name, words):
    with pytest.raises(UsageError, match=words):
        api_spec(name)


def test_three_faults_of_paddle_3_1_0_are_found(tmp_path):
    if not (path := os.environ.get("OPCHECK_PADDLE_3_1_0")):
        pytest.skip("OPCHECK_PADDLE_3_1_0 names no folder in which that release is installed")
    names = [
        "paddle.matmul",
        "paddle.nn.functional.instance_norm",
        "paddle.linalg.triangular_solve",
    ]
    _, failed = failures(tmp_path, *names, "--dtype", "float32", path=path)
    found = {(r["op"], r["family"], r["check"]) for r in failed}
    assert (names[0], "parameters", "grad") in found
    assert (names[1], "empty-axes", "forward") in found
    assert any("SIGSEGV" in r["message"] and r["shapes"][0][0] == 0 for r in failed)
