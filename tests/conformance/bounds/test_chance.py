"""Each bound on a chance, against the exact chance."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom

from opcheck.conformance.bounds.chance import tails
from opcheck.conformance.bounds.chance.flags import Flags


@pytest.mark.parametrize(("trials", "rate"), [(10, 0.5), (200, 0.01), (5000, 0.75)])
@pytest.mark.parametrize("chance", [0.1, 1e-12])
def test_counts_are_called_unlikely_no_more_often_than_that(trials, rate, chance):
    hits = np.arange(trials + 1)
    is_rejected = tails.of_counts(hits, np.full(hits.shape, trials), rate, 0) < math.log(chance)
    assert binom.pmf(hits, trials, rate)[is_rejected].sum() <= chance


def test_a_sum_of_signs_is_called_unlikely_no_more_often_than_that():
    hits = np.arange(401)
    is_rejected = tails.of_sums(2.0 * hits - 400, np.full(401, 400), 2, 0) < math.log(1e-9)
    assert 0 < binom.pmf(hits, 400, 0.5)[is_rejected].sum() <= 1e-9


def test_two_samples_are_called_unlike_no_more_often_than_that():
    values = set(range(12))
    splits = list(itertools.combinations(values, 6))
    chances = np.exp([tails.of_larger(ours, list(values - set(ours))) for ours in splits])
    assert min(chances) == pytest.approx(12 / len(splits))
    assert all((chances <= x).mean() <= x for x in chances)
    assert tails.of_larger([1] * 50, [1] * 50) > 0


def test_flags_that_the_results_do_not_tell_are_left_out():
    rng = np.random.default_rng(0)
    is_known = rng.random((64, 512)) < 0.5
    values = (rng.random(is_known.shape) < 0.75) | ~is_known
    assert Flags(values, is_known, 0.75, 0).fault(1e-6) is None
    assert Flags(values, is_known | True, 0.75, 0).fault(1e-6)[0] == "frequency"
    values[:, 100] = False
    assert "axis 1" in Flags(values, is_known, 0.75, 0).fault(1e-6)[1]
