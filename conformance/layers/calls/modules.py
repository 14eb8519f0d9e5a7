"""A module's tree by plain paths, and changes to it that last for one call."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

# Where torch.compile, checkpointing and sharding keep the module that they stand for.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
# `Module.__call__` runs this in place of its hooks and its `forward`, if it is set.
_CALL = "_compiled_call_impl"


def inner(module: Any) -> Any:
    """The module that a wrapper stands for, or else this one."""
    names = (*_WRAPPED, *["module"] * type(module).__name__.endswith("DataParallel"))
    wrapped = next((module._modules[name] for name in names if name in module._modules), None)
    return module if wrapped is None else inner(wrapped)


def is_compiled(module: Any) -> bool:
    is_wrapped = "_orig_mod" in module._modules or vars(module).get(_CALL) is not None
    return is_wrapped or hasattr(getattr(module, "forward", None), "_torchdynamo_orig_callable")


def layers_of(root: Any) -> dict[str, Any]:
    """Each module once. A wrapper has the path of the module in it."""
    found: dict[int, tuple[str, Any]] = {}

    def walk(path: str, module: Any) -> None:
        if id(module) not in found:
            found[id(module)] = path, module
            for name, child in inner(module).named_children():
                walk(joined(path, name), child)

    walk("", root)
    return dict(found.values())


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class State:
    """The parameters and buffers of a tree. One that is tied goes by its first name."""

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.buffers: set[str] = set()
        self.derived: set[str] = set()
        """The buffers that a checkpoint does not hold, since the module computes them itself."""
        self.first_names: dict[str, str] = {}
        self._places: dict[str, list[tuple[Any, str]]] = {}
        firsts: dict[int, str] = {}
        for path, module in ((path, inner(module)) for path, module in layers.items()):
            for table in (module._parameters, module._buffers):
                for own, tensor in ((own, x) for own, x in table.items() if x is not None):
                    name = firsts.setdefault(id(tensor), joined(path, own))
                    self.first_names[joined(path, own)] = name
                    self.tensors[name] = tensor
                    self._places.setdefault(name, []).append((table, own))
                    if table is module._buffers:
                        self.buffers.add(name)
                    if own in getattr(module, "_non_persistent_buffers_set", ()):
                        self.derived.add(name)

    def now(self, name: str) -> Any:
        table, own = self._places[name][0]
        return table[own]

    @contextmanager
    def swapped(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        old = [(table, own, table[own]) for name in tensors for table, own in self._places[name]]
        try:
            for name, tensor in tensors.items():
                for table, own in self._places[name]:
                    table[own] = tensor
            yield
        finally:
            for table, own, tensor in old:
                table[own] = tensor


@contextmanager
def intercepted(layers: Mapping[str, Any], handler: Callable[..., Any]) -> Iterator[None]:
    """Each call of these goes to `handler(path, call, args, kwargs)`, which may make it."""

    def instead(path: str, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        return handler(path, call, args, kwargs)

    with ExitStack() as stack:
        for path, module in layers.items():
            own = vars(module)
            if _CALL in own:
                stack.callback(own.__setitem__, _CALL, own[_CALL])
            else:
                stack.callback(own.pop, _CALL)
            own[_CALL] = partial(instead, path, own.get(_CALL) or module._call_impl)
        yield
