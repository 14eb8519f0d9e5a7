"""A suite serves every kernel, within a budget of memory; and a run may stop at a failure."""

import gc
import itertools
import threading
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import torch
from click.testing import CliRunner

from opcheck.cli import main
from opcheck.conformance import Case, check, elementwise, from_formula
from opcheck.conformance.engine import plan_cases, references
from opcheck.conformance.engine.judge import CheckOutcome, judge
from opcheck.conformance.engine.references import References
from opcheck.conformance.engine.suite import store
from opcheck.conformance.model import Outcome

OPTIONS = {"backend": "torch", "devices": "cpu", "level": "quick"}


def sound(x, w):
    return x * x * w


def wrong(x, w):
    return x * x * w + (len(x) == 4)


@pytest.fixture
def counted(product, tmp_path):
    """The spec, and how many families and references it has made, in any process."""
    (log := tmp_path / "log").touch()

    def noting(letter, function):
        def noted(given):
            with log.open("a") as file:
                file.write(letter)
            return function(given)

        noted.__name__ = function.__name__
        return noted

    spec = replace(
        product,
        families=(noting("f", *product.families),),
        reference=noting("r", product.reference),
    )
    return spec, lambda: tuple(map(log.read_text().count, "fr"))


def outcomes(report):
    return [(result.id, result.status, result.error) for result in report.results]


def test_the_next_kernel_draws_nothing_and_computes_no_reference(counted):
    spec, counts = counted
    first = check(spec, sound, **OPTIONS)
    before = counts()
    assert outcomes(check(spec, lambda x, w: x * x * w, jobs=1, **OPTIONS)) == outcomes(first)
    assert not check(spec, wrong, fail_fast=True, **OPTIONS).ok
    assert counts() == before
    check(spec, sound, seed=1, **OPTIONS)
    assert counts()[0] == before[0] + 1


def test_a_kept_reference_does_not_serve_another_contract():
    spec = from_formula(torch.matmul, (torch.ones(3, 8), torch.ones(8, 5)), differentiate=[])
    spec = replace(spec, families=spec.families[1:2])

    def in_tf32(x, w):
        return x.half().float() @ w

    assert check(spec, in_tf32, allow="tf32", assume="contiguous").ok
    assert not check(spec, in_tf32, fail_fast=True).ok


def test_suites_keep_to_their_budget_and_end_with_their_specs(product, monkeypatch):
    def held():
        return [one.nbytes for stores in store._stores.values() for one in stores.values()]

    monkeypatch.setattr(store, "_stores", type(store._stores)())
    monkeypatch.setattr(store, "MOST_BYTES", 6000)
    specs = [replace(product), replace(product)]
    assert all(check(spec, sound, **OPTIONS).ok for spec in specs)
    assert held()[0] == 0 < held()[1] <= 6000
    del specs
    gc.collect()
    assert held() == []


def test_a_call_is_judged_with_no_process(product):
    case = Case((np.float32([1, 2]), np.float32([3, 4])))
    statuses = [
        judge(References(product, case, {}), CheckOutcome(outcome, "forward", "standard")).status
        for outcome in (Outcome(outputs=(np.float32([3, y]),)) for y in (16, 17))
    ]
    assert statuses == ["pass", "fail"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_fail_fast_stops_at_the_first_failure_and_does_not_shrink_it(product, jobs):
    report = check(product, wrong, fail_fast=True, jobs=jobs, checks="forward", **OPTIONS)
    assert [(r.number, r.status) for r in report.results] == [("0", "pass"), ("1", "fail")]
    assert report.causes[0].witness.script is None
    assert "Stopped at the first failure." in report.notes


def test_fail_fast_leaves_out_nothing_for_a_sound_kernel(product):
    whole = check(product, sound, **OPTIONS)
    assert outcomes(check(product, sound, fail_fast=True, **OPTIONS)) == outcomes(whole)


def test_fail_fast_goes_past_known_failures_and_updates_no_baseline(tmp_path):
    run = ["run", "i0", "--backend", "scipy", "--dtype", "float64", "--level", "quick"]
    run += ["--baseline", str(tmp_path / "known.toml")]
    update = ["--update-baseline", "--reason", "upstream"]
    assert CliRunner().invoke(main, [*run, *update, "--fail-fast"]).exit_code == 2
    assert CliRunner().invoke(main, [*run, *update]).exit_code == 0
    outcome = CliRunner().invoke(main, [*run, "--fail-fast"])
    assert outcome.exit_code == 0
    assert "Stopped" not in outcome.output


def each_with_each(x, offsets):
    ends = offsets.tolist()
    return torch.cat(
        [(x[a:b] @ x[a:b].T).softmax(-1) @ x[a:b] for a, b in itertools.pairwise(ends)]
    )


def test_sizes_stop_growing_where_a_formulas_integers_make_it_costly():
    spec = from_formula(each_with_each, (torch.ones(12, 4), torch.tensor([0, 3, 7, 12])))
    long = replace(spec, families=tuple(f for f in spec.families if f.__name__ == "long_axes"))
    cases = [planned.case for planned in plan_cases(long, ["float32"], 0, "standard")]
    assert 1000 < max(len(case.arrays[0]) for case in cases) < 2**14
    assert max(case.memory for case in cases) <= 2**31


def test_a_reference_that_outgrows_its_memory_is_no_pass(product, monkeypatch):
    def lengths(draw):
        yield from (Case((draw.values(n), draw.values(n)), memory=1) for n in (2, 3))

    def reference(case):
        np.ones(2**28 * (len(case.arrays[0]) == 3))
        return product.reference(case)

    monkeypatch.setattr(references, "MOST_REFERENCE_BYTES", 2**28)
    spec = replace(product, families=(lengths,), reference=reference)
    own = check(spec, sound, checks="forward", **OPTIONS).results[:2]
    assert [result.status for result in own] == ["pass", "unavailable"]
    assert own[1].message == "its reference needs more than 0.3 GiB"


def test_no_thread_of_a_run_touches_the_precision_of_mpmath(monkeypatch):
    """It is one number for the whole process, and cases are drawn with it meanwhile."""
    threads, real = set(), mpmath.workprec

    def workprec(bits):
        threads.add(threading.current_thread())
        return real(bits)

    monkeypatch.setattr(mpmath, "workprec", workprec)
    for _ in range(2):
        assert check("matmul", dtypes="float64", checks="forward", jobs=2, **OPTIONS).results
    assert threads <= {threading.main_thread()}


def test_the_callers_precision_changes_no_case_and_no_verdict():
    def outcomes_at(bits):
        with mpmath.workprec(bits):
            spec = elementwise("expm1", exact=mpmath.expm1)
            report = check(spec, np.expm1, backend="scipy", dtypes="float32")
        return [(result.id, result.status) for result in report.results]

    assert outcomes_at(8) == outcomes_at(53) == outcomes_at(500)
