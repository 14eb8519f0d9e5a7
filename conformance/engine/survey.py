"""Before any case runs: what each backend offers here, and so who is judged in which cells."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata

from opcheck.conformance import backends
from opcheck.conformance.engine import execute
from opcheck.conformance.engine.case_runner import (
    CaseRunner,
    OperatorTask,
    SubjectPlan,
)
from opcheck.conformance.engine.plan import takes_sparse
from opcheck.conformance.engine.request import Request
from opcheck.conformance.model import Capabilities, Cell, Skip, Spec, Subject, UsageError
from opcheck.conformance.workers import process
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.shipping import Pickled


@dataclass(frozen=True)
class OperatorPlan:
    """One operator's part of a run."""

    spec: Spec
    task: OperatorTask
    subjects: tuple[Subject, ...]
    lacking: dict[str, Skip]
    """The backends that have no such operator."""
    environment: dict[str, str]
    free_gpu_bytes: int | None = None


def prepare(backend: str, *, static: bool = False) -> None:
    """Start the backend's imports in the background."""
    server, modules = backends.slow_imports(backend, static=static)
    process.preload(server, [execute.__name__, *modules])


def start_imports(request: Request) -> None:
    """Have the frameworks imported in the background, while the cases are drawn."""
    static = any(cell.mode == "static" for cell in request.cells)
    for server in {spec.reference_needs for spec in request.specs}:
        process.preload(server, ["opcheck.conformance.engine"])
    for name in request.backend_names:
        prepare(name, static=static)
    if any(spec in request.catalogue for spec in request.specs):
        prepare(backends.SECOND_REFERENCE)


def _capabilities(
    case_runner: CaseRunner,
    request: Request,
    spec: Spec,
    backend: str,
    impl: Impl | None,
    cells: Sequence[Cell],
    sparse: bool,
) -> Capabilities:
    framework = backends.BACKENDS[backend].framework
    if not backends.is_installed(framework):
        return Capabilities(lacks=Skip("unavailable", backends.not_installed(framework)))
    subject_worker = case_runner.subject_worker(backend, impl, request.timeout)
    what, level = impl.label if impl else backend, request.compiler_level(backend)
    try:
        return subject_worker.supervisor.call(
            execute.capabilities_of, backend, spec.name, impl, cells, level, sparse, spec.gpu
        )
    except WorkerError as error:
        raise UsageError(f"{what} failed to import: {error.summary}") from None


def survey(case_runner: CaseRunner, request: Request, spec: Spec) -> OperatorPlan:
    """Raises `UsageError` where a backend or device that the user named cannot be used."""
    cells, impl = request.cells, request.impl
    sparse = takes_sparse(spec, request.spec_timeout(spec))
    candidates, subjects, lacking = [], [], {}
    environment: dict[str, str] = {}
    free: list[int | None] = []
    for name in request.backend_names:
        capabilities = _capabilities(case_runner, request, spec, name, impl, cells, sparse)
        _require_named(request, name, capabilities)
        environment |= capabilities.environment
        free.append(capabilities.free_gpu_bytes)
        bounds = request.bounds_of(name)
        if capabilities.lacks:
            lacking[name] = capabilities.lacks
        else:
            candidates.append(
                SubjectPlan(
                    backend=name,
                    impl=impl,
                    bounds=bounds,
                    cells=cells,
                    skips=capabilities.skips,
                    has_strides=capabilities.has_strides,
                    compiler_level=request.compiler_level(name),
                )
            )
        subjects.append(
            Subject(
                op=spec.name,
                backend=name,
                impl=impl.label if impl else None,
                impl_file=str(impl.file) if impl and impl.file else None,
                impl_line=impl.design.function.line if impl and impl.design else None,
                bounds=bounds,
                unit=spec.unit,
                version=capabilities.version,
                static=capabilities.static,
                replay=_replay_options(request, spec, name),
                contract=request.contract.options,
                obstacles=tuple(sorted({o.reason for o in capabilities.skips.values()})),
            )
        )
    second = None
    # torch's operator of the same name need not be what a user's spec means.
    if candidates and spec in request.catalogue:
        eager = tuple({Cell(cell.device, "eager", cell.check) for cell in cells})
        name = backends.SECOND_REFERENCE
        capabilities = _capabilities(case_runner, request, spec, name, None, eager, sparse)
        environment = {**capabilities.environment, **environment}  # The subject's settings count.
        free.append(capabilities.free_gpu_bytes)
        if not capabilities.lacks:
            second = SubjectPlan(backend=name, cells=eager, skips=capabilities.skips)
    cotangents = spec.gradient.cotangents if spec.gradient else None
    task = OperatorTask(
        spec=Pickled.pack(spec),
        cotangents=Pickled.pack(cotangents) if cotangents else None,
        candidates=tuple(candidates),
        second=second,
        level=request.level,
        timeout=request.timeout,
        spec_timeout=request.spec_timeout(spec),
        needs_backward=request.needs_backward,
        needs_second="grad2" in request.checks,
        contract=request.contract,
    )
    least_free = min((x for x in free if x is not None), default=None)
    return OperatorPlan(spec, task, tuple(subjects), lacking, environment, least_free)


def _require_named(request: Request, backend: str, capabilities: Capabilities) -> None:
    if capabilities.lacks and capabilities.lacks.status == "unavailable":
        raise UsageError(f"backend {backend} is unavailable: {capabilities.lacks.reason}")
    wanted = request.devices or request.default_devices
    for device in wanted if request.require_devices and not capabilities.lacks else ():
        skips = [capabilities.skips.get(c) for c in request.cells if c.device == device]
        if all(skips) and skips[0] is not None:
            status, reason = skips[0].status, skips[0].reason
            if not request.devices and device != "cpu":
                remedy = "Name the device cpu to judge the kernel there."
                raise UsageError(f"the example is on {device}, but {reason}. {remedy}")
            raise UsageError(f"what was asked on {device} is {status} for {backend}: {reason}")


def _replay_options(request: Request, spec: Spec, backend: str) -> tuple[str, ...]:
    options = ["--impl", request.impl.label] if request.impl else []
    if spec not in request.catalogue:
        options += [word for file in request.spec_files for word in ("--spec", file)]
    options += [*spec.replay, *request.contract.options]
    for shapes in request.shapes:
        options += [
            "--shape",
            ",".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()),
        ]
    if request.bounds:
        options += ["--bounds", request.bounds]
    if request.seed:
        options += ["--seed", str(request.seed)]
    if request.compiler_level(backend) == "deep":
        options += ["--level", "deep"]
    return tuple(options)


def machine() -> dict[str, str]:
    described = {name: metadata.version(name) for name in ("opcheck", "numpy", "mpmath")}
    described |= {"python": platform.python_version(), "platform": platform.platform()}
    if isa := os.environ.get("OPCHECK_ISA"):
        described["OPCHECK_ISA"] = isa
    return described
