"""How arguments are passed, so that formula and kernel are called as their author calls them.

A spec's functions take arrays by position and parameters by keyword. This module imports torch only
where it is needed: the catalogue's matrix operators are called through it, and run without torch.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from opcheck.conformance.model import BadResult, Case, Signature, UsageError
from opcheck.conformance.model.randomness import seed_kind

OTHER_GENERATOR = "generator. Draw with torch, or pass the numbers in"
"""How the refusal of a formula ends that runs on tensors, and draws with another library."""
NO_TENSOR = "the example has no tensor; give the formula's arguments, as in (x, weight)"
NO_PARAMETER = "the kernel has no parameter of shape"
OURS_IN_A_SCRIPT = ("f", "g", "np", "torch", "paddle", "result", "gradients", "cotangents")
_NOT_REBUILT = "opcheck found no way to build its module with other widths"

Shapes: TypeAlias = tuple[tuple[int, ...], ...]


def no_parameter(name: str, shape: tuple[int, ...]) -> str:
    return f"{NO_PARAMETER} {shape}, to take the formula's {name}"


def split(given: Any, kwargs: Mapping[str, Any] | None) -> tuple[list[Any], dict[str, Any]]:
    """A function of inputs gives a list, a dict of keywords, or the pair of both."""
    if (
        isinstance(given, tuple)
        and len(given) == 2
        and isinstance(given[0], tuple | list)
        and isinstance(given[1], Mapping)
    ):
        return list(given[0]), {**given[1], **(kwargs or {})}
    if isinstance(given, Mapping):
        return [], {**given, **(kwargs or {})}
    return list(given) if isinstance(given, tuple | list) else [given], dict(kwargs or {})


def is_module(x: object) -> bool:
    kind = x if isinstance(x, type) else type(x)
    return (
        hasattr(kind, "named_parameters") and hasattr(kind, "forward") and hasattr(kind, "to_empty")
    )


def built(kind: Any, init: Sequence[Any]) -> Any:
    """A module from its class, under a fixed seed, as KernelBench builds both of its own."""
    import torch

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return kind(*init)


def state_of(module: Any) -> dict[str, Any]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


@dataclass(frozen=True)
class Nest:
    """An argument that holds several arrays, such as a list or a dict."""

    members: tuple[str, ...]
    source: str
    """An expression for it, in the names of its members."""
    build: Callable[..., Any] | None = None
    """From its members, where that expression may need more than they."""


@dataclass(frozen=True, eq=False)
class Convention:
    arrays: tuple[str, ...]
    """The names of all the arrays, those of a module's state last."""
    positional: tuple[str, ...]
    """The arrays, nests and parameters that go by position."""
    nests: Mapping[str, Nest] = field(default_factory=dict)
    derived: Mapping[str, str] = field(default_factory=dict)
    """Parameters that follow from the arrays, as expressions."""
    is_drop_in: bool = False
    """Whether it is the signature of torch's function, of which a kernel may offer a part."""
    state: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """A module's parameters and buffers, by their own names, with their shapes."""
    buffers: frozenset[str] = frozenset()
    init: tuple[Any, ...] = ()
    """What a module's class is built from."""
    widths: Mapping[Shapes, Mapping[int, int]] = field(default_factory=dict)
    """For other shapes of the state: what has become of each width of the module."""
    on_host: tuple[str, ...] = ()
    """The arrays that are on the CPU, in an example that is on a GPU."""
    float4: tuple[str, ...] = ()
    """The arrays of bytes that torch's functions take as float4_e2m1fn_x2."""
    result_keys: tuple[Hashable, ...] | None = None
    """Those of the dicts in the formula's result, in order. With None, results are not unpacked."""
    is_random: bool = False
    """Whether a kernel may take a seed that the formula does not."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.arrays[: len(self.arrays) - len(self.state)]

    @property
    def buffer_places(self) -> list[int]:
        return [i for i, name in enumerate(self.state, len(self.inputs)) if name in self.buffers]

    @property
    def _arguments(self) -> list[str]:
        """Those that are arrays, or hold some."""
        nested = {member for nest in self.nests.values() for member in nest.members}
        return [*(name for name in self.inputs if name not in nested), *self.nests]

    def shapes_of_state(self, arrays: Sequence[Any]) -> Shapes:
        return tuple(tuple(x.shape) for x in arrays[len(arrays) - len(self.state) :])

    def adapt(self, kernel: Any) -> Callable[..., Any]:
        module = self._instance(kernel)
        usual = self._adapted(module)
        if not self.widths:
            return usual
        # Built now: a call may be traced or watched, and should not show a constructor's steps.
        others = self._rebuilt(kernel, module) if is_module(module) else {}

        def adapted(*arrays: Any, **params: Any) -> Any:
            if (shapes := self.shapes_of_state(arrays)) not in self.widths:
                return usual(*arrays, **params)
            if shapes in others:
                return others[shapes](*arrays, **params)
            if is_module(module):
                raise NotImplementedError(_NOT_REBUILT)
            try:
                return usual(*arrays, **params)
            except Exception as error:  # A function may have the module's width built in.
                raise NotImplementedError(f"it takes no other widths: {error}") from error

        adapted.opcheck_signature = Signature.of(usual)  # type: ignore[attr-defined]
        return adapted

    def _blueprint(self, kernel: Any, module: Any) -> Any:
        from opcheck.conformance.specs.formula.widths.blueprint import Blueprint

        return Blueprint.of(module, None if module is kernel else self.init)

    def _at(self, shapes: Shapes) -> "Convention":
        return replace(self, state=dict(zip(self.state, shapes, strict=True)), widths={})

    def _rebuilt(self, kernel: Any, module: Any) -> dict[Shapes, Callable[..., Any]]:
        found, blueprint = {}, self._blueprint(kernel, module)
        for shapes, widths in self.widths.items() if blueprint else ():
            with suppress(Exception):  # Its constructor may refuse them.
                other, convention = blueprint.at(widths), self._at(shapes)
                pairs = convention._matching(other).items()
                if all(state_of(other)[own].shape == convention.state[x] for x, own in pairs):
                    found[shapes] = convention._adapted(other)
        return found

    def _adapted(self, kernel: Any) -> Callable[..., Any]:
        own, positional = Signature.of(kernel), self._by_position(kernel)
        keywords = None if own.keywords is None else own.keywords - {"out"} | set(positional)
        untaken = [
            (i, name)
            for i, name in enumerate(self.arrays)
            if self.is_drop_in and name in self._arguments
            if keywords is not None and name not in keywords
        ]
        on_host, keys = list(map(self.arrays.index, self.on_host)), self.result_keys
        names = {"f": kernel, **{f"_{name}": nest.build for name, nest in self.nests.items()}}
        if is_module(kernel) or self.float4:
            import torch

            names["torch"] = torch
        if is_module(kernel):
            spare = state_of(kernel).keys() - set(self._matching(kernel).values())
            state = {name: state_of(kernel)[name] for name in spare}
            names |= {"_own": lambda x: {n: state[n].to(x.device) for n in state}}
        # One text serves here and in a reproduction script, so that they cannot differ.
        call = eval(self._lambda(kernel, is_script=False), names)

        def adapted(*arrays: Any, **params: Any) -> Any:
            for place, name in untaken:
                if arrays[place] is not None:
                    raise NotImplementedError(f"it takes no {name}")
            copies = {i: arrays[i].cpu() for i in on_host if getattr(arrays[i], "is_cuda", False)}
            result = call(*[copies.get(i, x) for i, x in enumerate(arrays)], **params)
            for i in [i for i, x in copies.items() if x._version]:  # It wrote to these.
                arrays[i].data.copy_(copies[i])
            return result if keys is None else unpacked(result, keys)

        adapted.opcheck_signature = Signature(keywords, own.required | set(positional))  # type: ignore[attr-defined]
        return adapted

    def source(self, kernel: Any, case: Case) -> str:
        """For a script: lines that make `f` a function of the arrays, as `adapt` does."""
        lines = [f"f = f(*{self.init!r})"] if isinstance(kernel, type) and is_module(kernel) else []
        module, convention = self._instance(kernel), self
        widths = self.widths.get(shapes := self.shapes_of_state(case.arrays))
        if widths and is_module(module) and (blueprint := self._blueprint(kernel, module)):
            lines += blueprint.source(widths)
            module, convention = blueprint.at(widths), self._at(shapes)
        return "\n".join([*lines, f"f = {convention._lambda(module, is_script=True)}"])

    def _instance(self, kernel: Any) -> Any:
        return (
            built(kernel, self.init) if isinstance(kernel, type) and is_module(kernel) else kernel
        )

    def _by_position(self, kernel: Any) -> list[str]:
        """A kernel may take a parameter by keyword instead, after its arrays, or not at all."""
        own, arguments, positional = Signature.of(kernel), self._arguments, list[str]()
        for name in self.positional:
            slot = own.slots[len(positional)] if len(positional) < len(own.slots) else None
            if self.is_random and slot and seed_kind(slot) and not seed_kind(name):
                break
            is_taken = slot != name and (slot in arguments or name in (own.keywords or ()))
            if name in arguments or (len(positional) < own.positions and not is_taken):
                positional.append(name)
        return positional

    def _lambda(self, kernel: Any, *, is_script: bool) -> str:
        own, positional = Signature.of(kernel), self._by_position(kernel)
        values = {x: x + ".cpu()" * (is_script and x in self.on_host) for x in self._arguments}
        for name, nest in self.nests.items():
            is_built = nest.build and not is_script
            values[name] = f"_{name}({', '.join(nest.members)})" if is_built else nest.source
        values |= self.derived
        args, kwargs = [values.get(name, f"_k.pop({name!r})") for name in positional], []
        for name in (name for name in values if name not in positional):
            if self.is_drop_in and own.keywords is not None and name not in own.keywords:
                continue
            is_optional = self.is_drop_in and name in self.arrays and name not in own.required
            only_if_given = f"**({{}} if {name} is None else {{{name!r}: {name}}})"
            kwargs.append(only_if_given if is_optional else f"{name}={values[name]}")
        weights = self.arrays[len(self.inputs) :]
        body = f"_f({', '.join([*args, *weights, *kwargs, '**_k'])})"
        if is_module(kernel) and (self.state or state_of(kernel)):
            passed = f"({''.join(f'{x}, ' for x in args)}), dict({', '.join([*kwargs, '**_k'])})"
            body = self._module_call(kernel, passed, is_script=is_script)
        for x in self.float4:
            viewed = f"{x}.view(torch.float4_e2m1fn_x2) if hasattr({x}, 'is_cuda') else {x}"
            body = f"(lambda {x}: {body})({viewed})"
        return f"lambda {', '.join(self.arrays)}, _f=f, **_k: {body}"

    def _module_call(self, kernel: Any, passed: str, *, is_script: bool) -> str:
        names, weights = self._matching(kernel), self.arrays[len(self.inputs) :]
        ours = {names[n]: x for n, x in zip(self.state, weights, strict=True) if n in names}
        buffers = [names[name] for name in self.state if name in names and name in self.buffers]
        entries = [f"{name!r}: {x}{'.clone()' * (name in buffers)}" for name, x in ours.items()]
        entries += [f"**_own({self.inputs[0]})"] * (not is_script)
        state = f"{'_s := ' * bool(buffers)}{{{', '.join(entries)}}}"
        call = f"torch.func.functional_call(_f, {state}, {passed})"
        # A module may write to a buffer or assign a new one, while autograd keeps the old.
        pairs = ", ".join(f"({ours[name]}, _s[{name!r}])" for name in buffers)
        back = f"[_x.data.copy_(_y.data) for _x, _y in [{pairs}] if _x.shape == _y.shape]"
        return f"({call}, {back})[0]" if buffers else call

    def _matching(self, kernel: Any) -> dict[str, str]:
        """The kernel's name for each weight: the formula's, or its next of that shape."""
        left = {name: tuple(x.shape) for name, x in state_of(kernel).items()}
        names = {name: name for name in self.state if name in left}
        for name, shape in self.state.items():
            spare = (n for n in left if left[n] == shape and n not in names.values())
            if name not in names and (found := next(spare, None)):
                names[name] = found
            elif name not in names and name not in self.buffers:
                raise UsageError(no_parameter(name, shape))
        return names


def _named_parts(result: Any) -> Mapping[Any, Any] | None:
    is_named = isinstance(result, tuple) and hasattr(result, "_asdict")
    return result._asdict() if is_named else result if isinstance(result, Mapping) else None


def leaves_of(result: Any, keys: Sequence[Hashable], seen: list[Hashable]) -> list[Any]:
    """Named parts come in the order of `keys`, and their names are added to `seen`."""
    from torch.utils._pytree import tree_leaves

    leaves = []
    for leaf in tree_leaves(result, is_leaf=lambda x: _named_parts(x) is not None):
        if (parts := _named_parts(leaf)) is not None:
            order = [key for key in keys if key in parts] + [
                key for key in parts if key not in keys
            ]
            is_by_name = isinstance(leaf, Mapping) or all(key in keys for key in parts) or not keys
            seen += order if is_by_name else []
            leaves += leaves_of(
                [parts[key] for key in (order if is_by_name else parts)], keys, seen
            )
        elif isinstance(leaf, tuple | list):  # A subclass that torch does not know.
            leaves += leaves_of(list(leaf), keys, seen)
        elif leaf is not None:
            leaves.append(leaf)
    return leaves


def unpacked(result: Any, keys: Sequence[Hashable]) -> Any:
    """One array, or a tuple of them."""
    seen: list[Hashable] = []
    leaves = [result] if hasattr(result, "dtype") else leaves_of(result, keys, seen)
    if any(key not in keys for key in seen) and any(key not in seen for key in keys):
        raise BadResult(f"a dict of {seen}, and the formula's is one of {list(keys)}")
    return leaves[0] if len(leaves) == 1 else tuple(leaves)
