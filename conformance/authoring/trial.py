"""Runs the tests of a generated file in a worker, so that a crash in Paddle costs only that."""

import contextlib
import importlib.util
import sys
import tempfile
import unittest
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from opcheck.conformance.model import UsageError, message_of
from opcheck.conformance.workers.process import WorkerDied, WorkerError, WorkerHung
from opcheck.conformance.workers.supervisor import Supervisor

T = TypeVar("T")
_SECONDS = 60.0


class Trial:
    """One file of tests, and the worker that has imported it."""

    def __init__(self, path: Path, worker: Supervisor) -> None:
        self._path, self._worker = path, worker

    def ask(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function there on the file's module. Raises `UsageError`."""
        try:
            return self._worker.call(_on_module, self._path, function, *arguments)
        except WorkerError as error:
            raise UsageError(error.summary) from None

    def failure(self, class_name: str, test: str, **settings: Any) -> str | None:
        """Why a test fails, if it does, in a subclass that has these attributes."""
        arguments = self._path, _failure, class_name, test, settings
        try:
            return self._worker.call(_on_module, *arguments, timeout=_SECONDS)
        except WorkerHung:
            return f"it takes more than {_SECONDS:.0f} s"
        except WorkerDied as error:
            return f"its process dies of {error.how}"
        except WorkerError as error:
            raise UsageError(f"the test cannot be imported: {error.summary}") from None


@contextlib.contextmanager
def trial_of(source: str) -> Iterator[Trial]:
    worker = Supervisor("paddle")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(worker):
        path = Path(folder, "generated_test.py")  # A tracer reads a function's source.
        path.write_text(source, encoding="utf-8")
        yield Trial(path, worker)


def _on_module(path: Path, function: Callable[..., T], *arguments: Any) -> T:
    if getattr(sys.modules.get(path.stem), "__file__", None) != str(path):
        found = importlib.util.spec_from_file_location(path.stem, path)
        assert found is not None and found.loader is not None
        module = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
        sys.modules[path.stem] = module
    with warnings.catch_warnings(action="ignore"):
        return function(sys.modules[path.stem], *arguments)


def instance(module: ModuleType, class_name: str, test: str, settings: dict[str, Any]) -> Any:
    return type(class_name, (getattr(module, class_name),), settings)(test)


def _failure(
    module: ModuleType, class_name: str, test: str, settings: dict[str, Any]
) -> str | None:
    try:
        instance(module, class_name, test, settings).debug()
    except unittest.SkipTest:
        return None
    except (Exception, SystemExit) as error:
        return " ".join(f"{type(error).__name__}: {message_of(error)}".split())
    return None
