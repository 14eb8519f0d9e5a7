"""Gives the GPU to a kernel that needs one, though its example is on the CPU.

KernelBench's files and most tests are written so. The kernel's source does not tell reliably, so it
is tried on its example on each device.
"""

import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from opcheck.conformance.backends import gpu
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.pool import worker_pool
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.suite.drawing import first_case
from opcheck.conformance.engine.survey import survey
from opcheck.conformance.model import Cell, Outcome
from opcheck.conformance.workers import binaries
from opcheck.conformance.workers.caller import InProcess

_CPU, _GPU = Cell("cpu", "eager", "forward"), Cell("cuda", "eager", "forward")


def placed(request: Request) -> Request:
    """The request with the devices named, if the example's own will not do."""
    is_open = request.impl and not request.devices and request.default_devices == ("cpu",)
    if not is_open or not _may_have_gpu():
        return request
    with worker_pool(replace(request, jobs=1)) as pool:
        devices, why = _devices(pool.first, request)
    if not devices:
        return request
    where = "on cuda too" if "cpu" in devices else "on cuda"
    note = f"Ran {where}, though the example is on the CPU: {why}."
    return replace(request, devices=devices, notes=(*request.notes, note))


def _may_have_gpu() -> bool:
    """With a driver, torch is not asked: that would start CUDA in the caller's process."""
    torch = sys.modules.get("torch")
    return gpu.has_driver() or bool(torch and torch.cuda.is_available())


def _has_gpu_code(libraries: Iterable[str]) -> bool:
    return any(binaries.contains(path, b".nv_fatbin") for path in libraries)


def _devices(case_runner: CaseRunner, request: Request) -> tuple[tuple[str, ...], str]:
    spec = request.specs[0]
    both = replace(request, devices=["cpu", "cuda"], modes=["eager"], checks=["forward"])
    task = survey(case_runner, replace(both, require_devices=False), spec).task
    example = first_case(spec, request.dtypes_of(spec)[0], request.spec_timeout(spec))
    if example is None or not task.candidates or task.candidates[0].skips:
        return (), ""
    subject = task.candidates[0]
    worker = case_runner.worker_of(subject, task.timeout)

    def outcome_in(cell: Cell) -> Outcome:
        with closing(worker.supervisor):  # A kernel that is given host pointers ruins its GPU.
            return case_runner.attempt(task, subject, cell, example)(
                task.call(subject, cell, example)
            )

    # In this process, compiled code must not be given the other device's pointers.
    here = request.impl if isinstance(case_runner.hosts.given_kernel, InProcess) else None
    if here and _has_gpu_code(binaries.loaded(here.libraries)):
        return ("cuda",), "the kernel has GPU code"
    runs_on_cpu = outcome_in(_CPU).outputs is not None
    if here and runs_on_cpu and not here.launches_triton:
        return (), ""
    has_cuda_library = _has_gpu_code(worker.binaries)
    on_gpu = outcome_in(_GPU)
    runs_on_gpu = on_gpu.outputs is not None
    if not runs_on_cpu and (runs_on_gpu or on_gpu.has_gpu_code or has_cuda_library):
        return ("cuda",), "the kernel gives no result there"
    if not (on_gpu.has_gpu_code or (has_cuda_library and runs_on_gpu)):
        return (), ""
    # What runs on the CPU may be a fallback, whose pass says nothing of the kernel.
    (result,) = case_runner.run_case(task.narrowed(subject.backend, (_CPU,)), example)
    if result.status == "pass":
        return ("cpu", "cuda"), "the kernel has GPU code"
    return ("cuda",), "the kernel has GPU code, and is wrong on CPU tensors"
