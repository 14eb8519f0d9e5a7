"""Arguments and results that hold several tensors."""

import subprocess
import sys
from collections import OrderedDict, namedtuple

import pytest
import torch

X = torch.linspace(-2, 2, 12).reshape(3, 4)
Pair = namedtuple("Pair", "low high")
Reversed = namedtuple("Reversed", "high low")


def named(x):
    return {"low": x - 1, "high": x + 1}


@pytest.mark.parametrize(
    ("kernel", "is_right"),
    [
        (lambda x: {"high": x + 1, "low": x - 1}, True),
        (lambda x: {"high": x - 1, "low": x + 1}, False),
        (lambda x: {"least": x - 1, "high": x + 1}, False),
        (lambda x: Reversed(x + 1, x - 1), True),
        (lambda x: Reversed(x - 1, x + 1), False),
        (lambda x: [x - 1, x + 1], True),
    ],
)
def test_the_parts_of_a_result_are_matched_by_name(judge, kernel, is_right):
    assert judge(kernel, named, (X,), fail_fast=True, assume="contiguous").ok == is_right


def scaled(x, given):
    return x * given["by"].low + given["by"].high * given["times"]


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_an_argument_keeps_its_structure(judge, kind):
    args = X, kind(times=3, by=Pair(X + 1, X * 2))
    assert judge(scaled, scaled, args, assume="contiguous").ok
    swapped = judge(
        lambda x, d: scaled(x, d | {"by": Pair(*d["by"][::-1])}), scaled, args, fail_fast=True
    )
    assert not swapped.ok


def keyed(k, given):
    return k * given["a"] + given["b"]


def keyed_wrongly(k, given):
    return k * given["b"] + given["a"]


def test_a_script_passes_a_dict_as_the_run_did(judge):
    report = judge(keyed_wrongly, keyed, (X, {"a": X + 1, "b": X * 2}), checks="forward")
    assert "given_a" in report.causes[0].witness.inputs
    script = report.causes[0].witness.script
    assert "result: tensor" in subprocess.check_output([sys.executable, "-c", script], text=True)
