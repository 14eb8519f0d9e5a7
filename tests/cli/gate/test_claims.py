"""Verdicts on claims, from made-up results: each test states where a kernel fails."""

from itertools import product
from types import SimpleNamespace

import pytest

from opcheck.cli.gate.claims import with_claims
from opcheck.conformance.model import Report, Result, Subject
from opcheck.reports.rendering import render
from opcheck.reports.storage import read
from opcheck.rfc_lint import Claim

SPEC = SimpleNamespace(name="op", dtypes=("float16", "float32", "float64"), gradient=object())
AXES = {
    "dtype": ("float16", "float32"),
    "device": ("cpu", "cuda"),
    "mode": ("eager", "static"),
    "check": ("forward", "grad", "invalid"),
    "rank": (1, 2, 3, 5, 10),
}
CLAIMS = {
    "float16": "dtype",
    "float32": "dtype",
    "cpu": "device",
    "cuda": "device",
    "eager": "mode",
    "static": "mode",
    "backward": "backward",
    "5": "rank",
}


def checked(status="pass", claims=CLAIMS, obstacles=(), **where):
    """The report of a kernel that has `status` on the cases in `where`, and passes the others."""
    results = []
    for values in product(*AXES.values()):
        case = dict(zip(AXES, values, strict=True))
        hit = all(case[axis] in wanted for axis, wanted in where.items())
        shapes = ((1,) * case.pop("rank"),)
        verdict = {"status": status if hit else "pass", "message": "why" if hit else ""}
        results.append(
            Result(
                number="0",
                op="op",
                backend="b",
                family="f",
                shapes=shapes,
                **case,
                **verdict,
            )
        )
    subject = Subject(op="op", backend="b", bounds="standard", unit="eps", obstacles=obstacles)
    report = Report(seed=0, level="standard", subjects=(subject,), results=tuple(results))
    return with_claims(
        report, [Claim(kind, value, 7, 1) for value, kind in claims.items()], "r.md", SPEC
    )


def unmet(report):
    return {claim.value: claim.status for claim in report.claims if claim.status != "met"}


def test_a_sound_kernel_meets_every_claim():
    assert unmet(checked()) == {}


@pytest.mark.parametrize("status", ["fail", "unsupported", "known"])
@pytest.mark.parametrize(
    ("where", "claim"),
    [
        ({"dtype": ["float16"]}, "float16"),
        ({"device": ["cuda"]}, "cuda"),
        ({"mode": ["static"]}, "static"),
        ({"check": ["grad"]}, "backward"),
    ],
)
def test_a_fault_breaks_the_claim_that_explains_it_and_no_other(status, where, claim):
    report = checked(status, **where)
    assert unmet(report) == {claim: "broken"}
    assert not report.ok


def test_a_failure_that_no_one_claim_explains_breaks_all_that_cover_it():
    report = checked("fail", dtype=["float16"], device=["cuda"], mode=["static"], check=["forward"])
    assert unmet(report) == dict.fromkeys(["float16", "cuda", "static"], "broken")


def test_invalid_inputs_neither_meet_nor_break_a_claim():
    assert unmet(checked("fail", check=["invalid"])) == {}
    assert unmet(checked("unsupported", dtype=["float16"], check=["forward", "grad"])) == {
        "float16": "broken"
    }


def test_what_this_machine_or_these_arrays_cannot_run_is_not_checkable():
    assert unmet(checked("unavailable", device=["cuda"])) == {"cuda": "unchecked"}
    assert unmet(checked("unsupported", obstacles=("why",), check=["grad"])) == {
        "backward": "unchecked"
    }


def test_a_dtype_without_cases_is_not_checkable():
    report = checked(claims={"float64": "dtype", "int8": "dtype"})
    assert unmet(report) == {"float64": "unchecked", "int8": "unchecked"}
    assert report.ok


@pytest.mark.parametrize("status", ["fail", "unsupported"])
@pytest.mark.parametrize(
    ("claimed", "lacking", "verdict"),
    [
        (5, [10], "met"),
        (5, [5, 10], "broken"),
        (5, [3, 5, 10], "broken"),
        (8, [], "met"),
        (8, [10], "unchecked"),
        (8, [5, 10], "broken"),
        (12, [], "unchecked"),
        (0, [], "unchecked"),
    ],
)
def test_a_rank_is_judged_by_the_nearest_that_were_tried(status, claimed, lacking, verdict):
    (claim,) = checked(status, claims={str(claimed): "rank"}, rank=lacking).claims
    assert claim.status == verdict


def test_a_plan_that_claims_nothing_is_said_to():
    assert "claims no dtype" in checked(claims={}).notes[0]


def test_claims_survive_json():
    report = checked("fail", dtype=["float16"])
    assert read(render(report, "json").encode()).claims == report.claims
