import numpy as np
import pytest

from opcheck.conformance import Bound, Case, Gradient, Measure, Output, Spec


def lengths(draw):
    for length in (1, 2, 3, 4):
        yield Case((draw.values(length),))


def negated(draw):
    yield Case((draw.values(5),), {"negate": True})


def matrix(draw):
    yield Case((draw.values((2, 2)),), traits=("rank 2",))


def measure(what, got, exact):
    gaps = abs(got.astype(float) - exact) / np.finfo(got.dtype).eps
    i = int(np.argmax(gaps))
    return [Measure(what, gaps[i], Bound(4, 1), index=(i,), got=got[i], exact=exact[i])]


def doubled(case, array):
    return array * (-2 if case.params["negate"] else 2)


@pytest.fixture
def double():
    """An operator of five cases whose exact result is representable, for tests of the engine."""
    return Spec(
        name="double",
        arguments=("x",),
        params={"negate": False},
        dtypes=("float32", "float64"),
        families=(lengths, negated),
        invalid=(matrix,),
        outputs=lambda case: [Output(case.arrays[0].shape, case.arrays[0].dtype.name)],
        reference=lambda case: lambda got: measure("output", got, doubled(case, case.arrays[0])),
        gradient=Gradient(
            reference=lambda case, w: lambda got: measure("gradient", got, doubled(case, w[0]))
        ),
    )
