"""The reference of a result that has no rounding: integers and booleans."""

import math

import numpy as np

from opcheck.conformance.model import Bound, Measure
from opcheck.conformance.model.reference import Judge
from opcheck.conformance.numerics.compare import extent_of
from opcheck.conformance.numerics.dtypes import Array


def equal_to(what: str, exact: Array) -> Judge:
    """Every entry must equal that of `exact`. The first that does not is reported."""

    def judge(got: Array) -> list[Measure]:
        wrong = got != exact
        if (extent := extent_of(wrong)) is None:
            return [Measure(what, 0.0, Bound(0, 0))]
        index = tuple(map(int, np.argwhere(wrong)[0]))
        return [
            Measure(
                what,
                math.inf,
                Bound(0, 0),
                index=index,
                got=got[index].item(),
                exact=exact[index].item(),
                extents={"standard": extent, "tight": extent},
            )
        ]

    return judge
