"""Each variation: its name, the checks that it takes part in, and what it makes of a case."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias

from opcheck.conformance.engine.variations.bases import Base
from opcheck.conformance.model import ON_A_SIDE_STREAM, Argument, Case, Layout, Level, Spec, Usage
from opcheck.conformance.model.arrays.layouts import constant_along

VIEWS, SEQUENCES, INTO_OUT, TILED = "views", "call-sequences", "out-argument", "repeated-rows"
MIXED = "mixed-dtypes"
FAMILIES = (VIEWS, SEQUENCES, INTO_OUT, TILED, MIXED)
MANY_ENTRIES, _MANY_ROWS = 2**21, 4099
_MOST_ARGUMENTS = 8
_BOTH, _FORWARD, _GRAD = ("forward", "grad"), ("forward",), ("grad",)

Shape: TypeAlias = tuple[int, ...]
Made: TypeAlias = tuple[Case, Usage] | None


@dataclass(frozen=True)
class Variation:
    family: str
    name: str
    checks: tuple[str, ...]
    make: Callable[[Base], Made]
    """None for a case that it does not fit."""
    prefers: Callable[[Base], float] = lambda _: 0
    needs_strides: bool = True
    needs_gpu: bool = False
    takes_sparse: bool = False
    level: Level = "quick"


# The shapes on which a layout differs from the packed one, and from the layouts before it.
_FITS: dict[Layout, Callable[[Shape], bool]] = {
    "transposed": lambda shape: len(shape) > 1 and min(shape[-2:]) > 1,
    "strided": lambda shape: sum(shape[-1:]) > 1,
    "sliced": lambda shape: math.prod(shape[:-1]) > 1,
    "offset": lambda shape: len(shape) > 0,
    "interleaved": lambda shape: len(shape) > 2 and min(shape[-3:-1]) > 1,
    "channels-last": lambda shape: len(shape) in (4, 5) and min(shape[1], max(shape[2:])) > 1,
}


def variations_of(spec: Spec) -> list[Variation]:
    roles = spec.roles[:_MOST_ARGUMENTS]
    return [
        *(variation for role in roles for variation in _views_of(role)),
        *_views_of_several(roles),
        *_views_of_the_cotangent(spec),
        *_sequences(roles),
        *_outs(spec),
        *_tilings(),
    ]


def _case(base: Base, layouts: dict[str, Layout], **arrays: Any) -> Case:
    names = [role.name for role in base.spec.roles]
    return replace(
        base.case,
        arrays=tuple(arrays.get(n, x) for n, x in zip(names, base.case.arrays, strict=True)),
        layout=tuple(layouts.get(name, "contiguous") for name in names),
    )


def _using(usage: Usage, fits: Callable[[Base], bool] = lambda _: True) -> Callable[[Base], Made]:
    return lambda base: (_case(base, {}), usage) if fits(base) else None


def _views_of(role: Argument) -> Iterator[Variation]:
    name, usage = role.name, Usage(traits=(f"view of {role.name}",))

    def view(layout: Layout, fits: Callable[[Shape], bool], axis: int | None, base: Base) -> Made:
        if name not in base.arrays or not fits(base.arrays[name].shape):
            return None
        changed = {} if axis is None else {name: constant_along(base.arrays[name], (axis,))}
        return _case(base, {name: layout}, **changed), usage

    for layout, fits in _FITS.items():
        variation = Variation(VIEWS, f"{name}:{layout}", _BOTH, partial(view, layout, fits, None))
        if layout in ("sliced", "offset"):
            variation = replace(variation, prefers=lambda base: base.is_aligned(name))
        yield variation
    far = partial(view, "far-apart", lambda shape: sum(shape[:1]) > 2, None)
    yield Variation(VIEWS, f"{name}:far-apart", _BOTH, far, level="deep")
    # An axis of length 1 may have any stride, and a kernel that takes it for a row's length errs.
    expansions: list[tuple[str, Callable[[Shape], bool], int | None]] = [
        ("expanded-rows", lambda shape: sum(shape[:1]) > 1, 0),
        ("expanded-columns", _FITS["transposed"], -1),
        ("one-row", lambda shape: len(shape) > 1 and shape[-2] == 1 < shape[-1], None),
        ("one-column", lambda shape: len(shape) > 1 and shape[-1] == 1 < shape[-2], None),
    ]
    for label, fits, axis in () if role.written else expansions:
        yield Variation(VIEWS, f"{name}:{label}", _BOTH, partial(view, "expanded", fits, axis))


def _views_of_several(roles: tuple[Argument, ...]) -> Iterator[Variation]:
    def alike(layout: Layout, base: Base) -> Made:
        layouts = {name: layout for name, x in base.arrays.items() if _FITS[layout](x.shape)}
        return (_case(base, layouts), Usage()) if len(layouts) > 1 else None

    def same(first: str, second: str, base: Base) -> Made:
        x, y = base.arrays.get(first), base.arrays.get(second)
        if x is None or y is None or (x.shape, x.dtype) != (y.shape, y.dtype):
            return None
        usage = Usage(same=(first, second), traits=(f"{second} is {first}",))
        return _case(base, {}, **{second: x}), usage

    layout: Layout
    for layout in ("transposed", "channels-last"):
        yield Variation(VIEWS, f"all:{layout}", _BOTH, partial(alike, layout))
    names = [role.name for role in roles if not role.written][:4]
    for first, second in combinations(names, 2):
        make = partial(same, first, second)
        yield Variation(VIEWS, f"{second}={first}", _BOTH, make, needs_strides=False)


def _has_output(fits: Callable[[Shape], bool]) -> Callable[[Base], bool]:
    return lambda base: any(fits(output.shape) for output in base.outputs)


def _views_of_the_cotangent(spec: Spec) -> Iterator[Variation]:
    for layout, fits in _FITS.items():
        usage = Usage(cotangent=layout, traits=(f"{layout} cotangent",))
        yield Variation(VIEWS, f"cotangent:{layout}", _GRAD, _using(usage, _has_output(fits)))
    if spec.gradient is None or spec.gradient.cotangents is not None:
        return  # Its cotangents follow from the outputs, and cannot be made constant.
    # What the backward passes of sum(), sum(0) and sum(-1) hand on.
    sums: list[tuple[str, tuple[int, ...] | None, Callable[[Shape], bool]]] = [
        ("expanded", None, lambda shape: math.prod(shape) > 1),
        ("expanded-rows", (0,), _FITS["transposed"]),
        ("expanded-columns", (-1,), _FITS["transposed"]),
    ]
    for label, axes, fits in sums:
        usage = Usage(cotangent="expanded", constant_axes=axes, traits=("expanded cotangent",))
        yield Variation(VIEWS, f"cotangent:{label}", _GRAD, _using(usage, _has_output(fits)))


def _sequences(roles: tuple[Argument, ...]) -> Iterator[Variation]:
    def sequence(name: str, checks: tuple[str, ...], usage: Usage, **options: Any) -> Variation:
        return Variation(SEQUENCES, name, checks, _using(usage), **options)

    anywhere = {"needs_strides": False, "takes_sparse": True}
    usage = Usage(steps="twice", when=" in a second call on the same input")
    yield sequence("twice", _BOTH, usage, prefers=lambda base: base.planned.size, **anywhere)
    usage = Usage(steps="other-call", when=" when another call comes before the backward pass")
    yield sequence("other-call", _BOTH, usage, **anywhere)
    usage = Usage(steps="refilled", when=" when its arrays held other values in an earlier call")
    yield sequence("refilled", _FORWARD, usage)
    usage = Usage(steps="second-backward", when=" in a second backward pass")
    yield sequence("second-backward", _GRAD, usage)
    for steps in ON_A_SIDE_STREAM:
        usage = Usage(steps=steps, when=" when the current stream is not the default one")
        yield sequence(steps, _BOTH, usage, needs_gpu=True)

    def some(name: str, is_alone: bool, base: Base) -> Made:
        names = [r.name for r in base.spec.roles if r.has_gradient and r.name in base.arrays]
        if name not in names or len(names) < (2 if is_alone else 3):
            return None
        trait = f"only {name} needs a gradient" if is_alone else f"{name} needs no gradient"
        return _case(base, {}), Usage(
            steps="some-gradients",
            arguments=tuple(n for n in names if (n == name) == is_alone),
            traits=(trait,),
            when=" when only some inputs need one",
        )

    for name in (role.name for role in roles if role.has_gradient):
        for label, is_alone in (("only", True), ("frozen", False)):
            make = partial(some, name, is_alone)
            yield Variation(SEQUENCES, f"{label}:{name}", _GRAD, make, needs_strides=False)


def _outs(spec: Spec) -> Iterator[Variation]:
    if "out" in spec.params or any(role.name == "out" or role.written for role in spec.roles):
        return
    plain = Usage(steps="out", when=" in out")
    yield Variation(INTO_OUT, "contiguous", _FORWARD, _using(plain))
    layout: Layout
    for layout in ("transposed", "strided", "sliced", "offset"):
        usage = replace(plain, out=layout, traits=(f"{layout} out",))
        yield Variation(INTO_OUT, layout, _FORWARD, _using(usage, _has_output(_FITS[layout])))

    def is_like_the_output(name: str, base: Base) -> bool:
        x, forms = base.arrays.get(name), [(o.shape, o.dtype) for o in base.outputs]
        return x is not None and forms == [(x.shape, x.dtype.name)]

    for name in (role.name for role in spec.roles[:_MOST_ARGUMENTS] if spec.in_place):
        usage = replace(plain, arguments=(name,), traits=(f"out is {name}",))
        make = _using(usage, partial(is_like_the_output, name))
        yield Variation(INTO_OUT, f"out={name}", _FORWARD, make)


def _tilings() -> Iterator[Variation]:
    def rows(base: Base) -> tuple[int, tuple[str, ...], int]:
        """The length of the outputs' first axis, the arguments that share it, and a row's size."""
        lengths = {sum(output.shape[:1]) for output in base.outputs}
        length = lengths.pop() if len(lengths) == 1 else 0
        names = tuple(n for n, x in base.arrays.items() if x.shape[:1] == (length,))
        arrays = [*(base.arrays[name] for name in names), *base.outputs]
        return length, names, max(math.prod(x.shape[1:]) for x in arrays)

    def tiled(entries: int, base: Base) -> Made:
        period, names, row = rows(base)
        if period < 2 or not names or not 0 < row < 2048:
            return None
        length = max(entries // row + 3, _MANY_ROWS)
        length += -length % period if entries > MANY_ENTRIES else 0
        return _case(base, {}), Usage(steps="tiled", arguments=names, length=length)

    def merit(base: Base) -> float:
        """Vectors, or else long rows, of which fewer make up the size."""
        period, _, row = rows(base)
        is_vector = all(x.shape == (period,) for x in (*base.arrays.values(), *base.outputs))
        return 1 if is_vector and period > 16 else -abs(math.log2(max(row, 1) / 512))

    make = partial(tiled, MANY_ENTRIES)
    yield Variation(TILED, "large", _BOTH, make, merit, needs_strides=False, level="standard")
    make = partial(tiled, 2**31)
    yield Variation(TILED, "vast", _FORWARD, make, merit, needs_strides=False, level="deep")
