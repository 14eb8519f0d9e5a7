"""Runs the tests of a generated file in a worker, so that a crash in Paddle costs only that."""

import contextlib
import importlib.util
import sys
import tempfile
import traceback
import unittest
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from opcheck.conformance.model import UsageError, message_of
from opcheck.conformance.workers.process import WorkerDied, WorkerError, WorkerHung
from opcheck.conformance.workers.supervisor import Supervisor

_SECONDS = 60.0
WRONG = "wrong result"
"""How a failure begins that is one of the test's own assertions, and no exception of Paddle's."""


class Trial:
    """One file of tests, and the worker that has imported it."""

    def __init__(self, path: Path, worker: Supervisor) -> None:
        self._path, self._worker = path, worker

    def failure(self, class_name: str, test: str) -> str | None:
        """Why a test fails, if it does."""
        try:
            return self._worker.call(_failure, self._path, class_name, test, timeout=_SECONDS)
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


def _module(path: Path) -> ModuleType:
    if getattr(sys.modules.get(path.stem), "__file__", None) != str(path):
        found = importlib.util.spec_from_file_location(path.stem, path)
        assert found is not None
        assert found.loader is not None
        module = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
        sys.modules[path.stem] = module
    return sys.modules[path.stem]


def _failure(path: Path, class_name: str, test: str) -> str | None:
    case = getattr(_module(path), class_name)(test)
    try:
        with warnings.catch_warnings(action="ignore"):
            case.debug()
    except unittest.SkipTest:
        return None
    except (Exception, SystemExit) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_ours = frame.f_globals.get("__name__", "").startswith(("unittest", "numpy.testing"))
        kind = WRONG if is_ours else type(error).__name__
        return " ".join(f"{kind}: {message_of(error)}".split())
    return None
