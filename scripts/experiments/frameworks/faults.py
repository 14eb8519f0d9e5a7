"""The faults that the causes come down to, each with an example that needs no opcheck."""

import fnmatch
import multiprocessing
import os
import re
import runpy
import signal
import tempfile
import tomllib
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
KINDS = {
    "crash": "crash, hang or stray memory",
    "wrong": "wrong on ordinary input",
    "raises": "refuses valid input",
    "digits": "loses digits",
    "extreme": "wrong on extreme input",
    "lax": "accepts invalid input",
}
"""The most serious first."""
_SECONDS = 10
_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "complex64": 2.0**-23}


@dataclass(frozen=True)
class Fault:
    """A table in faults/BACKEND.toml, under the name of its kind."""

    backend: str
    kind: str
    ops: str
    """Patterns, with spaces between them."""
    covers: str
    """A regular expression for the causes that it explains, as "SYMPTOM [DESCRIPTION]"."""
    says: str
    got: str
    """Python, whose last line is an expression."""
    exact: str = "None"
    """An expression, with mpmath as `mp`."""
    fails: str = ""
    """In place of a result: a signal's name, "hangs", or words of an exception."""
    everywhere: bool = True
    """Whether it shows on every processor."""
    documented: str = ""
    """What the framework's documentation says, if that allows it wholly or in part."""

    def explains(self, op: str, cause: str) -> bool:
        is_about = any(fnmatch.fnmatchcase(op, pattern) for pattern in self.ops.split())
        return is_about and re.search(self.covers, cause) is not None

    @property
    def program(self) -> str:
        prelude = (HERE / "preludes" / f"with_{self.backend}.py").read_text(encoding="utf-8")
        *steps, last = self.got.strip().splitlines()
        imports = "from math import inf, nan\n\nimport mpmath as mp"
        ending = [*steps, f"got = {last}", f"exact = {self.exact}", "print(got, exact)"]
        return "\n".join([imports, prelude, "", "mp.mp.dps = 60", *ending, ""])


def faults_of(backend: str, part: str = "") -> list[Fault]:
    file = HERE / "faults" / f"{backend}-{part}.toml".replace("-.", ".")
    tables = tomllib.loads(file.read_text(encoding="utf-8"))
    return [Fault(backend, kind, **table) for kind in KINDS for table in tables.get(kind, ())]


@dataclass(frozen=True)
class Seen:
    """What an example gave."""

    got: str
    exact: str = ""
    differs: bool = False
    failed: bool = False

    def confirms(self, fault: Fault) -> bool:
        if fault.fails or self.failed:
            return self.failed and bool(fault.fails and re.search(fault.fails, self.got))
        return self.differs or fault.kind == "lax"


def _numbers(value: Any) -> tuple[Any, float]:
    """As Python's numbers, with the spacing of the dtype that they had."""
    dtype = str(getattr(value, "dtype", "")).rpartition(".")[2]
    numbers = np.array(value.tolist() if dtype else value, object)
    return numbers.squeeze(), _EPS.get(dtype, 2.0**-52)


def _written(numbers: Any, digits: int) -> str:
    if numbers.ndim:
        return f"[{', '.join(_written(np.array(x, object), digits) for x in numbers)}]"
    x = numbers.item()
    if x is None or isinstance(x, int | str):
        return str(x)
    return f"{complex(x) if x.imag else float(x.real):.{digits}g}"


def compared(result: Any, right: Any) -> Seen:
    """They differ if more than two roundings lie between them. Both get the digits to show it."""
    (got, eps), (exact, _) = _numbers(result), _numbers(right)

    def is_same(x: Any, y: Any) -> bool:
        if x is None or y is None or isinstance(x, int | str):
            return bool(x == y)
        x, y = complex(x), complex(y)
        return x == y or (x != x and y != y) or abs(x - y) <= 2 * eps * abs(y) < np.inf

    differs = got.size != exact.size or not all(map(is_same, got.flat, exact.flat))
    digits = next((n for n in range(2, 17) if _written(got, n) != _written(exact, n)), 3)
    digits = max(digits + 1, 4)
    return Seen(_written(got, digits), _written(exact, digits), differs)


def _run(program: str, answer: Connection) -> None:
    warnings.simplefilter("ignore")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        names = runpy.run_path(program)
    except Exception as error:
        answer.send(Seen(f"{type(error).__name__}: {error}", failed=True))
    else:
        answer.send(compared(names["got"], names["exact"]))


def tried(fault: Fault) -> Seen:
    """Each example gets a process of its own."""
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "example.py")  # Graph capture reads a function's source.
        path.write_text(fault.program, encoding="utf-8")
        process = context.Process(target=_run, args=(str(path), theirs))
        process.start()
        theirs.close()
        try:
            return ours.recv() if ours.poll(_SECONDS) else Seen("hangs", failed=True)
        except EOFError:
            process.join()
            return Seen(signal.Signals(-(process.exitcode or 0)).name, failed=True)
        finally:
            process.kill()
            process.join()
