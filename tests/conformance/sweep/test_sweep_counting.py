"""The numbering of inputs, and the tally of their errors."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opcheck.conformance import UsageError
from opcheck.conformance.sweep.grid import cut, grid_of, parse_interval, size, widened
from opcheck.conformance.sweep.tally import HISTOGRAM_EDGES, MOST_RANGES, UNSUPPORTED, Tally


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_ordinals_cover_every_bit_pattern_once_in_ascending_order(dtype):
    grid = grid_of(dtype)
    spans = [part for span in (grid.numbers, *grid.nans) for part in cut(span, 1024)]
    values = np.concatenate([grid.values(span) for span in spans])
    assert sorted(values.view(np.uint16)) == list(range(65536))
    numbers = widened(values[: len(grid.numbers)])
    assert (np.diff(numbers) >= 0).all()
    one_by_one = grid.values([ordinal for span in spans for ordinal in span])
    assert one_by_one.tobytes() == values.tobytes()


@pytest.mark.parametrize(("dtype", "bits"), [("float32", 32), ("float64", 64)])
def test_the_wide_dtypes_have_all_their_inputs_too(dtype, bits):
    grid = grid_of(dtype)
    assert sum(map(size, (grid.numbers, *grid.nans))) == 2**bits
    assert all(math.isnan(grid.value(span[end])) for span in grid.nans for end in (0, -1))


@pytest.mark.parametrize(
    "text", ["0:1", "-1:-0", "0.1:0.3", ":-65504", "7e4:", ":", "-1e-9:1e-9", "0x1p-3:0x1.8p2"]
)
def test_a_range_holds_exactly_the_values_between_its_ends(text):
    grid = grid_of("float16")
    low, high = parse_interval(text)
    every = widened(np.arange(65536, dtype=np.uint16).view(np.float16))
    inside = grid.floats(list(grid.between(low, high)))
    assert inside == sorted(every[(low <= every) & (every <= high)])


@pytest.mark.parametrize("text", ["", "1", "1:2:3", "a:b", "2:1", "nan:1", "0x1p99999:"])
def test_a_malformed_range_is_refused(text):
    with pytest.raises(UsageError, match="range"):
        parse_interval(text)


def test_a_range_without_values_names_the_nearest():
    with pytest.raises(UsageError, match=r"the nearest is 0\.10000000149011612"):
        grid_of("float32").between(0.1, 0.1)


def tally_of(errors, start=0):
    tally = Tally(bound=1, stripe=16)
    unsupported = int((errors == UNSUPPORTED).sum())
    tally.add(range(start, start + len(errors)), -errors, errors, unsupported)
    return tally


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 99), st.sampled_from([0.001, 0.3, 0.99]), st.integers(1, 1999))
def test_a_tally_counts_the_same_however_its_inputs_are_divided(seed, share, at):
    random = np.random.default_rng(seed)
    wrong = random.choice([1.5, 3, 2000, math.inf], 2000)
    errors = np.where(random.random(2000) < share, wrong, random.choice([0, 1, UNSUPPORTED], 2000))
    whole, parts = tally_of(errors), tally_of(errors[:at])
    parts = Tally.from_json(json.loads(json.dumps(parts.to_json())))
    parts.merge(tally_of(errors[at:], at))
    assert parts == whole

    judged = errors[errors != UNSUPPORTED]
    assert (whole.checked, whole.failed) == (len(judged), (errors > 1).sum())
    assert list(np.cumsum(whole.histogram)) == [(judged <= edge).sum() for edge in HISTOGRAM_EDGES]
    assert whole.worst.ordinal == errors.argmax()
    assert whole.worst_finite.error == judged[np.isfinite(judged)].max()
    assert len(whole.runs) <= MOST_RANGES
    assert sum(run.failed for run in whole.runs) == whole.failed
    for run in whole.runs:
        fails = errors[run.first.ordinal : run.last.ordinal + 1] > 1
        assert (fails[0], fails[-1], fails.sum(), fails.all()) == (1, 1, run.failed, run.solid)
