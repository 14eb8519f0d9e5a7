"""Tells an exception that a kernel's author meant from an accident.

It is meant if an `assert`, a `raise` or a check in the kernel's own code gave it. What the
interpreter or a library raises is an accident, though the kernel's line led to it.
"""

import dis
import inspect
import re
import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from types import FrameType, ModuleType, TracebackType
from typing import Any

from opcheck.conformance.model import message_of
from opcheck.conformance.workers import binaries

_FRAMEWORKS = frozenset(["torch", "triton", "jax", "jaxlib", "paddle", "cupy"])
_OTHER_LIBRARIES = """numpy scipy ml_dtypes mpmath sympy einops einx opt_einsum numba llvmlite
    functorch torchgen onnx onnxruntime pandas sklearn tensorflow opcheck"""
_LIBRARIES = _FRAMEWORKS | frozenset(_OTHER_LIBRARIES.split())
# These raise on behalf of their caller.
_CHECKS = re.compile(
    r"torch:_(check\w*|assert)|(triton|opcheck)\.[\w.]+:_(new_)?static_assert"
    r"|paddle\.base\.data_feeder:check_\w+"
)
_LONGEST_CHECK = 300  # Characters of a message that are looked for.


def is_deliberate(error: BaseException, kernel: Any) -> bool:
    """`kernel` is the function as the user gave it."""
    steps = _steps(error)
    while steps and _CHECKS.fullmatch(_name(steps[-1].tb_frame)):
        steps.pop()
    own = _own(steps, kernel)
    if not steps:
        return False
    is_check, is_raise = steps[-1].tb_next is not None, _operation(steps[-1]) == "RAISE_VARARGS"
    if steps[-1] in own and (is_check or is_raise):
        return True
    if is_raise:
        # Triton's compiler runs no Python of the kernel's. It and the interpreter wrap errors.
        if type(error).__name__ == "CompileTimeAssertionFailure":
            return True
        return error.__cause__ not in (None, error) and is_deliberate(error.__cause__, kernel)
    return "CALL" in _operation(steps[-1]) and _is_compiled_check(error, own, kernel)


def is_stub(error: BaseException, kernel: Any) -> bool:
    """Whether a backward pass that raised this could have done nothing else."""
    own = [step.tb_frame.f_code for step in _own(_steps(error), kernel)]
    # A decorator takes whatever it is given, and passes it on.
    named = (x for x in own if x.co_argcount or not x.co_flags & inspect.CO_VARARGS)
    operations = dis.get_instructions(next(named, own[-1])) if own else ()
    return not any(operation.opname.startswith("RETURN") for operation in operations)


def is_library(module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:  # A user's file may bear such a name too.
        file = getattr(sys.modules.get(module), "__file__", None) or sys.base_prefix
        return file.startswith(sys.base_prefix)
    return top in _LIBRARIES and not module.startswith("opcheck.kernels_native")


def _steps(error: BaseException) -> list[TracebackType]:
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append(step)
        step = step.tb_next
    return steps


def _operation(step: TracebackType) -> str:
    code = step.tb_frame.f_code.co_code
    return dis.opname[code[step.tb_lasti]] if 0 <= step.tb_lasti < len(code) else ""


def _module(frame: FrameType) -> str:
    """The text through which a formula's convention calls the kernel has no module."""
    return str(frame.f_globals.get("__name__", "opcheck" if "_f" in frame.f_locals else ""))


def _name(frame: FrameType) -> str:
    return f"{_module(frame)}:{frame.f_code.co_name}"


def _home(kernel: Any) -> str:
    while isinstance(kernel, partial):
        kernel = kernel.func
    return str(getattr(kernel, "__module__", None))


def _own(steps: Sequence[TracebackType], kernel: Any) -> list[TracebackType]:
    """The steps that lie in the kernel's code, which may be an installed package or wrap one."""
    home = _home(kernel)
    others = [step for step in steps if not is_library(_module(step.tb_frame))]
    packages = {home.partition(".")[0]} | {
        _module(frame).partition(".")[0]
        for frame in (step.tb_frame for step in others)
        if "-packages" not in frame.f_code.co_filename or _handles_arrays(frame)
    }
    own = [step for step in others if _module(step.tb_frame).partition(".")[0] in packages]
    # A framework's function may itself be the kernel. Its private modules only wrap one.
    is_public = "._" not in home and not home.startswith("opcheck.")
    return [s for s in steps if s in own or (is_public and _module(s.tb_frame) == home)]


def _handles_arrays(frame: FrameType) -> bool:
    """That sets a package of kernels apart from any other that is installed."""
    values = [*frame.f_locals.values(), *frame.f_globals.values()]
    names = (x.__name__ if type(x) is ModuleType else type(x).__module__ for x in values)
    return any(str(name).partition(".")[0] in _FRAMEWORKS for name in names)


def _is_compiled_check(error: BaseException, own: Sequence[TracebackType], kernel: Any) -> bool:
    """TORCH_CHECK leaves no trace of where it stood, but its words are in the user's binary."""
    modules = [_home(kernel), *(_module(step.tb_frame) for step in own)]
    packages = {module.partition(".")[0] for module in modules}
    message = message_of(error).partition("\nException raised from")[0][:_LONGEST_CHECK]
    # Sizes and shapes are filled in as it runs.
    phrases = tuple(filter(None, map(str.strip, re.split(r"\[[-\d, ]*\]|-?\d+|\n", message))))
    return any(_says(path, phrases) for path in binaries.of_kernels(packages))


@lru_cache(maxsize=256)
def _says(path: str, phrases: tuple[str, ...]) -> bool:
    def found(phrase: str) -> int:
        """How much of it. A name or a dtype at either end may have been filled in too."""
        words = phrase.split(" ")
        cuts = (words[start : len(words) - end] for start in range(3) for end in range(3))
        parts = [phrase, *(" ".join(cut) for cut in cuts if len(cut) > 2)]
        held = (x for x in parts if binaries.contains(path, x.encode(errors="replace")))
        return len(next(held, ""))

    worded = [phrase for phrase in phrases if re.search(r"[^\W\d]{2}", phrase)]
    return 2 * sum(map(found, worded)) > sum(map(len, worded))


def takes_none(kernel: Any) -> bool:
    """Whether any argument of it is optional, as far as its signature tells."""
    try:
        parameters = inspect.signature(getattr(kernel, "forward", kernel)).parameters
    except (TypeError, ValueError):
        return False
    return any(x.default is None and name != "out" for name, x in parameters.items())
