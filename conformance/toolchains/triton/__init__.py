"""Triton kernels, with a GPU or without. Nothing here imports Triton before the user has.

torch imports Triton too, for kernels that never use it. So no step that follows that import may
raise: what cannot be set up is said when a kernel is launched.
"""

import os
import sys
from contextlib import suppress
from dataclasses import replace

from opcheck.conformance.model import Call, Outcome, Skip, summarize
from opcheck.conformance.toolchains.import_hook import after_import
from opcheck.conformance.toolchains.observation import Observation
from opcheck.conformance.toolchains.triton import autotuning, kernels, stand_in_gpu
from opcheck.conformance.toolchains.triton.races import orders

INTERPRETER = "Triton's interpreter"
RELEASES = ("3.6", "3.7", "3.8", "3.9")
"""Those whose internals we know. scripts/check-tritons tests each."""
_NEEDS_GPU_TENSORS = "cannot be accessed from Triton"


def release() -> str:
    return ".".join(_version().split(".")[:2])


def _version() -> str:
    return str(getattr(sys.modules["triton"], "__version__", "of an unknown version"))


def allow_import() -> None:
    """Modules often ask about the GPU as they are imported, which fails if there is none."""
    with suppress(Exception):
        stand_in_gpu.offer_driver()
        after_import("torch", stand_in_gpu.answer_queries)


def switch_on() -> None:
    """Interpret every kernel in this process, unless a GPU can run them and the user lets it."""
    with suppress(Exception):
        import torch

        has_gpu = torch.cuda.is_available()
        if not has_gpu:
            stand_in_gpu.stand_by()
        kernels.note_definitions()
        is_asked = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
        interprets = is_asked or not has_gpu
        obstacle = _install(interprets)
        if obstacle and interprets:
            kernels.refuse_launches(obstacle)
        elif not interprets:
            kernels.note_launches(obstacle and f"{obstacle}, so it autotuned for every shape")


def _install(interprets: bool) -> str:
    """Returns why that cannot be done, or ""."""
    if release() not in RELEASES:
        return f"Triton is {_version()}, and opcheck supports {RELEASES[0]} to {RELEASES[-1]}"
    try:
        autotuning.install(interprets=interprets)
        if interprets:
            from opcheck.conformance.toolchains.triton import launches

            launches.install()
            os.environ["TRITON_INTERPRET"] = "1"
    except Exception as error:
        return f"opcheck cannot work with this build of Triton {_version()} ({summarize(error)})"
    return ""


def is_interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1" and kernels.are_defined()


def script_lines(call: Call) -> list[str]:
    """What has a reproduction take the same config of each autotuner, and the same orders."""
    lines = []
    if call.compares_batches and kernels.are_defined():
        lines += [f"from {__name__} import across_batches", "across_batches.switch_on()"]
    if autotuning.has_taken_turns():
        turn = autotuning.turn(call)
        lines += [f"from {__name__} import autotuning", f"autotuning.fix_turn({turn})"]
    if call.order:
        lines += [
            f"from {orders.__name__} import ProgramOrder, fix_order",
            f"fix_order({call.order})",
        ]
    return lines


def revised(seen: Observation, outcome: Outcome) -> Outcome:
    """The outcome with its conflicts, or less an exception that is no fault in a launcher."""
    call, raised = seen.call, outcome.raised
    if call is None:
        return outcome
    if call.cell.device == "cpu" and _NEEDS_GPU_TENSORS in outcome.complaint:
        reason = "Triton compiles for the GPU here; TRITON_INTERPRET=1 runs it on the CPU"
        return Outcome(skip=Skip("unavailable", reason))
    if seen.conflicts and outcome.outputs:
        return replace(outcome, conflicts=tuple(orders.worth_trying(seen.conflicts, seen.steps)))
    if raised is None or call.cell.check == "invalid":
        return outcome
    if seen.interpreter and call.cell.mode == "static":
        return Outcome(skip=Skip("unavailable", f"torch.compile cannot capture {INTERPRETER}"))
    return outcome
