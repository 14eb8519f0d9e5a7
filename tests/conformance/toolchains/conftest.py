from dataclasses import replace
from itertools import islice

import pytest

from opcheck.conformance import check, from_formula


@pytest.fixture
def judge():
    """Judges a kernel on its example and on a few lengths."""

    def judge(kernel, formula, args, *, lengths=0, **options):
        spec = from_formula(formula, args)
        families = {family.__name__: family for family in spec.families}

        def some_lengths(draw):
            return islice(families["remainders"](draw), lengths)

        spec = replace(spec, families=(families["example"], some_lengths), axes=None)
        return check(spec, kernel, **{"jobs": 1, "level": "quick"} | options)

    return judge
