"""Judges each layer of a module by itself, and so finds the first that is wrong.

`calls/` records a module's run and repeats one call of it. `pairing` finds the calls that formula
and kernel share, `trials` makes a case of one, `judging` puts these to the engine, and `telling`
turns what came of them into a report's parts. This module imports no torch.
"""

from opcheck.conformance.model import Spec


def has_layers(spec: Spec) -> bool:
    """Whether its formula is a module with others in it, or with buffers of its own making."""
    module = getattr(getattr(spec.formula, "formula", None), "function", None)
    is_module = hasattr(module, "named_children") and spec.randomness is None
    return is_module and bool(module._modules or module._non_persistent_buffers_set)  # type: ignore[union-attr]
