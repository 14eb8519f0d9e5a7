"""The cases that a user asks for by shape."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opcheck.conformance.cases.draw import Draw
from opcheck.conformance.model import Case, Spec, UsageError, unknown

_MOST_ENTRIES = 2**26
Shapes = Mapping[str, tuple[int, ...]]


def parse_shapes(given: Any) -> list[Shapes]:
    """From "x=4x4096" or {"x": (4, 4096)}, or a list. A comma joins the shapes of one case."""
    if isinstance(given, Mapping):
        return [{name: tuple(map(int, shape)) for name, shape in given.items()}]
    if not isinstance(given, str):
        return [shapes for one in given for shapes in parse_shapes(one)]
    shapes = {}
    for part in given.replace(" ", "").split(","):
        if not (found := re.fullmatch(r"(\w+)=(\d{1,12}(?:[xX×]\d{1,12})*)", part)):
            raise UsageError(f"'{given}' is no shape: write NAME=4x4096")
        shapes[found[1]] = tuple(map(int, re.split("[xX×]", found[2])))
    return [shapes]


def with_shapes(spec: Spec, asked: Sequence[Shapes]) -> Spec:
    """The spec with one more family, named `asked-shapes`."""
    if not asked:
        return spec
    at_shapes, names = spec.at_shapes, [role.name for role in spec.roles]
    if at_shapes is None:
        raise UsageError(f"the spec of {spec.name} cannot make a case of a given shape")
    for name, shape in (item for shapes in asked for item in shapes.items()):
        if name not in names:
            raise unknown(f"argument of {spec.name}:", name, names)
        if math.prod(shape) > _MOST_ENTRIES:
            raise UsageError(
                f"{name} of shape {shape} has more than {_MOST_ENTRIES:,} entries, the limit"
            )

    def asked_shapes(draw: Draw) -> Iterator[Case]:
        for shapes in asked:
            if not (cases := list(at_shapes(shapes, draw))):
                raise UsageError(f"{spec.name} does not take the shapes {dict(shapes)}")
            yield from cases

    return replace(spec, families=(*spec.families, asked_shapes))
