import copy
import pickle

import pytest

from opcheck.conformance.model import (
    INTERMITTENT,
    LEVELS,
    RECORDING,
    CaseId,
    Cell,
    Symptom,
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
    symptom = Symptom.from_sentence(sentence)
    assert symptom == Symptom(*parts) == sentence
    for twin in (symptom, pickle.loads(pickle.dumps(symptom)), copy.deepcopy(symptom)):
        assert (twin.kind, twin.target, twin.detail) == parts


def test_an_id_has_its_parts_and_is_still_its_text():
    id_ = pickle.loads(pickle.dumps(CaseId("i0/torch/float32/cpu/eager/grad/eager/3.1")))
    assert (id_.cell, id_.family, id_.number) == (Cell("cpu", "eager", "grad"), "eager", "3.1")
    assert id_.changed(mode="static") == "i0/torch/float32/cpu/static/grad/eager/3.1"
    with pytest.raises(UsageError, match="is no case id"):
        CaseId("i0/torch")


def test_the_pytest_plugin_offers_the_levels_of_the_model():
    assert plugin.LEVELS == LEVELS
