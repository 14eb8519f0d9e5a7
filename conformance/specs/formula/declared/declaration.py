"""What an operator of the catalogue declares. Nothing here imports torch."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, Literal, TypeAlias, get_args

from opcheck.conformance.bounds.selection import Selection
from opcheck.conformance.model import Argument
from opcheck.conformance.model.arrays.entries import Array
from opcheck.conformance.specs.formula.convention import Convention, Nest

# A letter in a shape is a length that varies. These are its usual values, which all differ.
LENGTHS = dict(
    zip("gbocdmhwkelpsn", (2, 3, 4, 5, 6, 7, 9, 11, 13, 16, 17, 19, 21, 37), strict=True)
)

Layout: TypeAlias = Literal["offsets", "lengths", "pages", "slots"]
Kind: TypeAlias = Literal["real", "positive", "range", "integers", "index", "mask", "bias"] | Layout


@dataclass(frozen=True)
class Entries:
    """An array of a call. A bare shape stands for `Entries(shape)`."""

    shape: str
    """Such as "b 2c 3": letters, multiples of them, and lengths that stay."""
    kind: Kind = "real"
    """A "bias" is a mask to be added: it holds -inf here and there."""
    ends: tuple[float, float] = (0.0, 1.0)
    into: str = ""
    """For integers: the lengths, as shapes spell them, whose product is their limit."""
    beside: str = ""
    """For pages: the array of their sequences' lengths. For offsets: one of shorter sequences."""
    sentinels: tuple[int, ...] = ()
    then: Callable[[Array], Array] | None = None
    """Gives each drawn array what the operator asks of it, such as an order."""

    @property
    def axes(self) -> list[tuple[int, str]]:
        """Each as a multiple and a letter, or as a length and no letter."""
        parts = re.findall(r"(\d*)([a-z]?)(?: |$)", self.shape)[: len(self.shape.split())]
        return [(int(multiple or 1), letter) for multiple, letter in parts]

    @property
    def usual_shape(self) -> tuple[int, ...]:
        """Offsets are one more than the sequences that their shape counts."""
        more = self.kind == "offsets"
        return tuple(multiple * LENGTHS.get(letter, 1) + more for multiple, letter in self.axes)

    @property
    def is_layout(self) -> bool:
        return self.kind in get_args(Layout)

    @property
    def role(self) -> str:
        is_integer = self.is_layout or self.kind in ("index", "integers")
        return "index" if is_integer else "mask" if self.kind == "mask" else "tested"


def between(shape: str, low: float, high: float, **options: Any) -> Entries:
    return Entries(shape, "range", ends=(low, high), **options)


def index(shape: str, into: str, *sentinels: int, **options: Any) -> Entries:
    return Entries(shape, "index", into=into, sentinels=sentinels, **options)


def mask(shape: str) -> Entries:
    return Entries(shape, "mask")


@dataclass(frozen=True)
class Variant:
    """One way to call an operator."""

    arrays: Mapping[str, Entries]
    """Those that are present, in the order of the signature."""
    params: Mapping[str, Any]
    grad: bool


class _Either(Argument):
    """As attention's mask, which holds flags in one call and numbers in another."""

    def takes(self, dtype: str) -> bool:
        return True


@dataclass(frozen=True, kw_only=True, eq=False)
class Declaration:
    """The fields are the arguments of `operator`."""

    function: Callable[..., Any]
    first: Mapping[str, Any]
    calls: Sequence[Mapping[str, Any]] = ()
    invalid: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    exact: bool = False
    selects: Selection | None = None
    constants: Sequence[str] = ()
    written: Sequence[str] = ()
    derived: Mapping[str, str] = field(default_factory=dict)
    on_empty: Callable[..., Any] | None = None

    @cached_property
    def total(self) -> Callable[..., Any]:
        """The formula, with `on_empty` where that stands in."""
        if (on_empty := self.on_empty) is None:
            return self.function

        @wraps(self.function)
        def either(first: Any, *rest: Any, **params: Any) -> Any:
            return (self.function if first.numel() else on_empty)(first, *rest, **params)

        return either

    @cached_property
    def parameters(self) -> Sequence[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def members(self) -> dict[str, tuple[str, ...]]:
        """For each parameter that takes arrays: its own name, or those of a list's members."""
        return {
            p.name: tuple(f"{p.name}_{i}" for i in range(len(self.first[p.name])))
            if isinstance(self.first.get(p.name), list)
            else (p.name,)
            for p in self.parameters
            if "Tensor" in p.annotation
        }

    def variant(self, changes: Mapping[str, Any]) -> Variant:
        """The first call with these changes. A parameter at its default is left out."""
        given, arrays = {**self.first, **changes}, {}
        for name, members in self.members.items():
            value = given.pop(name, None)
            for member, x in zip(members, value if len(members) > 1 else [value], strict=True):
                if x is not None:
                    arrays[member] = Entries(x) if isinstance(x, str) else x
        grad = given.pop("grad", True)
        defaults = {p.name: p.default for p in self.parameters}
        return Variant(arrays, {k: v for k, v in given.items() if v != defaults[k]}, grad)

    @cached_property
    def variants(self) -> list[Variant]:
        return [self.variant(changes) for changes in ({}, *self.calls)]

    @cached_property
    def roles(self) -> tuple[Argument, ...]:
        return tuple(self._role(name) for names in self.members.values() for name in names)

    @property
    def is_ragged(self) -> bool:
        return any(role.is_layout for role in self.roles)

    @cached_property
    def convention(self) -> Convention:
        """What has no default goes by position, and the rest by keyword."""
        lists = {name: some for name, some in self.members.items() if name not in some}
        return Convention(
            tuple(role.name for role in self.roles),
            tuple(p.name for p in self.parameters if p.default is p.empty),
            {name: Nest(some, f"[{', '.join(some)}]") for name, some in lists.items()},
            self.derived,
            is_drop_in=True,
        )

    def _role(self, name: str) -> Argument:
        found = [v.arrays[name].role for v in self.variants if name in v.arrays]
        is_mixed = len(set(found)) > 1
        return (_Either if is_mixed else Argument)(
            name,
            found[0],
            optional=len(found) < len(self.variants),
            differentiable=False if is_mixed or name in self.constants else None,
            written=name in self.written,
            is_layout=any(v.arrays[name].is_layout for v in self.variants if name in v.arrays),
        )

    def spread(self, variant: Variant, present: Sequence[Any]) -> tuple[Any, ...]:
        """From an item for each array of the variant to one for each role."""
        named = dict(zip(variant.arrays, present, strict=True))
        return tuple(named.get(role.name) for role in self.roles)
