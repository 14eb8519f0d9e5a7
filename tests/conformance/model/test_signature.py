import pytest

from opcheck.conformance.model import Signature


def test_a_parameter_is_passed_under_paddles_name_for_it():
    signature = Signature.of(lambda x, n=None, epsilon=1e-5, axes=None, name=None: x)
    given = {"N": 3, "eps": 0.1, "dims": (0,)}
    assert signature.fitted(given, {}) == {"n": 3, "epsilon": 0.1, "axes": (0,)}
    with pytest.raises(NotImplementedError, match="takes no p"):
        signature.fitted({"p": 1}, {"p": 2})
