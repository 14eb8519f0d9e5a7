import formulas
import kernels

from opcheck.conformance import assert_conforms


def test_log_softmax():
    assert_conforms(kernels.log_softmax, formulas.log_softmax, formulas.get_inputs())
