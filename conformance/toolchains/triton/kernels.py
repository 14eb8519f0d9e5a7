"""Notes the user's kernels as they are defined and launched, by names that every Triton has."""

import os
from functools import wraps
from typing import Any, NoReturn

from opcheck.conformance.model import Notice
from opcheck.conformance.toolchains import observation
from opcheck.conformance.toolchains.triton import stand_in_gpu

_defined: list[object] = []


def are_defined() -> bool:
    return bool(_defined)


def note(kernel: object) -> None:
    _defined.append(kernel)
    stand_in_gpu.step_in()


def note_definitions() -> None:
    """Defining a kernel also calls on the stand-in GPU, if that stands by."""
    from triton import JITFunction

    define = JITFunction.__init__

    @wraps(define)
    def define_and_note(self: Any, fn: Any, *args: Any, **options: Any) -> None:
        define(self, fn, *args, **options)
        if stand_in_gpu.is_users(fn.__module__):
            note(fn)

    JITFunction.__init__ = define_and_note


def note_launches(notice: str) -> None:
    """On a GPU. A launch counts even if it does not compile."""
    from triton import JITFunction

    run = JITFunction.run

    @wraps(run)
    def note_and_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if stand_in_gpu.is_users(self.fn.__module__):
            seen = observation.current()
            seen.has_gpu_code, seen.notices = True, (Notice(notice),) if notice else ()
        return run(self, *args, **kwargs)

    JITFunction.run = note_and_run


def refuse_launches(reason: str) -> None:
    from triton import JITFunction, KernelInterface

    def refuse(*_: Any, **__: Any) -> NoReturn:
        observation.current().give_up(reason)

    os.environ.pop("TRITON_INTERPRET", None)
    KernelInterface.__getitem__ = JITFunction.run = refuse
