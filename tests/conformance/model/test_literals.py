"""An array's source must give that very array back."""

import numpy as np
import pytest

from opcheck.conformance.model.arrays.literals import to_source

COUNTER = np.arange(600)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "indices", [COUNTER, COUNTER * 2, COUNTER % 7, COUNTER // 7, [COUNTER // 300, COUNTER % 300]]
)
def test_regular_indices_have_a_short_source(indices, dtype):
    array = np.array(indices, dtype)
    source = to_source(array)
    assert len(source) < 120
    np.testing.assert_array_equal(eval(source), array, strict=True)


@pytest.mark.parametrize(
    "indices", [COUNTER + 1, -COUNTER, -1 - COUNTER, COUNTER[::-1], np.minimum(COUNTER, 598)]
)
def test_nearly_regular_indices_come_back_exactly(indices):
    np.testing.assert_array_equal(eval(to_source(indices)), indices, strict=True)
