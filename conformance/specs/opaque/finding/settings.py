"""Other values for a function's own parameters."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from opcheck.conformance.specs.opaque.calling.example import Example, Source
from opcheck.conformance.specs.opaque.finding.explorer import Explorer
from opcheck.conformance.specs.opaque.finding.values import Kind

# These say where or how to compute, or promise something of the values.
_NOT_VARIED = re.compile(
    r"name|out|dtype|device|place|seed|generator|requires_grad|stop_gradient|pin_memory"
    r"|(non_)?blocking|layout|memory_format|sparse(_grad)?|assume_\w+|hermitian|soft_label|driver"
    r"|size_average|reduce|full_matrices|subok|overwrite_\w+|check_finite|fastemit_lambda"
)
_AXES = re.compile(r"(start_|stop_|end_)?(axis|dim)\d?|axes|dims")
_ORDERS = ("p", "ord", "porder", "norm_type")
_WEIGHTS = re.compile(r"\w*(weight|bias)")
_QUOTED = re.compile(r"""['"`]([A-Za-z][\w-]{0,20})['"`]""")
_MOST_WORDS = 8


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any = None
    """None too where it has none, or one that is no plain value."""
    is_positional: bool = True
    about: str = ""
    """Its annotation, and what the docstring says of it."""
    is_required: bool = False

    @property
    def asks_to_overwrite(self) -> bool:
        """Whether setting it makes the function write to an input, as `max_norm` does."""
        return self.name == "inplace" or bool(re.search(r"(?i)\bin-?place", self.about))


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """None if it has no signature, or hides its own behind `*args, **kwargs`."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        Parameter(
            p.name,
            p.default if isinstance(p.default, bool | int | float | str) else None,
            p.kind != p.KEYWORD_ONLY,
            "" if p.annotation is p.empty else str(p.annotation),
            p.default is p.empty,
        )
        for p in found
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def is_varied(parameter: Parameter) -> bool:
    is_tensor = parameter.is_required and parameter.about.startswith("Tensor")
    return not (is_tensor or parameter.asks_to_overwrite or _NOT_VARIED.fullmatch(parameter.name))


def other_values(parameter: Parameter, example: Example, *, are_numbers_varied: bool) -> list[Any]:
    """To try. The function will refuse some."""
    name, about = parameter.name, parameter.about
    if not is_varied(parameter) or name in example.sources:
        return []
    now, kind = example.params.get(name, parameter.default), about.partition("\n")[0]
    found: list[Any] = []
    if isinstance(now, bool) or (now is None and re.match(r"bool\b", kind)):
        found = [True, False]
    elif _AXES.fullmatch(name) and isinstance(now, list | tuple) and len(now) > 1:
        if all(isinstance(x, int) for x in now):  # Other parameters may go with their number.
            found = [type(now)(x - example.lead.ndim if x >= 0 else x for x in now)]
    elif _AXES.fullmatch(name):
        rank = example.lead.ndim
        axes = [0, -1, 1][: rank + 1] if rank else []
        found += [type(now)([x]) if isinstance(now, list | tuple) else x for x in axes]
        if (
            rank > 1
            and not isinstance(now, list | tuple)
            and re.search("Sequence|list|tuple", kind)
        ):
            found.append([0, -1])
        found += [None] * ("None" in kind)
    elif not are_numbers_varied or (name == "output_size" and now is None):  # That is a promise.
        found = []
    elif name in _ORDERS:
        found = [1.0, 2.0, 3.0, Source('float("inf")')]
    elif isinstance(now, str) or (now is None and re.match(r"(str|Literal)\b", kind)):
        found = list(dict.fromkeys(_QUOTED.findall(about)))[:_MOST_WORDS]
    elif isinstance(now, float) or (now is None and re.match(r"float\b", kind)):
        found = [(now or 0.0) / 2 + 0.25]
    elif isinstance(now, int) or (now is None and re.match(r"int\b", kind)):
        found = [(1 if now is None else now) + 1, *[-1] * (name in ("offset", "diagonal"))]
    return [x for x in found if x != now or (x is not None and now is None)]


def spoils_soft_labels(example: Example, params: Mapping[str, Any]) -> bool:
    """They add up to 1 along one axis, which must then stay the classes'."""
    has_them = any(x.structure == "shares" and x.is_pinned for x in example.kinds.values())
    return has_them and any(map(_AXES.fullmatch, params))


def with_weight(explorer: Explorer, example: Example, parameter: Parameter) -> Example | None:
    """With an optional weight or bias, in a shape that the function is seen to check."""
    name, lead = parameter.name, example.lead
    is_open = example.params.get(name) is None and name not in (*example.sources, *example.arrays)
    if not (is_open and _WEIGHTS.fullmatch(name) and lead.dtype.kind == "f"):
        return None

    def given(shape: tuple[int, ...]) -> Example:
        other = example.with_params({name: Source(name)})
        kinds = {**example.kinds, name: Kind(0.5, 1.5, "", is_pinned=True)}
        other = replace(other, tested=(*example.tested, name), kinds=kinds)
        return other.with_arrays({name: np.ones(shape, lead.dtype)})

    lengths = dict.fromkeys(n for x in example.arrays.values() for n in x.shape if n > 1)
    for shape in [*((n,) for n in lengths), lead.shape]:
        wrong = given(tuple(n + 1 for n in shape))
        if shape and explorer.tried(given(shape)) and explorer.exact(wrong).error:
            return given(shape)
    return None


def pairs_of(settings: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Each two parameters together, taking their values in turn."""
    names = [name for name, found in settings.items() if found]
    for turn, pair in enumerate(combinations(names, 2)):
        yield {name: settings[name][turn % len(settings[name])] for name in pair}
