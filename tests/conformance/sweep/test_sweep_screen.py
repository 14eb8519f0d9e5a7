"""The screen must give the verdicts that mpmath gives, one input at a time."""

import math

import mpmath
import numpy as np
import pytest

from opcheck.conformance import Case, Ulps, elementwise
from opcheck.conformance.model import Call, Cell
from opcheck.conformance.registry import load_specs
from opcheck.conformance.sweep.exhaustive import judge_span
from opcheck.conformance.sweep.grid import grid_of
from opcheck.conformance.sweep.job import Job
from opcheck.conformance.sweep.screen import TOLERANCE, Fitted, pieces
from opcheck.conformance.sweep.tally import UNSUPPORTED
from opcheck.conformance.workers.parcel import Parcel

GRID = grid_of("float32")
EXP = elementwise("exp", exact=mpmath.exp, derivative=mpmath.exp)
SIN = elementwise("sin", exact=mpmath.sin, derivative=mpmath.cos)
ASIN = elementwise("asin", exact=mpmath.asin, domain=(-1, 1))
FLOOR = elementwise("floor", exact=mpmath.floor, differentiable=False)
TANH = elementwise("tanh", exact=mpmath.tanh)


def job_for(spec, bounds, check="forward", skips_subnormals=False):
    cell = Cell("cpu", "eager", check)
    call = Call(
        op=spec.name, roles=spec.roles, backend="", cell=cell, dtype="float32", case=Case(())
    )
    return Job(
        token="",
        spec=Parcel(spec),
        call=call,
        bounds=bounds,
        skips_subnormals=skips_subnormals,
        stripe=64,
        seed=0,
        timeout=1,
    )


def around(x, count):
    return range(GRID.nearest(x) - count // 2, GRID.nearest(x) + count // 2)


def judged(job, span, got, folder):
    got.astype(np.float32).tofile(folder / "results")
    return judge_span(job, span, str(folder / "results"))


@pytest.mark.parametrize("x", [1e-40, -0.3, 1.2, 5, -20, 70])
@pytest.mark.parametrize("spec", [EXP, SIN], ids=lambda spec: spec.name)
def test_fits_cover_a_binade_and_keep_within_the_error_that_they_state(spec, x):
    start = GRID.nearest(x) // GRID.binade * GRID.binade
    binade = range(start, start + GRID.binade)
    found = list(pieces(job_for(spec, "tight").reference(), GRID, binade, [0]))
    assert [piece.span.start for piece in found] == [start, *(p.span.stop for p in found[:-1])]
    assert found[-1].span.stop == binade.stop
    for piece in (piece for piece in found if isinstance(piece, Fitted)):
        exact = getattr(np, spec.name)(GRID.values(piece.span)[:100_000].astype(np.float64))
        assert np.abs(piece.value.values(0, len(exact)) - exact).max() <= piece.error
        assert piece.error <= TOLERANCE * np.spacing(np.float32(min(np.abs(exact).min(), 3e38)))


@pytest.mark.parametrize(
    ("spec", "x", "options"),
    [
        pytest.param(EXP, 80, {}, id="ill-conditioned"),
        pytest.param(EXP, -80, {}, id="ill-conditioned-below-zero"),
        pytest.param(EXP, 88.72284, {}, id="overflow"),
        pytest.param(EXP, -87.33655, {}, id="into-subnormals"),
        pytest.param(EXP, -87.33655, {"skips_subnormals": True}, id="skipped-subnormals"),
        pytest.param(EXP, -103.97208, {}, id="into-zero"),
        pytest.param(EXP, math.log(2), {}, id="into-the-next-binade"),
        pytest.param(SIN, math.pi, {}, id="through-zero"),
        pytest.param(SIN, 1e9, {}, id="too-rough-to-fit"),
        pytest.param(ASIN, 1.00001, {}, id="end-of-domain"),
        pytest.param(ASIN, 3, {"check": "grad"}, id="undefined"),
        pytest.param(FLOOR, 3, {}, id="jump"),
        pytest.param(TANH, 5, {"check": "grad"}, id="cancelling-terms"),
    ],
)
@pytest.mark.parametrize("bounds", ["standard", "tight"])
def test_the_screen_fails_exactly_the_inputs_that_mpmath_fails(spec, x, options, bounds, tmp_path):
    job = job_for(spec, bounds, **options)
    reference, span = job.reference(), around(x, 150 if x in (1e9, 1.00001) else 600)
    random = np.random.default_rng(0)
    xs = GRID.floats(span)
    exact, size = np.transpose([reference.exact(value) for value in xs])
    scale = reference.bound * random.choice([0, 0.3, 1, 10], len(xs))
    with np.errstate(over="ignore"):
        got = exact + random.normal(0, scale) * reference.ulp(np.nan_to_num(size))
        got[random.integers(len(xs), size=8)] = [math.nan, math.inf, 0.0, -0.0] * 2
        got = got.astype(np.float32)
    errors = np.array([reference.error(*pair) for pair in zip(xs, got.tolist(), strict=True)])

    expected = job.new_tally()
    expected.add(span, got, errors, int((errors == UNSUPPORTED).sum()))
    tally = judged(job, span, got, tmp_path)
    assert (tally.checked, tally.failed) == (expected.checked, expected.failed)
    assert [(run.first.ordinal, run.last.ordinal, run.failed) for run in tally.runs] == [
        (run.first.ordinal, run.last.ordinal, run.failed) for run in expected.runs
    ]
    assert tally.worst_finite.error == pytest.approx(expected.worst_finite.error, abs=0.001)


@pytest.mark.parametrize(("x", "failed"), [(1e-9, 0), (-1e-9, 50_000)])
def test_a_stretch_that_is_off_by_the_very_bound_is_settled_by_few_inputs(x, failed, tmp_path):
    # The result is 1 ULP above 1.5, and the exact value lies 1e-12 ULP to one side of 1.5.
    flat = elementwise("flat", exact=lambda x: 1.5 + x / 10**10, bound=Ulps(conditioned=False))
    span = around(x, 50_000)
    tally = judged(job_for(flat, "tight"), span, np.full(len(span), 1.5 + 2.0**-23), tmp_path)
    assert tally.failed == failed
    assert tally.inferred > 49_900


def test_a_feature_between_the_nodes_of_a_fit_raises_no_false_alarm(tmp_path):
    spike = elementwise("spike", exact=lambda x: x + (1.3 < x < 1.30001), differentiable=False)
    span = around(1.31, 1_000_000)
    x = GRID.values(span).astype(np.float64)
    tally = judged(job_for(spike, "tight"), span, x + ((x > 1.3) & (x < 1.30001)), tmp_path)
    assert (tally.checked, tally.failed) == (1_000_000, 0)


def test_a_kernel_that_is_right_where_the_result_hugs_a_power_of_two_has_no_error(tmp_path):
    span = around(1e-20, 100_000)
    job = job_for(load_specs()["i0e"], "tight")
    got = np.ones(len(span))
    assert judged(job, span, got, tmp_path).worst.error < 1e-9
    # i0e is just below 1 there, where an ULP is half that above 1.
    got[777] = 1 + 2.0**-23
    assert judged(job, span, got, tmp_path).worst == (span[777], got[777], pytest.approx(2))
