"""Calls a kernel as torch's function of the same name is called."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opcheck.conformance.model import Signature


@dataclass(frozen=True, eq=False)
class DropIn:
    """What has no default goes by position, and the rest by keyword."""

    required: Sequence[str]
    """Arrays and parameters, in torch's order."""
    arrays: Mapping[str, Sequence[str]]
    """Each with its own name, or with those of a list's members."""
    derived: Mapping[str, str] = field(default_factory=dict)
    """Parameters that follow from the arrays, as expressions."""

    @property
    def _names(self) -> list[str]:
        return [name for members in self.arrays.values() for name in members]

    def _positional(self, kernel: Any) -> list[str]:
        """A kernel may take a required parameter by keyword, after its arrays, or not at all."""
        own, slots = Signature.of(kernel), _slots(kernel)
        positional: list[str] = []
        for name in self.required:
            slot = slots[len(positional)] if len(positional) < len(slots) else None
            is_taken = slot != name and (slot in self.arrays or name in (own.keywords or ()))
            if name in self.arrays or (len(positional) < own.positions and not is_taken):
                positional.append(name)
        return positional

    def _lambda(self, kernel: Any) -> str:
        own, positional = Signature.of(kernel), self._positional(kernel)
        values = dict(self.derived) | {
            name: name if name in members else f"[{', '.join(members)}]"
            for name, members in self.arrays.items()
        }
        passed = [values.get(name, f"k.pop({name!r})") for name in positional]
        for name, value in values.items():
            if name in positional or not (own.keywords is None or name in own.keywords):
                continue
            is_optional = name in self.arrays and name not in own.required
            only_if_given = f"**({{}} if {name} is None else {{{name!r}: {name}}})"
            passed.append(only_if_given if is_optional else f"{name}={value}")
        return f"lambda {', '.join(self._names)}, f=f, **k: f({', '.join(passed)}, **k)"

    def source(self, kernel: Any) -> str:
        return f"f = {self._lambda(kernel)}"

    def adapt(self, kernel: Any) -> Callable[..., Any]:
        own, positional = Signature.of(kernel), self._positional(kernel)
        keywords = None if own.keywords is None else own.keywords - {"out"} | set(positional)
        untaken = [
            (self._names.index(name), name)
            for name in self.arrays
            if keywords is not None and name not in keywords
        ]
        # One text serves here and in a reproduction script, so that they cannot differ.
        call = eval(self._lambda(kernel), {"f": kernel})

        def adapted(*arrays: Any, **params: Any) -> Any:
            for place, name in untaken:
                if arrays[place] is not None:
                    raise NotImplementedError(f"it takes no {name}")
            return call(*arrays, **params)

        adapted.opcheck_signature = Signature(keywords, own.required)  # type: ignore[attr-defined]
        return adapted


def _slots(kernel: Any) -> list[str]:
    """The names of the parameters that a kernel takes by position, where it tells them."""
    try:
        parameters = inspect.signature(getattr(kernel, "forward", kernel)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
