import json

import pytest
from click.testing import CliRunner

from opcheck.cli import main

SMALL = ["--dtype", "complex64", "--size", "24", "--threads", "1", "--backend", "scipy"]


def test_bench_writes_json_with_the_time_and_error_of_each_contender(tmp_path):
    output = tmp_path / "bench.json"
    arguments = ["bench", "ormqr", *SMALL, "--format", "json", "--output", str(output)]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.stdout) == (0, "")
    rows = json.loads(output.read_text())["results"]
    assert [(row["contender"], row["size"]) for row in rows] == [("native", 24), ("scipy", 24)]
    assert all(row["seconds_per_item"] > 0 and 0 < row["error"] <= 5 for row in rows)


def test_bench_times_both_passes_and_one_call_on_tensors():
    pytest.importorskip("torch")
    choices = ["--kind=backward", "--kind=call", "--size=24", "--threads=1", "--backend=torch"]
    result = CliRunner().invoke(main, ["bench", "eigh", *choices, "--format=json"])
    rows = json.loads(result.stdout)["results"]
    assert [(row["workload"], row["item"], row["contender"]) for row in rows] == [
        (*kind, contender)
        for kind in [("24×24, with backward", "matrix"), ("24×24, one call", "call")]
        for contender in ("native", "torch")
    ]
    assert all(row["seconds_per_item"] > 0 and 0 < row["error"] <= 10 for row in rows)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sparse_sum", "--kind=call"], "no benchmark of the kind call"),
        (["i0", "--kind=backward", "--impl=k.py:f"], "forward pass alone"),
    ],
)
def test_a_kind_that_cannot_be_timed_is_refused(arguments, message):
    result = CliRunner().invoke(main, ["bench", *arguments])
    assert result.exit_code == 2
    assert message in result.stderr


def test_bench_fails_when_the_native_kernel_does(monkeypatch):
    monkeypatch.setenv("OPCHECK_ISA", "mmx")
    result = CliRunner().invoke(main, ["bench", "ormqr", *SMALL])
    assert result.exit_code == 2
    assert "OPCHECK_ISA is 'mmx'" in result.stderr


def test_a_misspelt_operator_gets_the_nearest_name():
    result = CliRunner().invoke(main, ["bench", "ormrq"])
    assert result.exit_code == 2
    assert "Did you mean 'ormqr'?" in result.stderr


def test_a_users_function_is_timed_and_judged_beside_the_others(tmp_path):
    (tmp_path / "k.py").write_text("def identity(input, tau, other, **form):\n    return other\n")
    impl = f"{tmp_path}/k.py:identity"
    result = CliRunner().invoke(main, ["bench", "ormqr", *SMALL, "--impl", impl, "--format=json"])
    row = json.loads(result.stdout)["results"][-1]
    assert (row["contender"], row["status"]) == (impl, "timed")
    assert row["error"] > 30
