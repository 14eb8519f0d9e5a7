"""Fits a case's parameters to what a kernel's own signature takes."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

# torch's word for a parameter, beside Paddle's or NumPy's.
_PAIRS = {
    **{"dim": "axis", "dims": "axes", "dim1": "axis1", "dim2": "axis2"},
    **{"keepdim": "keepdims", "eps": "epsilon", "N": "n"},
}
SYNONYMS = _PAIRS | {other: name for name, other in _PAIRS.items()}


@dataclass(frozen=True)
class Signature:
    keywords: frozenset[str] | None = None
    """None for a function that takes any, or does not say."""
    required: frozenset[str] = frozenset()
    positions: int = sys.maxsize
    slots: tuple[str, ...] = ()
    """The names of the parameters that it takes by position."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        if isinstance(known := getattr(function, "opcheck_signature", None), Signature):
            return known
        try:
            parameters = inspect.signature(
                getattr(function, "forward", function)
            ).parameters.values()
        except (TypeError, ValueError):
            return cls()
        kinds = [p.kind for p in parameters]
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        return cls(
            None if inspect.Parameter.VAR_KEYWORD in kinds else frozenset(p.name for p in named),
            frozenset(p.name for p in named if p.default is p.empty),
            sys.maxsize
            if inspect.Parameter.VAR_POSITIONAL in kinds
            else sum(k < inspect.Parameter.VAR_POSITIONAL for k in kinds),
            tuple(p.name for p in parameters if p.kind < p.VAR_POSITIONAL),
        )

    def fitted(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords to pass. Raises `NotImplementedError` for a value that cannot be passed."""
        if self.keywords is None:
            return dict(given)
        passed = {}
        for name, value in {**defaults, **given}.items():
            if name in self.keywords:
                if name in given or name in self.required:
                    passed[name] = value
            elif SYNONYMS.get(name) in self.keywords:
                passed[SYNONYMS[name]] = value
            elif name not in defaults or value != defaults[name]:
                raise NotImplementedError(
                    f"it takes no {name}, so only {defaults.get(name)!r} is tried"
                )
        return passed
