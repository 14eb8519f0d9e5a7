"""A threshold that is one of the entries which it cuts, as in `x < x.topk(k).values[:, -1:]`.

That entry has the threshold's own error, so its side is certain. Unless another lies near it.
"""

from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.utils._pytree import tree_leaves

from opcheck.conformance.bounds.rounding.shadow import Shadow

_PICKING = ("sort", "topk", "kthvalue", "gather", "index", "index_select", "clone", "amax", "amin")
_COMPARING = ("lt", "le", "gt", "ge")


class OwnThresholds:
    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow
        self._sources: WeakKeyDictionary[Any, object] = WeakKeyDictionary()
        """By storage: a token that is the same for all whose entries are picked from one tensor."""

    def _source(self, x: Tensor) -> object:
        return self._sources.setdefault(x.untyped_storage(), object())

    def note(self, op: Any, args: Any, result: Any) -> None:
        """After each step that the shadow has followed."""
        name, made = op.overloadpacket.__name__, tree_leaves(result)
        if not (args and made and isinstance(args[0], Tensor) and args[0].is_floating_point()):
            return
        if name in _PICKING:
            self._sources[made[0].untyped_storage()] = self._source(args[0])
        elif op._schema.is_mutable and name != "masked_fill_":
            self._sources.pop(made[0].untyped_storage(), None)
        elif name in _COMPARING and isinstance(args[1], Tensor):
            self._settle(args[0], args[1], result)

    def _settle(self, x: Tensor, y: Tensor, flags: Tensor) -> None:
        if self._source(x) is self._source(y):
            read = self._shadow.read
            few = min(x, y, key=Tensor.numel).shape
            is_alone = (read(flags).variances > 0).sum_to_size(few) == 1
            self._shadow.trust(flags, is_alone & (read(x).value == read(y).value))
