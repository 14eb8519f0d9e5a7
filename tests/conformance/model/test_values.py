import ml_dtypes
import numpy as np
import pytest

from opcheck.conformance.model import (
    COMPLEXES,
    FLOATS,
    INTERMITTENT,
    LEVELS,
    RECORDING,
    CaseId,
    Cell,
    Dtype,
    Fault,
    UsageError,
)
from opcheck.conformance.testing import plugin


@pytest.mark.parametrize(
    ("sentence", "parts"),
    [
        ("wrong gradient of x at zero", ("value", "gradient of x at zero", "")),
        ("NaN output while gradients are recorded", ("nan", "output", RECORDING)),
        ("wrong output where it is NaN or infinite", ("special-value", "output", "")),
        ("wrong dtype of the output 1", ("dtype", "output 1", "")),
        ("crashes with SIGBUS (intermittent)", ("crash", "SIGBUS", INTERMITTENT)),
        ("raises OSError: (Fatal) a: b", ("exception", "OSError", ": (Fatal) a: b")),
        ("raises AssertionError", ("exception", "AssertionError", "")),
        ("the input cannot be built: ValueError: no", ("bad-input", "ValueError", ": no")),
        ("the output is a malformed sparse array: odd", ("malformed", "output", ": odd")),
        ("the output is None, not a tensor", ("unreadable", "output", "None, not a tensor")),
        ("changes its input tau", ("mutation", "tau", "")),
        ("hangs", ("hang", "", "")),
        ("anything else", ("other", "", "anything else")),
    ],
)
def test_a_stored_sentence_migrates_to_the_value_that_says_it(sentence, parts):
    fault = Fault.from_sentence(sentence)
    assert (fault, fault.symptom) == (Fault(*parts), sentence)


def test_an_id_is_read_into_its_parts_and_written_as_it_was():
    id_ = CaseId.parse(text := "i0/torch/float32/cpu/eager/grad/eager/3.1")
    assert (id_.cell, id_.family, id_.number) == (Cell("cpu", "eager", "grad"), "eager", "3.1")
    assert str(id_) == text
    with pytest.raises(UsageError, match="is no case id"):
        CaseId.parse("i0/torch")


@pytest.mark.parametrize("name", [*FLOATS, *COMPLEXES])
def test_a_dtype_has_the_limits_that_numpy_gives_it(name):
    dtype = Dtype.of(name)
    info = ml_dtypes.finfo(np.dtype(dtype.part))
    for limit in ("eps", "tiny", "max", "smallest_subnormal"):
        assert getattr(dtype, limit) == float(getattr(info, limit))
    nan = np.array(dtype.nan_bits(0), f"u{dtype.bits // 8}").view(dtype.part)
    assert nan != nan


def test_the_pytest_plugin_offers_the_levels_of_the_model():
    assert plugin.LEVELS == LEVELS
