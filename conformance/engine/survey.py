"""Before any case runs: what each backend offers here, and so who is judged in which cells."""

import os
import platform
from dataclasses import dataclass, replace
from importlib import metadata

from opcheck.conformance import backends
from opcheck.conformance.engine import execute
from opcheck.conformance.engine.case_runner import CaseRunner
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.task import OperatorTask, SubjectPlan
from opcheck.conformance.model import Capabilities, Cell, Skip, Spec, Subject, UsageError
from opcheck.conformance.workers.parcel import Parcel
from opcheck.conformance.workers.process import WorkerError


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


def _capabilities(
    case_runner: CaseRunner, request: Request, spec: Spec, subject: SubjectPlan
) -> Capabilities:
    backend, impl = subject.backend, subject.impl
    framework = backends.BACKENDS[backend].framework
    if not backends.is_installed(framework):
        return Capabilities(lacks=Skip("unavailable", backends.not_installed(framework)))
    worker = case_runner.worker_of(subject, request.timeout).supervisor
    is_sparse = any(role.sparse for role in spec.roles)
    asked = backend, spec.name, impl, subject.cells, subject.compiler_level, is_sparse, spec.gpu
    try:
        if impl and request.contract.forbids_fallback:
            worker.call(execute.load_watched, backend, spec.name, impl)
        return worker.call(execute.capabilities_of, *asked)
    except WorkerError as error:
        raise UsageError(f"{subject.label or backend} failed to import: {error.summary}") from None


def survey(case_runner: CaseRunner, request: Request, spec: Spec) -> OperatorPlan:
    """Raises `UsageError` where a backend or device that the user named cannot be used."""
    cells, impl = request.cells, request.impl
    candidates, subjects, lacking = [], [], {}
    environment: dict[str, str] = {}
    free: list[int | None] = []
    is_own_reference = bool(spec.own_framework) and impl is None
    for name in [spec.own_framework] if is_own_reference else request.backend_names:
        request.require_watchable(name)
        bounds = request.bounds_of(name)
        plan = SubjectPlan(
            backend=name,
            impl=impl,
            imports=request.imports,
            bounds=bounds,
            cells=cells,
            compiler_level=request.compiler_level(name),
        )
        capabilities = _capabilities(case_runner, request, spec, plan)
        _require_named(request, name, capabilities)
        environment |= capabilities.environment
        free.append(capabilities.free_gpu_bytes)
        if capabilities.lacks:
            lacking[name] = capabilities.lacks
        else:
            candidates.append(
                replace(
                    plan,
                    skips=capabilities.skips,
                    has_strides=capabilities.has_strides,
                    can_reserve=capabilities.can_reserve,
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
                contract=(*request.contract.options, *_scratch_options(spec)),
                is_own_reference=is_own_reference and spec in request.specs,
                obstacles=tuple(sorted({o.reason for o in capabilities.skips.values()})),
            )
        )
    second = None
    # torch's operator of the same name need not be what a user's spec means.
    if candidates and spec in request.catalogue:
        eager = tuple({Cell(cell.device, "eager", cell.check) for cell in cells})
        plan = SubjectPlan(backend=backends.SECOND_REFERENCE, cells=eager)
        capabilities = _capabilities(case_runner, request, spec, plan)
        environment = {**capabilities.environment, **environment}  # The subject's settings count.
        free.append(capabilities.free_gpu_bytes)
        if not capabilities.lacks:
            second = replace(plan, skips=capabilities.skips)
    loss = spec.gradient.cotangents if spec.gradient else None
    task = OperatorTask(
        spec=Parcel(spec),
        loss=Parcel(loss) if loss else None,
        candidates=tuple(candidates),
        second=second,
        level=request.level,
        timeout=request.timeout,
        spec_timeout=request.spec_timeout(spec),
        needs_backward=request.needs_backward,
        needs_second="grad2" in request.checks,
        contract=request.contract,
        store=request.store_of(spec),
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


def _scratch_options(spec: Spec) -> list[str]:
    return [word for role in spec.roles if role.scratch for word in ("--scratch", role.name)]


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
