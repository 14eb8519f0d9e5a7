"""Finds, for each entry that a formula computes, the one draw that it depends on.

An entry's *origin* is 0 if it depends on no draw, and `MANY` if on several or in a way that is not
followed here. A positive origin numbers one draw of a site. One below `MANY` numbers an index that
a choice gave, which the entry holds as it is or as looked up in a table.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from opcheck.conformance.model.arrays.tensors import tensors_in

MANY = -1
_COPYING = ("copy", "_to_copy", "clone")
_MOVING = """cat stack repeat flip roll index index_select gather index_put _index_put_impl where
    """.split()  # noqa: SIM905
_MOVED = ("self", "tensors", "values", "other")
_VIEWS = ("_unsafe_view", "unsafe_split", "lift_fresh")
_COMPARING = ("lt", "le", "gt", "ge")
_ROUNDING = ("floor", "ceil", "round", "trunc")
_READS = ("tolist", "numpy", "__array__", "__dlpack__")


def name_of(op: Any) -> str:
    return str(op.overloadpacket.__name__).removesuffix("_")


@cache
def is_composite(op: Any) -> bool:
    """Autograd expands these, but neither in inference mode nor below itself."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    has_steps: bool = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)
    return has_steps and op.namespace == "aten"


def arguments_of(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """By their names in its schema, with the defaults."""
    schema = op._schema.arguments
    defaults: dict[str, Any] = {x.name: x.default_value for x in schema if x.has_default_value()}
    return {**defaults, **dict(zip((x.name for x in schema), args, strict=False)), **kwargs}


@dataclass
class Site:
    number: int
    first: int
    """The origin of its first draw."""
    shape: tuple[int, ...]
    is_uniform: bool
    slack: float
    cuts: int = 0
    """How often its draws are compared or rounded."""
    has_other_uses: bool = False
    rate: float | None = None
    """The chance of the low side, if the cut is a comparison with a number."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.size)

    @property
    def is_binary(self) -> bool:
        """Whether all that counts of each draw is the side of a threshold that it lies on."""
        return self.is_uniform and self.cuts == 1 and not self.has_other_uses


@dataclass(frozen=True)
class Choice:
    number: int
    first: int
    """Less the origin of its first index."""
    shape: tuple[int, ...]
    """Of the indices."""
    table: Tensor | None = None
    """What each index was looked up in, as a row."""

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + math.prod(self.shape))


@dataclass(frozen=True)
class _Raw:
    """Draws that have at most been shifted and scaled."""

    site: Site
    width: float
    is_untouched: bool


class Lineage(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.sites: list[Site] = []
        self.choices: list[Choice] = []
        self.has_escaped = False
        """Whether a draw has reached Python, or decided a shape."""
        self.has_hidden_choice = False
        self.products: set[int] = set()
        """The choices whose scores are products or quotients."""
        self.count = 2
        """No origin is as far from 0."""
        self._last_steps: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._origins: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()
        self._raw: WeakKeyDictionary[Any, _Raw] = WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @contextmanager
    def following(self) -> Iterator[None]:
        with _IntoPython(self), self:
            yield

    def of_result(self, x: Tensor) -> Tensor:
        if raw := self._raw.get(x.untyped_storage()):
            raw.site.has_other_uses = True
        return torch.full(x.shape, MANY) if self.has_escaped else self._read(x)

    def is_random(self, x: Any) -> bool:
        is_dense = isinstance(x, Tensor) and x.layout == torch.strided
        return is_dense and x.untyped_storage() in self._origins

    def drew(self, number: int, x: Tensor, *, is_uniform: bool, slack: float = 0.0) -> None:
        self.sites.append(site := Site(number, self.count, tuple(x.shape), is_uniform, slack))
        with _disable_current_modes():
            self._write(x, self._new(x.shape))
        self._raw[x.untyped_storage()] = _Raw(site, 1.0, is_untouched=True)

    def chose(self, number: int, weights: Tensor, indices: Tensor, is_race: bool = False) -> None:
        with _disable_current_modes():
            if not is_race and self._read(weights).any():
                self.has_hidden_choice = True
                self._write(indices, torch.full(indices.shape, MANY))
                return
            self.choices.append(Choice(number, self.count, tuple(indices.shape)))
            self._write(indices, -self._new(indices.shape))

    def raced(self, number: int, scores: Tensor, indices: Tensor) -> None:
        """It is a choice if each score has continuous noise of its own."""
        if not (self.is_random(scores) and scores.is_floating_point() and scores.numel()):
            return
        with _disable_current_modes():
            origins = self._read(scores)
            least, most = int(origins[origins != 0].min()), int(origins.max())
        site = next((s for s in self.sites if s.first <= least <= most < s.first + s.size), None)
        if site and not site.cuts and site.size == scores.numel():
            self.chose(number, scores, indices, is_race=True)
            if self._last_steps.get(scores.untyped_storage()) in ("mul", "div"):
                self.products.add(number)

    def _new(self, shape: Sequence[int]) -> Tensor:
        first, self.count = self.count, self.count + math.prod(shape)
        return torch.arange(first, self.count, device="cpu").reshape(tuple(shape))

    def _read(self, x: Tensor) -> Tensor:
        if not self.is_random(x):
            return torch.zeros((), dtype=torch.int64, device="cpu").expand(x.shape)
        whole = self._origins[x.untyped_storage()]
        if len(whole) * x.element_size() != x.untyped_storage().nbytes():  # Read as another dtype.
            return torch.full((), MANY, device="cpu").expand(x.shape)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset())

    def _write(self, x: Tensor, origins: Tensor) -> None:
        storage = x.untyped_storage()
        size = storage.nbytes() // x.element_size()
        if storage not in self._origins:
            if not origins.any():
                return
            self._origins[storage] = torch.zeros(size, dtype=torch.int64, device="cpu")
        if len(self._origins[storage]) != size:
            self._origins[storage].fill_(MANY)
        else:
            self._read(x).copy_(origins.clone())
        if not self._origins[storage].any():
            del self._origins[storage]

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(op)
        if is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        is_view = op.is_view or torch.Tag.inplace_view in op.tags or name in _VIEWS
        is_blank = name.endswith("_like") or name.startswith("new_")
        if is_view or is_blank or not any(map(self.is_random, tree_leaves((args, kwargs)))):
            return op(*args, **kwargs)
        given = arguments_of(op, args, kwargs)
        result = op(*args, **kwargs)
        made = tensors_in(result)
        indices = tree_leaves(given.get("indices", args if name != "index" else ()))
        is_shaping = torch.Tag.dynamic_output_shape in op.tags and any(
            self.is_random(x) and (name != "index" or x.dtype == torch.bool) for x in indices
        )
        self.has_escaped |= not made or is_shaping
        with _disable_current_modes():
            origins = self._origins_of(op, given, made[0]) if len(made) == 1 else None
            if self._follow_raw(op, given, made):
                origins = torch.zeros((), dtype=torch.int64, device="cpu")
            for x in made:
                self._last_steps[x.untyped_storage()] = name
                self._write(x, torch.full((), MANY, device="cpu") if origins is None else origins)
        return result

    def _origins_of(self, op: Any, given: dict[str, Any], made: Tensor) -> Tensor | None:
        name = name_of(op)
        if name in _COPYING:
            origins = self._read(given.get("src", given["self"]))
            holds_an_index = made.dtype in (torch.int32, torch.int64)
            return origins if holds_an_index else origins.clamp(min=MANY)
        factors = [given.get(n) for n in ("self", "other")] if name == "mul" else []
        if any(type(x) in (int, float) and x == 0 for x in factors):
            return torch.zeros((), dtype=torch.int64, device="cpu")
        steering = [x for key, x in given.items() if key not in _MOVED]
        if name in _MOVING and not any(map(self.is_random, tree_leaves(steering))):
            return None if given.get("accumulate") else self._moved(op, given)
        if name in ("gather", "index") and not self.is_random(given["self"]):
            return self._looked_up(given, made)
        if torch.Tag.pointwise not in op.tags and name not in ("masked_fill", "rsub", "fill"):
            return None
        operands = [x for key, x in given.items() if key != "out" and self.is_random(x)]
        merged = torch.zeros((), dtype=torch.int64, device="cpu")
        for origins in (self._read(x).clamp(min=MANY) for x in operands):
            is_one = (origins == merged) | (origins == 0)
            merged = torch.where(is_one, merged, torch.where(merged == 0, origins, MANY))
        return merged

    def _moved(self, op: Any, given: dict[str, Any]) -> Tensor | None:
        def origins(x: Any) -> Any:
            return list(map(origins, x)) if isinstance(x, list | tuple) else self._read(x).clone()

        moved = {key: x for key, x in given.items() if key in _MOVED}
        if "out" in given or not all(isinstance(x, Tensor) for x in tree_leaves(moved)):
            return None
        return op(**given | {key: origins(x) for key, x in moved.items()})

    def _looked_up(self, given: dict[str, Any], made: Tensor) -> Tensor | None:
        """As a sampler turns a place among sorted tokens into a token."""
        table, (*rows, index) = given["self"], given.get("indices") or [given["index"]]
        if table.is_floating_point() or index is None or any(map(self.is_random, rows)):
            return None
        numbers = -self._read(index).flatten()
        for one in reversed(self.choices):
            own = torch.arange(one.first, one.span.stop, device="cpu")
            if one.table is None and made.numel() == len(own) and torch.equal(numbers, own):
                break
        else:
            return None
        if "dim" in given and given["dim"] % table.ndim == table.ndim - 1:
            table = table[tuple(map(slice, index.shape[:-1]))][..., None, :]
        elif "dim" not in given and len(rows) == table.ndim - 1 and None not in map(_some, rows):
            table = table[tuple(rows)]
        else:
            return None
        table = table.expand(*made.shape, -1).reshape(made.numel(), table.shape[-1]).clone()
        self.choices.append(Choice(one.number, self.count, one.shape, table))
        return -self._new(made.shape)

    def _follow_raw(self, op: Any, given: dict[str, Any], made: Sequence[Tensor]) -> bool:
        """Notes what is done with uniform draws. True for a comparison that they cannot change."""
        name = name_of(op)
        read = {key: x for key, x in given.items() if (name, key) != ("copy", "self")}
        raws = [
            self._raw.get(x.untyped_storage()) for x in filter(self.is_random, tree_leaves(read))
        ]
        for x in made:
            if old := self._raw.pop(x.untyped_storage(), None):
                is_whole = x.numel() * x.element_size() == x.untyped_storage().nbytes()
                old.site.has_other_uses |= not is_whole
        raw = raws[0] if len(raws) == 1 and len(made) == 1 else None
        if raw is None or made[0].numel() != raw.site.size:
            for one in filter(None, raws):
                one.site.has_other_uses = True
                one.site.cuts += name in _COMPARING + _ROUNDING
            return False
        site, other = raw.site, given.get("other")
        is_cast = name in _COPYING and not made[0].is_floating_point()
        if name in _COMPARING or ((name in _ROUNDING or is_cast) and "decimals" not in given):
            site.cuts += 1
            site.has_other_uses |= name not in _COMPARING and raw.width > 1
            if raw.is_untouched and site.is_uniform and type(other) in (int, float):
                site.rate = min(max(float(given["other"]), 0.0), 1.0)
                return site.rate in (0, 1)
        elif name in (*_COPYING, "add", "sub", "rsub", "neg") and given.get("alpha", 1) == 1:
            is_untouched = raw.is_untouched and name in _COPYING
            self._raw[made[0].untyped_storage()] = _Raw(site, raw.width, is_untouched)
        elif name == "mul" and type(other) in (int, float):
            self._raw[made[0].untyped_storage()] = _Raw(
                site, raw.width * abs(given["other"]), False
            )
        else:
            site.has_other_uses = True
        return False


def _some(index: Tensor | None) -> bool | None:
    return None if index is None or index.dtype == torch.bool else True


class _IntoPython(TorchFunctionMode):  # type: ignore[misc]
    """These read a tensor's memory with no primitive."""

    def __init__(self, lineage: Lineage) -> None:
        super().__init__()
        self._lineage = lineage

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _READS:
            self._lineage.has_escaped |= self._lineage.is_random(args[0])
        return function(*args, **(kwargs or {}))
