"""Writes the unit tests of some of Paddle's functions, and runs each on right and wrong ones."""

import functools
import importlib
import io
import multiprocessing
import re
import sys
import tempfile
import unittest
from pathlib import Path

from opcheck.conformance import UsageError
from opcheck.conformance.authoring import unit_test

REFERENCES = Path(__file__).with_name("references.py")
BARE = """sinc erfinv i0e lgamma atan2 hypot maximum floor isnan bitwise_and cumsum logsumexp
    argmax softmax matmul kron concat roll tril where clip linalg.det linalg.solve linalg.cholesky
    linalg.eigvalsh fft.fft atan expm1 digamma logaddexp heaviside copysign remainder nansum prod
    cumprod diff trace outer flip stack linalg.inv linalg.pinv linalg.matrix_power fft.rfft
    nan_to_num"""


def _spoilt(function, fault):
    """In its first output: values that are 1% off, or a gradient that is."""
    import paddle

    @functools.wraps(function)
    def wrong(*args, **kwargs):
        y, *others = paddle.utils.flatten(function(*args, **kwargs))
        if not (paddle.is_floating_point(y) or paddle.is_complex(y)):
            return [paddle.logical_not(y) if y.dtype == paddle.bool else y + 1, *others]
        constant = paddle.assign(y)
        constant.stop_gradient = True
        return [y * 1.01 if fault == "values" else y + (y - constant) * 0.01, *others]

    return wrong


def _failing(folder, module, op, fault):
    """The number of tests that fail. It needs a process of its own."""
    import paddle

    sys.path.insert(0, folder)
    *homes, name = op.split(".")[1:]
    home = functools.reduce(getattr, homes, paddle)
    if fault:
        setattr(home, name, _spoilt(getattr(home, name), fault))
    tests = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    result = unittest.TextTestRunner(io.StringIO()).run(tests)
    # An exception may be the spoiling's own, and is no catch.
    sys.exit(min(len(result.failures) + len(result.errors) * (not fault), 100))


def main(names):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["paddle"])
    written = re.findall(r"(?m)^def (\w+)", REFERENCES.read_text())
    for name in names or [*BARE.split(), *written]:
        try:
            test = unit_test(name, f"{REFERENCES}:{name}" if name in written else None)
        except UsageError as error:
            print(f"{name}: not written: {error}", flush=True)
            continue
        op, failing = test.text[3:].partition(",")[0], {}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_it.py").write_text(test.text, encoding="utf-8")
            for fault in ("", "values", "gradient"):
                process = context.Process(target=_failing, args=(folder, "test_it", op, fault))
                process.start()
                process.join()
                failing[fault or "as it is"] = process.exitcode
        print(f"{op}: failing tests {failing}", *test.notes, sep="\n    ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
