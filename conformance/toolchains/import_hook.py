"""Runs a step once a module has been imported, so that nobody pays for one that is not used."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, name: str, step: Callable[[], None]) -> None:
        self._name, self._step, self._is_searching = name, step, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_follow(module: ModuleType) -> None:
                run(module)
                self._step()

            spec.loader.exec_module = run_and_follow  # type: ignore[method-assign]
        return spec


def after_import(name: str, step: Callable[[], None]) -> None:
    if name in sys.modules:
        step()
    else:
        sys.meta_path.insert(0, _Finder(name, step))
