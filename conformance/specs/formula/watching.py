"""Runs a formula, and records what it does with its integers: how it slices, picks and compares.

torch lets a slice run past the end of its axis, and a write overwrite another. So that a formula
runs does not show that its integers are valid. This record does.
"""

import operator
import sys
import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from opcheck.conformance.cases.structures.scene import Place
from opcheck.conformance.model.arrays.tensors import is_integer
from opcheck.conformance.specs.formula.formula import Formula

_KEEPING = """to_copy clone repeat index index_select gather cat stack sort flip roll unique unique2
    abs amax amin max min maximum minimum masked_select constant_pad_nd""".split()  # noqa: SIM905
_ALONG_A_DIM = """index_select gather scatter scatter_add scatter_reduce index_add index_copy
    index_fill index_reduce""".split()  # noqa: SIM905
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_TESTS = {
    "isinf": (torch.inf, -torch.inf),
    "isposinf": (torch.inf,),
    "isneginf": (-torch.inf,),
    "isnan": (torch.nan,),
}
_GROWING = ("add", "sub", "rsub", "mul", "neg", "abs", "pow", "sum", "cumsum", "prod", "mm", "bmm")
_MOST_ENTRIES = 2**26  # Of one step's result.
_MACHINERY = ("torch", *(f"{__package__}.{name}" for name in ("host", "watching")))
_SETS: Any = partial(defaultdict, set)

Slice: TypeAlias = tuple[int, int, int]
"""Its start, its stop and the length of its axis."""


class TooLong(Exception):
    """The formula takes far more steps or memory than on its example."""


@dataclass
class Record:
    results: list[Tensor] | None = None
    """None if it raised."""
    is_too_long: bool = False
    steps: int = 0
    largest: int = 0
    """The most entries in the result of a step."""
    operators: set[str] = field(default_factory=set)
    slices: set[Slice] = field(default_factory=set)
    by_site: dict[Hashable, set[Slice]] = field(default_factory=_SETS)
    """The slices, by their place in the formula's code."""
    overruns: set[tuple[Hashable, int]] = field(default_factory=set)
    """The place and width of each slice or comparison that went past the end, or backward."""
    has_matched: bool = False
    """Whether the last of those was a comparison for equality."""
    addressed: set[int] = field(default_factory=set)
    """The lengths of the axes that it sliced, picked from or numbered."""
    places: set[Place] = field(default_factory=set)
    """Those axes, where they are an argument's."""
    picks_from: dict[int, set[int]] = field(default_factory=_SETS)
    """For each argument that serves as an index, the lengths that it points into."""
    collisions: int = 0
    """The writes that went where another had gone."""
    compared: dict[int, set[tuple[str, float]]] = field(default_factory=_SETS)
    """The constants that each argument is compared with."""
    uses: dict[int, set[str]] = field(default_factory=_SETS)
    """The operators that an integer argument meets, as it is or after integer arithmetic."""
    in_results: set[int] = field(default_factory=set)
    """The integer arguments from which an integer result is computed."""
    in_fused_steps: set[int] = field(default_factory=set)
    """Those that an operator such as `ctc_loss` takes beside floats, for ends that do not show."""
    searched: set[int] = field(default_factory=set)
    """The arguments that must be sorted, since it searches them."""
    has_overflowed: bool = False

    def stays_within(self, usual: "Record") -> bool:
        """A loop over blocks runs past the end with its last one, and means no harm by it."""
        excused = {site for site, _ in usual.overruns}
        return self.results is not None and all(
            site in excused or {b - a for a, b, _ in usual.by_site.get(site, ())} == {width}
            for site, width in self.overruns
        )

    def has_results_of(self, other: "Record") -> bool:
        if self.results is None or other.results is None or len(self.results) != len(other.results):
            return False
        pairs = zip(self.results, other.results, strict=True)
        return all(x.shape == y.shape and bool(agree(x, y).all()) for x, y in pairs)


def agree(x: Tensor, y: Tensor) -> Tensor:
    return (x == y) | ((x != x) & (y != y))


def watch(
    formula: Formula,
    tensors: Sequence[Tensor],
    params: Mapping[str, Any] | None = None,
    most_steps: int = sys.maxsize,
) -> Record:
    changed, record = formula.written + formula.scratch, Record()
    given = [x.clone() if i in changed else x for i, x in enumerate(tensors)]
    steps = _Steps(record, given, most_steps)
    try:
        with torch.no_grad(), _Slices(record, given), steps:
            record.results = formula(given, params)
    except TooLong:
        record.is_too_long = True
    except Exception:
        pass
    for result in filter(is_integer, record.results or ()):
        record.in_results |= steps.sources(result)
    return record


def slices_of(
    formula: Formula, tensors: Sequence[Tensor], params: Mapping[str, Any]
) -> dict[Hashable, set[Slice]]:
    """That part of a record, which needs no values."""
    with torch.no_grad(), _Slices(record := Record(), tensors):
        formula(tensors, params)
    return record.by_site


def _site() -> Hashable:
    """The place in the formula's own code that is running."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def _address(record: Record, given: Sequence[Tensor], x: Tensor, axis: int) -> None:
    if x.ndim:
        record.addressed.add(x.shape[axis])
        record.places |= {(i, axis % x.ndim) for i, one in enumerate(given) if one is x}


class _Slices(TorchFunctionMode):  # type: ignore[misc]
    """Below this level torch has already left out a slice that covers its axis."""

    def __init__(self, record: Record, given: Sequence[Tensor]) -> None:
        super().__init__()
        self._record, self._given = record, given

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        with suppress(TypeError, IndexError, RuntimeError):  # torch will say what is wrong.
            if name in ("__getitem__", "__setitem__"):
                self._indexed(args[0], args[1] if isinstance(args[1], tuple) else (args[1],))
            elif name == "tensor_split" and not isinstance(args[1], int):
                cuts, axis = (
                    [0, *map(int, args[1]), None],
                    (*args[2:], (kwargs or {}).get("dim", 0))[0],
                )
                for start, stop in pairwise(cuts):
                    self._sliced(args[0], axis, slice(start, stop))
            elif name == "narrow" and len(args) == 4:
                self._sliced(args[0], args[1], slice(args[2], args[2] + args[3]))
        return function(*args, **(kwargs or {}))

    def _indexed(self, x: Tensor, items: tuple[Any, ...]) -> None:
        def span(item: Any) -> int:
            is_mask = isinstance(item, Tensor) and item.dtype == torch.bool
            return item.ndim if is_mask else int(item is not None and item is not ...)

        axis = 0
        for item in items:
            if isinstance(item, slice):
                self._sliced(x, axis, item)
            elif type(item) is int or is_integer(item):
                _address(self._record, self._given, x, axis)
            axis += x.ndim - sum(map(span, items)) if item is ... else span(item)

    def _sliced(self, x: Tensor, axis: int, item: slice) -> None:
        if item.start is None and item.stop is None:
            return
        record, length, site = self._record, x.shape[axis], _site()
        start = 0 if item.start is None else operator.index(item.start)
        stop = length if item.stop is None else operator.index(item.stop)
        _address(record, self._given, x, axis)
        record.slices.add((start, stop, length))
        record.by_site[site].add((start, stop, length))
        if stop > length or 0 <= stop < start:
            record.overruns.add((site, stop - start))


class _Steps(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, record: Record, given: Sequence[Tensor], most_steps: int) -> None:
        super().__init__()
        self._record, self._given, self._most_steps = record, given, most_steps
        # By storage: the arguments whose very entries it holds, and those that it follows from.
        self._holds: Any = weakref.WeakKeyDictionary()
        self._follows: Any = weakref.WeakKeyDictionary()
        self._ramps: Any = weakref.WeakKeyDictionary()
        self._written: Any = weakref.WeakKeyDictionary()
        for i, x in enumerate(given):
            self._holds.setdefault(x.untyped_storage(), set()).add(i)
            if is_integer(x):
                self._follows.setdefault(x.untyped_storage(), set()).add(i)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def sources(self, x: Tensor) -> set[int]:
        return set(_of(self._follows, x) or ())

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        record, kwargs, name = self._record, kwargs or {}, op.overloadpacket.__name__.strip("_")
        record.steps += 1
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if record.steps > self._most_steps or self._is_vast(op, args, operands):
            raise TooLong
        if op.is_view:
            if name == "split_with_sizes":
                self._split(*args)
            elif op is torch.ops.aten.view.dtype:
                self._use("bitwise", operands)
            return op(*args, **kwargs)
        record.operators.add(name)
        self._before(op, name, args, kwargs, operands)
        is_growing = name in _GROWING and all(map(is_integer, operands))
        wide = _in_float64(op, args, kwargs) if is_growing else None
        result = op(*args, **kwargs)
        if wide is not None and is_integer(result) and result.numel():
            limits = torch.iinfo(result.dtype)
            record.has_overflowed |= bool(wide.max() > limits.max or wide.min() < limits.min)
        made = next((x for x in tree_leaves(result) if isinstance(x, Tensor)), None)
        if made is not None and made.layout == torch.strided:
            self._after(name, args, operands, made)
        return result

    def _is_vast(self, op: Any, args: Any, operands: Sequence[Tensor]) -> bool:
        if self._most_steps == sys.maxsize or torch.Tag.pointwise not in op.tags:
            return False
        shapes = [x.shape for x in operands]
        return len(set(shapes)) > 1 and torch.broadcast_shapes(*shapes).numel() > _MOST_ENTRIES

    def _use(self, name: str, operands: Sequence[Tensor]) -> None:
        for source in set().union(*map(self.sources, operands)):
            self._record.uses[source].add(name)

    def _split(self, x: Tensor, sizes: Sequence[int], axis: int = 0) -> None:
        _address(self._record, self._given, x, axis)
        for i, size in enumerate(sizes):
            self._record.slices.add((start := sum(sizes[:i]), start + size, x.shape[axis]))

    def _before(self, op: Any, name: str, args: Any, kwargs: Any, operands: list[Tensor]) -> None:
        record = self._record
        if "shift" in name:
            self._use("bitwise", operands[:1] * isinstance(args[0], Tensor))
            self._use("shift by", [x for x in args[1:] if isinstance(x, Tensor)])
        else:
            self._use("bitwise" if name.startswith("bitwise") else name, operands)
        if name in _MIRRORED:
            self._comparison(name, *args[:2])
            self._comparison(_MIRRORED[name], *args[1::-1])
        elif name in _TESTS:
            for i in _of(self._holds, args[0]) or ():
                record.compared[i] |= {("eq", value) for value in _TESTS[name]}
        elif name in ("searchsorted", "bucketize"):
            boundaries = args[name == "bucketize"]
            record.searched |= _of(self._holds, boundaries) or set()
            if bool((boundaries.diff() < 0).any()):
                record.overruns.add((_site(), 0))
        elif name in ("index", "index_put", "index_put_impl"):
            self._picked(args[0], [(a, x) for a, x in enumerate(args[1]) if is_integer(x)])
        elif name in _ALONG_A_DIM:
            self._picked(args[0], [(args[1], args[2])])
        elif name == "embedding":
            self._picked(args[0], [(0, args[1])])
        elif torch.Tag.pointwise not in op.tags and any(map(self.sources, operands)):
            others = (x for x in operands if not self.sources(x) or name.startswith("embedding"))
            record.addressed.update(*(x.shape for x in others))
            if operands[0].is_floating_point() and name not in ("copy", "cat", "stack", "fill"):
                record.in_fused_steps.update(*map(self.sources, operands))
        with suppress(Exception):
            record.collisions += self._collisions(op, name, args, kwargs)

    def _picked(self, x: Tensor, indices: Sequence[tuple[int, Tensor]]) -> None:
        for axis, index in indices if x.ndim else ():
            _address(self._record, self._given, x, axis)
            for i in _of(self._holds, index) or ():
                self._record.picks_from[i].add(x.shape[axis])

    def _comparison(self, name: str, x: Any, other: Any) -> None:
        if not isinstance(x, Tensor) or (isinstance(other, Tensor) and not other.numel()):
            return
        is_constant = not isinstance(other, Tensor) or not (other.ndim or self._is_given(other))
        if is_constant and not x.is_complex() and x is not other:
            for i in _of(self._holds, x) or ():
                self._record.compared[i].add((name, float(other)))
        if (length := _of(self._ramps, x)) and (type(other) is int or is_integer(other)):
            # `arange(n) < m` is meant for m up to n, and `arange(n) <= m` for m below it.
            top = int(other if type(other) is int else other.max()) - (name in ("lt", "ge"))
            if top >= length:
                self._record.overruns.add((_site(), top))
                self._record.has_matched = name in ("eq", "ne")

    def _is_given(self, x: Tensor) -> bool:
        return bool(_of(self._holds, x) or self.sources(x))

    def _collisions(self, op: Any, name: str, args: Any, kwargs: Any) -> int:
        if name == "copy" and args[0].numel() and args[0].data_ptr() != args[1].data_ptr():
            seen = self._written.setdefault(args[0].untyped_storage(), set())
            place = args[0].storage_offset(), args[0].shape, args[0].stride()
            is_again = place in seen
            seen.add(place)
            return is_again
        if name == "index_copy":
            return int(args[2].numel() - args[2].unique().numel())
        if name == "scatter" and op._overloadname == "src":
            counts = torch.zeros_like(args[0], dtype=torch.int32)
            return int((counts.scatter_add(*args[1:3], torch.ones_like(args[2]).int()) > 1).sum())
        if name.startswith("index_put") and not any((*args[3:4], kwargs.get("accumulate"))):
            indices = torch.broadcast_tensors(*filter(is_integer, args[1]))
            cells = torch.stack([x.flatten().long() for x in indices], 1)
            return len(cells) - len(cells.unique(dim=0)) if args[2].numel() > 1 else 0
        return 0

    def _after(self, name: str, args: Any, operands: Sequence[Tensor], made: Tensor) -> None:
        storage = made.untyped_storage()
        self._record.largest = max(self._record.largest, made.numel())
        if name == "arange" and made.numel():
            self._record.addressed.add(len(made))
            if is_integer(made) and int(made[0]) == 0 and int(made[-1]) == len(made) - 1:
                self._ramps[storage] = len(made)
        elif name == "repeat_interleave":
            self._record.addressed.add(made.numel())
        data = [x for x in operands if x.dtype != torch.bool]
        data = data[:1] if name.startswith(("index", "gather")) else data
        if name in _KEEPING and data:
            self._holds[storage] = set().union(*(_of(self._holds, x) or () for x in data))
            if name in ("to_copy", "clone", "repeat") and _of(self._ramps, data[0]):
                self._ramps[storage] = _of(self._ramps, data[0])
        if is_integer(made):
            self._follows[storage] = set().union(self.sources(made), *map(self.sources, data))


def _of(table: Any, x: Tensor) -> Any:
    return table.get(x.untyped_storage()) if x.layout == torch.strided else None


def _in_float64(op: Any, args: Any, kwargs: Any) -> Tensor | None:
    with suppress(Exception):
        wide = tree_map_only(Tensor, lambda x: x.to(torch.float64, copy=True), args)
        return op(*wide, **{key: x for key, x in kwargs.items() if key != "dtype"})
    return None
