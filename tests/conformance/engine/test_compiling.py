"""Compiling has a time limit of its own, and is no hang."""

import time

import pytest
import torch

from opcheck.conformance import check
from opcheck.conformance.engine import subject_worker


def run(spec, to_compile, to_run):
    def compiler(graph, inputs):
        time.sleep(to_compile)
        return lambda *arrays: time.sleep(to_run) or graph(*arrays)

    def kernel(x, negate):
        y = x * (-2 if negate else 2)
        return torch.compile(lambda y: y + 0, backend=compiler)(y) if len(x) == 3 else y

    options = {"dtypes": "float32", "devices": "cpu", "modes": "eager", "checks": "forward"}
    return check(spec, kernel, backend="torch", timeout=2, jobs=1, level="quick", **options)


def test_a_compiler_may_take_longer_than_a_call(double):
    assert run(double, to_compile=2.5, to_run=0).ok


@pytest.mark.parametrize(
    ("to_compile", "to_run", "message"),
    [(0, 600, "no answer within 2 s"), (600, 0, "it was still compiling after")],
)
def test_a_hang_still_fails_within_the_compiler_or_after_it(
    double, monkeypatch, to_compile, to_run, message
):
    if to_compile:
        monkeypatch.setattr(subject_worker, "_COMPILE_TIMEOUT", 1)
    (failure,) = run(double, to_compile, to_run).failures
    assert failure.problems[0].symptom == "hangs"
    assert message in failure.message
