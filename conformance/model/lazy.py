"""For modules that are read without their framework, and use it only when called."""

import importlib
from typing import Any


class LazyModule:
    """A module that is imported at its first use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Python and pickle ask for these of any object.
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)
