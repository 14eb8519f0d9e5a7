"""Triton kernels on a machine with no GPU. Nothing here imports Triton before the user has."""

import os
import sys
from dataclasses import replace

from opcheck.conformance.model import Outcome, Skip
from opcheck.conformance.toolchains.observation import Observation

INTERPRETER = "Triton's interpreter"
_NEEDS_GPU_TENSORS = "cannot be accessed from Triton"


def _has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def allow_import() -> None:
    """Modules often ask Triton for its device as they are imported, which fails if it has none."""
    from opcheck.conformance.toolchains.triton import stand_in_gpu

    stand_in_gpu.offer_driver()


def switch_on() -> None:
    """Interpret every kernel in this process, unless a GPU can run them and the user lets it."""
    import triton

    if triton.knobs.runtime.interpret or not _has_gpu():
        os.environ["TRITON_INTERPRET"] = "1"
        from opcheck.conformance.toolchains.triton import launches

        launches.install(pretend_gpu=not _has_gpu())


def is_interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1" and _has_users_kernels()


def _has_users_kernels() -> bool:
    if "triton" not in sys.modules:
        return False
    from opcheck.conformance.toolchains.triton.launches import users_kernels

    return bool(users_kernels())


def revised(seen: Observation, outcome: Outcome) -> Outcome:
    """The outcome, if it is an exception that is no fault in a Triton launcher."""
    call, raised = seen.call, outcome.raised
    if call is None:
        return outcome
    if call.cell.device == "cpu" and _NEEDS_GPU_TENSORS in outcome.complaint:
        reason = "Triton compiles for the GPU here; TRITON_INTERPRET=1 runs it on the CPU"
        return Outcome(skip=Skip("unavailable", reason))
    if raised is None or call.cell.check == "invalid":
        return outcome
    if seen.interpreter and call.cell.mode == "static":
        return Outcome(skip=Skip("unavailable", f"torch.compile cannot capture {INTERPRETER}"))
    # A formula's case says for itself whether it may be refused, and its example may not be.
    is_assertion = raised.symptom.target == "AssertionError" and not call.case.outputs
    if is_assertion and _has_users_kernels():
        reason = raised.symptom.target + raised.symptom.detail
        return replace(outcome, raised=None, skip=Skip("unsupported", reason, declined=True))
    return outcome
