import json
import math

import pytest

from opcheck.conformance.model import BenchResult, Timing
from opcheck.reports.rendering import render
from opcheck.reports.storage import read


def timing(name, threads, seconds=None, error=None, status="timed", items=100, message=""):
    return Timing(
        op="ormqr",
        dtype="float32",
        device="cpu",
        size=3,
        workload="3×3",
        threads=threads,
        backend=name,
        contender=name,
        status=status,
        items=items,
        item="matrix",
        unit="eps",
        seconds_per_item=seconds,
        error=error,
        message=message,
    )


RESULT = BenchResult(
    (
        timing("native", 1, 20e-9, 0.5),
        timing("torch", 1, 999.9e-9, 0.25),
        timing("paddle", 1, 2.0, 1.0, items=4),
        timing("jax", 1, status="unavailable", message="jax is not installed"),
        timing("native", 2, 10e-9, 0.5),
        timing("torch", 2, 5e-9, math.nan),
        timing("paddle", 2, status="fail", message="crashed: SIGSEGV"),
        timing("jax", 2, status="unavailable", message="jax is not installed"),
    ),
    {"python": "3.11"},
)


def test_text_sets_each_time_against_native_on_the_same_threads():
    lines = render(RESULT, "text").splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert "native 20.0 ns 10.0 ns 0.5" in rows
    assert "torch 1.00 µs 50.0× 5.00 ns 0.500× nan" in rows
    assert "paddle 2.00 s 100,000,000× fail 1" in rows
    assert max(map(len, lines)) <= 80


def test_text_says_what_was_left_out_failed_or_timed_on_less():
    text = render(RESULT, "text")
    assert text.count("Left out: jax is not installed.") == 1
    assert "ormqr, paddle, fail: crashed: SIGSEGV" in text
    assert "ormqr, paddle: timed on batches of 4" in text


def test_json_is_strict_and_versioned():
    document = json.loads(render(RESULT, "json"), parse_constant=lambda name: 1 / 0)
    assert document["version"] == 1
    row = document["results"][5]
    assert (row["contender"], row["error"], row["ratio_to_native"]) == ("torch", "nan", 0.5)
    assert document["results"][3]["ratio_to_native"] is None


def test_a_saved_result_reads_back_as_it_was():
    assert render(read(render(RESULT, "json").encode()), "json") == render(RESULT, "json")


def test_a_newer_or_damaged_result_is_refused():
    document = json.loads(render(RESULT, "json"))
    with pytest.raises(ValueError, match="has format version 2"):
        read(json.dumps(document | {"version": 2}).encode())
    document["results"][0]["threads"] = "one"
    with pytest.raises(ValueError, match=r"damaged.*threads' must be a whole number, not 'one'"):
        read(json.dumps(document).encode())
