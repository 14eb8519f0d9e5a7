"""A few of the random formulas. docs/detection.md has the figures for a thousand."""

import pytest


@pytest.mark.parametrize("seed", [6, 29, 73, 215, 303, 332])
def test_sound_versions_pass_and_one_that_assert_close_tells_does_not(seed, worst_errors):
    from random_formulas import Findings, judge

    judge(seed, found := Findings())
    assert found.counts["cases"] >= 3
    assert found.faults == []
