"""Specs for the corpus's runnable designs that the catalogue lacks; docs/paddle.md has the results.

    opcheck run combinations --spec design_specs.py --impl DESIGN.md:combinations

Each takes the design's own signature, and the reference that its test plan or its survey names.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opcheck.conformance import Case, Expected, Output, Spec

_Family = Callable[[Any], Iterator[Case]]


def _spec(name: str, exact: Callable[..., Any], family: _Family, **params: Any) -> Spec:
    def results(case: Case) -> list[Any]:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of a slice that is all NaN.
            found = exact(*(x.astype(np.float64) for x in case.arrays), **case.params)
        return [np.asarray(x) for x in (found if isinstance(found, list) else [found])]

    return Spec(
        name=name,
        arguments=("x",),
        params=params,
        dtypes=("float32", "float64"),
        families=(family,),
        outputs=lambda case: [Output(x.shape, case.arrays[0].dtype.name) for x in results(case)],
        reference=lambda case: [
            Expected("output", x, scale=x, standard=1, tight=1) for x in results(case)
        ],
    )


def ranks(draw: Any) -> Iterator[Case]:
    for shape in ((), (0,), (3,), (2, 3), (0, 3), (2, 3, 4), (2, 1, 3, 4)):
        yield Case((draw.values(shape),))


def subsets(draw: Any) -> Iterator[Case]:
    for length, r, again in itertools.product((1, 2, 5), (0, 1, 2, 3), (False, True)):
        yield Case((draw.values(length),), {"r": r, "with_replacement": again})


def _combinations(x: Any, r: int, with_replacement: bool) -> Any:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r))).reshape(-1, r) if r else np.empty(0)


def missing_values(draw: Any) -> Iterator[Case]:
    for shape, axis in (((5,), None), ((3, 4), 0), ((3, 4), -1), ((2, 3, 4), (0, 2))):
        x = draw.values(shape)
        yield Case((x,), {"axis": axis})
        yield Case((draw.cast(np.where(x > 0, np.nan, x)),), {"axis": axis})
        yield Case((draw.cast(np.full(shape, np.nan)),), {"axis": axis})


def sections(draw: Any) -> Iterator[Case]:
    for count in (2, 3, 6):
        yield Case((draw.values((6, 2)),), {"num_or_sections": count})


SPECS = [
    _spec("atleast_1d", np.atleast_1d, ranks),
    _spec("atleast_2d", np.atleast_2d, ranks),
    _spec("atleast_3d", np.atleast_3d, ranks),
    _spec("combinations", _combinations, subsets, r=2, with_replacement=False),
    _spec("nanmedian", np.nanmedian, missing_values, axis=None),
    _spec(
        "vsplit",
        lambda x, num_or_sections: np.vsplit(x, num_or_sections),
        sections,
        num_or_sections=2,
    ),
]
