"""Each check, named alone and at the default level, ends in a verdict or a message."""

import pytest

from opcheck.conformance import check
from opcheck.conformance.model import CHECKS


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("op", ["atan2", "where"])
def test_a_check_runs_by_itself(op, name):
    options = {"dtypes": "float32", "devices": "cpu", "modes": "eager", "jobs": 1}
    report = check(op, backend="torch", checks=name, **options)
    assert {result.check for result in report.results if result.ran} == {name}
