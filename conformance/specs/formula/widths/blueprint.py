"""Finds what a module was built from, and builds it with other widths.

Only the class's own constructor knows what follows from a width, such as a block size or a scale.
So nothing is ever changed in an instance, and arguments count as found only if they rebuild it.
"""

import copy
import inspect
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from opcheck.conformance.specs.formula.convention import built, state_of

Widths: TypeAlias = Mapping[int, int]
"""From the example's to others."""
Slot: TypeAlias = tuple[int | str, int | str | None]
"""An argument; and a place in it if it is a tuple, or an attribute if it is a configuration."""

_LEAST_WIDTH = 4  # A smaller number is rather a stride, or the channels of an image.
_MOST_GUESSES = 24
# No number is guessed for any other name: as a count of layers it might take hours to build.
_OF_A_WIDTH = re.compile(
    r"dim|size|feat|chan|width|hidden|embed|shape|vocab|class|^d_|^.$|in$|out$"
)
_PLAIN = (bool, int, float, str, type(None))
_NOT_COMPARED = ("_parameters", "_buffers", "_modules")


@dataclass(frozen=True, eq=False)
class Blueprint:
    module: Any
    arguments: Mapping[int | str, Any]
    """By position, or by name."""
    is_guessed: bool = False
    """Then each argument that is not plain is the module's attribute of that name."""
    slots: Mapping[Slot, int] = field(default_factory=dict)
    """The widths among the arguments."""

    @classmethod
    def of(cls, module: Any, init: Sequence[Any] | None = None) -> "Blueprint | None":
        """`init` is given for a module that came as a class."""
        found = _guessed(module) if init is None else cls(module, dict(enumerate(init)))
        if found is None:
            return None
        lengths = _lengths(module)
        numbers = {slot: n for slot, n in _numbers(found.arguments) if n in lengths}
        slots = {slot: n for slot, n in numbers.items() if found._is_width(slot, n)}
        floats = [x for x in found.arguments.values() if type(x) is float]
        is_stale = any(_may_follow(x, n) for x in floats for n in slots.values())
        return replace(found, slots=slots) if slots and not is_stale else None

    def _is_width(self, slot: Slot, length: int) -> bool:
        """A block size may equal a width by chance, and does not change the weights."""
        try:
            other = replace(self, slots={slot: length}).at({length: length // 2})
        except Exception:  # It is tied to another argument.
            return True
        return shapes_of(other) != shapes_of(self.module)

    def _changes(self, widths: Widths) -> dict[int | str, dict[Any, int]]:
        changes: dict[int | str, dict[Any, int]] = {}
        for (key, part), length in self.slots.items():
            changes.setdefault(key, {})[part] = widths.get(length, length)
        return changes

    def _arguments_at(self, widths: Widths) -> dict[int | str, Any]:
        changes = self._changes(widths)
        return {
            k: _changed(x, changes[k]) if k in changes else x for k, x in self.arguments.items()
        }

    def _constructed(self, widths: Widths) -> Any:
        given = self._arguments_at(widths)
        named = {key: x for key, x in given.items() if isinstance(key, str)}
        others = [x for key, x in given.items() if key not in named]
        kind: Any = type(self.module)
        return built(partial(kind, **named), others)

    def at(self, widths: Widths) -> Any:
        module = self._constructed(widths)
        if _home(module) != _home(self.module):
            module.to(next(self.module.parameters()))
        return module.train(self.module.training) if self.is_guessed else module

    def source(self, widths: Widths) -> list[str]:
        """Lines that do as `at` to the module `f`."""
        lines, passed, changes = [], [], self._changes(widths)
        for key, value in self._arguments_at(widths).items():
            text = repr(value) if _is_plain(value) or not self.is_guessed else f"f.{key}"
            if key in changes and not _is_plain(value) and self.is_guessed:
                lines += ["import copy", f"_{key} = copy.copy({text})"]
                lines += [f"_{key}.{name} = {n}" for name, n in changes[key].items()]
                text = f"_{key}"
            passed.append(f"{key}={text}" if isinstance(key, str) else text)
        after = ".to(next(f.parameters()))" * (_home(self._constructed({})) != _home(self.module))
        after += ".train(f.training)" * self.is_guessed
        return [*lines, f"f = type(f)({', '.join(passed)}){after}"]


def shapes_of(module: Any) -> dict[str, tuple[int, ...]]:
    return {name: tuple(x.shape) for name, x in state_of(module).items()}


def _home(module: Any) -> Any:
    return next(((x.dtype, x.device) for x in module.parameters()), None)


def _lengths(module: Any) -> list[int]:
    """Of the weights' axes, but for a convolution's window, which a kernel may have built in."""
    shapes = [x.shape for x in module.parameters()]
    windows = {
        n for shape in shapes if len(shape) > 2 and shape[0] > 1 for n in shape[2:] if n < 16
    }
    found = dict.fromkeys(n for shape in shapes for n in shape[::-1])
    return [n for n in found if n >= _LEAST_WIDTH and n not in windows]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple | list) else type(value) in _PLAIN


def _numbers(arguments: Mapping[int | str, Any]) -> Iterator[tuple[Slot, int]]:
    for key, value in arguments.items():
        parts: Mapping[Any, Any] = {None: value}
        if isinstance(value, tuple | list):
            parts = dict(enumerate(value))
        elif not callable(value):
            parts = getattr(value, "__dict__", parts)
        yield from (((key, part), n) for part, n in parts.items() if type(n) is int)


def _changed(value: Any, changes: Mapping[Any, int]) -> Any:
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(
            changes.get(i, x) for i, x in enumerate(value)
        )
    if None in changes:
        return changes[None]
    value = copy.copy(value)
    vars(value).update(changes)
    return value


def _may_follow(value: float, width: int) -> bool:
    """As `scale=head_dim ** -0.5` does, which the caller would have changed with the width."""
    roots = (value**power for power in (-2, -1, 2) if 2.0**-20 < value < 2.0**20)
    return any(n > 7 and math.isclose(n, round(n)) and width % round(n) == 0 for n in roots)


def _parameters(kind: type) -> list[inspect.Parameter]:
    """Of the first constructor that names any."""
    for one in (vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)):
        _, *own = inspect.signature(one).parameters.values()
        named = [p for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if named or not own:
            return named
    return []


def _guesses(module: Any, parameter: inspect.Parameter) -> list[Any]:
    name, default = parameter.name, parameter.default
    own = getattr(module, name, parameter.empty)
    if isinstance(default, bool) and not isinstance(own, bool):
        return [not default]
    if own is not parameter.empty and not isinstance(own, Tensor | torch.nn.Module):
        return [own]
    kinds = (int, float) if default in (parameter.empty, None) else (type(default),)
    kept = (x for one in module.modules() for x in vars(one).values() if type(x) in kinds)
    found = [x for x in kept if isinstance(x, float | str)]
    return list(dict.fromkeys(_lengths(module) if _OF_A_WIDTH.search(name.lower()) else found))


def _guessed(module: Any) -> Blueprint | None:
    """The required arguments first. Any other is left out unless it brings the copy closer."""

    def tried(arguments: dict[int | str, Any]) -> tuple[float, dict[int | str, Any]]:
        with suppress(Exception):
            return _differences(module, Blueprint(module, arguments, True).at({})), arguments
        return math.inf, arguments

    def best(
        tries: Iterator[tuple[float, dict[int | str, Any]]],
    ) -> tuple[float, dict[int | str, Any]]:
        found: tuple[float, dict[int | str, Any]] = math.inf, {}
        for one in itertools.islice(tries, _MOST_GUESSES):
            if not (found := one if one[0] < found[0] else found)[0]:
                break
        return found

    parameters = _parameters(type(module))
    required = {p.name: _guesses(module, p) for p in parameters if p.default is p.empty}
    picks = itertools.product(*required.values())
    far, arguments = best(tried(dict(zip(required, pick, strict=True))) for pick in picks)
    for one in (p for p in parameters if p.name not in required):
        if 0 < far < math.inf:
            others = (tried(arguments | {one.name: x}) for x in _guesses(module, one))
            far, arguments = best(itertools.chain([(far, arguments)], others))
    return None if far else Blueprint(module, arguments, True)


def _differences(given: Any, copied: Any) -> int:
    """Weights and running statistics may hold other values, since each case brings its own."""
    ours, theirs = (dict(_facts(module)) for module in (given, copied))
    unequal = [
        name for name in ours.keys() & theirs.keys() if not _is_same(ours[name], theirs[name])
    ]
    return len(ours.keys() ^ theirs.keys()) + len(unequal)


def _facts(module: Any) -> Iterator[tuple[str, Any]]:
    for path, one in module.named_modules():
        yield path, type(one)
        yield from ((f"{path}.{k}", x) for k, x in vars(one).items() if k not in _NOT_COMPARED)
    for name, x in state_of(module).items():
        is_free = isinstance(x, torch.nn.Parameter) or re.search("running_|num_batches", name)
        yield from (((f"{name}[{axis}]", n)) for axis, n in enumerate(x.shape))
        yield f"{name}:", x.dtype if is_free else x


def _is_same(x: Any, y: Any) -> bool:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return bool(x.dtype == y.dtype and x.device == y.device and torch.equal(x, y))
    if isinstance(x, tuple | list) and isinstance(y, tuple | list):
        return len(x) == len(y) and all(map(_is_same, x, y))
    if inspect.ismethod(x) and inspect.ismethod(y):
        return x.__func__ is y.__func__
    if inspect.isfunction(x) and inspect.isfunction(y):
        return x.__code__ is y.__code__
    with suppress(Exception):
        return bool(x == y or vars(x) == vars(y)) and type(x) is type(y)
    return False
