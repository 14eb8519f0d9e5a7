"""The rules. Each module here defines one, under the module's own name."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from opcheck.rfc_lint.rule import Rule


@cache
def all_rules() -> tuple[Rule[Any], ...]:
    """Every rule, by name. Those for a pull request's description begin with `pr-`."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return tuple(getattr(importlib.import_module(f"{__name__}.{name}"), name) for name in names)
