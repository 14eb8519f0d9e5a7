import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from opcheck.conformance import check, from_formula
from opcheck.conformance.engine.variations import choice
from opcheck.conformance.toolchains.triton.races import orders
from opcheck.conformance.triage.baseline import Baseline
from opcheck.reports.rendering import render
from opcheck.reports.storage.reader import read

triton = pytest.importorskip("triton")
from . import racing_kernels as kernels  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="Triton uses the GPU here")
ONE_PASS = {"checks": "forward", "level": "quick", "jobs": 1}
FILE = Path(kernels.__file__)
X = torch.randn(6, kernels.WIDTH, generator=torch.Generator().manual_seed(0))


def only_example(formula, *example):
    spec = from_formula(formula, example)
    return replace(spec, families=spec.families[:1], axes=None)


@pytest.fixture(scope="module")
def specs():
    return {
        "summing": only_example(lambda x: x.sum(0), X),
        "doubling": only_example(lambda x: 2 * x, X),
        "convolution": only_example(
            lambda x, taps: x * taps[0] + torch.cat([x[1:], x.new_zeros(1)]) * taps[1],
            torch.tensor([1.0, 1]),
            torch.tensor([2.0, 1]),
        ),
    }


@pytest.fixture
def judged(monkeypatch):
    monkeypatch.setattr(choice, "variations_of", lambda spec: [])
    usual = ONE_PASS | {"fail_fast": True}
    return lambda spec, kernel, **options: check(spec, kernel, **usual | options)


def lines(*comments):
    numbered = list(enumerate(FILE.read_text().splitlines(), 1))
    return {next(n for n, line in numbered if line.endswith(f"# {one}")) for one in comments}


def race_of(report):
    (race,) = [p for r in report.failures for p in r.problems if p.fault.kind == "race"]
    return race


def lines_named(race):
    return set(map(int, re.findall(r"at line (\d+)", race.message)))


def assert_passes(report):
    assert [result.message for result in report.failures] == []
    assert report.summary["pass"]
    assert not any(result.notices for result in report.results)


def test_programs_that_overwrite_what_the_one_before_reads(judged, specs, tmp_path):
    assert_passes(judged(specs["convolution"], kernels.convolution))
    name = f"{FILE}:convolution_in_place"
    report = judged(specs["convolution"], name, fail_fast=False)
    (cause,), (read,), (write,) = report.causes, lines("reads the next"), lines("its own")
    assert (cause.symptom, cause.severity) == ("a race between the programs of convolve", "memory")
    assert cause.witness.message.startswith(
        f"convolve: program 0 reads x_ptr or y_ptr at line {read}, and program 1 writes the same "
        f"entry at line {write}. If program 0 is held up before line {read}, the call fails: "
        "output: at [0], got 4.0, exact 3.0"
    )
    (script := tmp_path / "script.py").write_text(cause.witness.script)
    assert "tensor([4.0000" in subprocess.check_output([sys.executable, script], text=True)


SOUND_SUMS = ["atomics", "cas lock", "xchg lock", "last block", "look-back", "stream-K", "barrier"]
SOUND_SUMS += ["any slot", *["poll"] * hasattr(triton.language, "atomic_poll")]
RACING_SUMS = {
    "no atomic": ["helper's load", "helper's store"],
    "lock not awaited": ["helper's load", "helper's store"],
    "lock released early": ["inside the lock", "after the lock"],
    "zeroed by the first": ["zeroes", "adds to the zeros"],
    "exchanged": ["atomic read", "swap"],
    "counted early": ["its part", "every part"],
    "last by its number": ["its part", "every part"],
    "first by its number": ["before the barrier", "every part"],
    "no barrier": ["before the barrier", "every part"],
    "index of another": ["the index", "the next one's index"],
}
SOUND_STORES = ["masked", "overrun with the same values", "unused read", "unused scratch"]
RACING_STORES = {
    "overrun": ["too far"],
    "shared scratch": ["to the scratch", "from the scratch"],
    "descriptor": ["described"],
    **({} if triton.__version__.startswith("3.9") else {"block pointer": ["pointed"]}),
}


def results_by_way(formula, launcher, ways):
    """One run has a case for each, which costs far less than a run for each."""
    spec = from_formula(formula, (X,))

    def example(draw):
        case = next(iter(spec.families[0](draw)))
        return [replace(case, params={"how": how}) for how in ways]

    def kernel(x, how=""):
        return launcher(how)(x)

    with mock.patch.object(choice, "variations_of", return_value=[]):
        report = check(replace(spec, families=(example,), axes=None), kernel, **ONE_PASS)
    return {ways[int(result.number)]: result for result in report.results}


@pytest.fixture(scope="module")
def sums():
    return results_by_way(lambda x, how="": x.sum(0), kernels.summing, [*SOUND_SUMS, *RACING_SUMS])


@pytest.fixture(scope="module")
def stores():
    ways = [*SOUND_STORES, *RACING_STORES]
    return results_by_way(lambda x, how="": 2 * x, kernels.doubling, ways)


@pytest.mark.parametrize("how", SOUND_SUMS)
def test_programs_that_cooperate_pass(sums, how):
    assert (sums[how].status, sums[how].message, sums[how].notices) == ("pass", "", ())


@pytest.mark.parametrize("how", RACING_SUMS)
def test_a_sum_that_depends_on_the_order_fails_with_both_lines(sums, how):
    race = sums[how].problems[0]
    assert (race.fault.kind, lines_named(race)) == ("race", lines(*RACING_SUMS[how]))


@pytest.mark.parametrize("how", SOUND_STORES)
def test_a_conflict_that_cannot_reach_the_result_passes(stores, how):
    assert (stores[how].status, stores[how].message, stores[how].notices) == ("pass", "", ())


@pytest.mark.parametrize("how", RACING_STORES)
def test_stores_that_overlap_fail_on_a_grid_of_three_axes(stores, how):
    race = stores[how].problems[0]
    assert (race.fault.kind, lines_named(race)) == ("race", lines(*RACING_STORES[how]))
    assert re.search(r"program \(0, 0, 0\) .* program \(0, \d, [12]\)", race.message)


def test_the_end_of_a_launch_orders_everything(judged, specs):
    assert_passes(judged(specs["doubling"], kernels.two_launches))


def test_a_race_in_the_backward_pass(judged, specs):
    assert_passes(judged(specs["doubling"], kernels.racing_backward("unused read"), checks="grad"))
    report = judged(specs["doubling"], kernels.racing_backward("overrun"), checks="grad")
    assert "gradient of x" in race_of(report).message


def test_only_a_deterministic_kernel_must_add_in_one_order(judged, specs):
    assert_passes(judged(specs["summing"], kernels.summing("stream-K"), deterministic=True))
    (cause,) = judged(specs["summing"], kernels.summing("atomics"), deterministic=True).causes
    assert cause.fault.kind == "nondeterministic"


def test_another_fault_beside_sound_atomics_is_no_race(judged, specs):
    sums = kernels.summing("cas lock")
    (cause,) = judged(specs["summing"], lambda x: 1.01 * sums(x)).causes
    assert [fault.kind for fault in cause.faults] == ["value"]


def test_a_wrong_output_is_no_race_in_the_grad_check(judged, specs):
    class Sums(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 1.01 * kernels.summing("cas lock")(x))
        backward = staticmethod(lambda ctx, dy: dy.expand(X.shape).clone())

    options = {"checks": ["forward", "grad"], "fail_fast": False}
    report = judged(specs["summing"], lambda x: Sums.apply(x), **options)
    assert {fault.kind for cause in report.causes for fault in cause.faults} == {"value"}


@pytest.mark.parametrize("how", ["look-back", "cas lock", "lock not awaited"])
def test_more_programs_than_may_wait_at_once(judged, how, monkeypatch):
    monkeypatch.setattr(orders, "_CHEAP_STEPS", 10**6 if how != "lock not awaited" else 0)
    x = torch.randn(36, kernels.WIDTH, generator=torch.Generator().manual_seed(0))
    report = judged(only_example(lambda x: x.sum(0), x), kernels.summing(how))
    assert report.ok == (how != "lock not awaited")
    assert not any(result.notices for result in report.results)


def test_a_race_is_stored_in_a_report_and_accepted_by_a_baseline(judged, specs, tmp_path):
    kernel = kernels.summing("no atomic")
    report = judged(specs["summing"], kernel, fail_fast=False)
    assert race_of(read(render(report, "json").encode())) == race_of(report)
    known = Baseline.read(tmp_path / "known.toml", may_be_new=True).updated(report, "reported")
    assert known.review(report).ok
