"""Before any case runs: what each backend offers here, and so who is judged in which cells."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata

from opcheck.conformance import backends, perform
from opcheck.conformance.calls import Cell, Obstacle, Offering
from opcheck.conformance.errors import UsageError
from opcheck.conformance.examiner import JUDGE_SERVER, Assignment, Candidate, Examiner
from opcheck.conformance.implementation import Impl
from opcheck.conformance.plan import takes_sparse
from opcheck.conformance.registry import is_built_in
from opcheck.conformance.request import Request
from opcheck.conformance.results import Subject
from opcheck.conformance.spec import Spec
from opcheck.conformance.workers import process
from opcheck.conformance.workers.shipping import Parcel


@dataclass(frozen=True)
class Survey:
    """One operator's part of a run."""

    spec: Spec
    assignment: Assignment
    subjects: tuple[Subject, ...]
    lacking: dict[str, Obstacle]
    """The backends that have no such operator."""
    environment: dict[str, str]


def start_imports(request: Request) -> None:
    """Have the frameworks imported in the background, while the cases are drawn."""
    static = any(cell.mode == "static" for cell in request.cells)
    process.preload(JUDGE_SERVER, ["opcheck.conformance.judge"])
    for name in request.backend_names:
        backends.prepare(name, static=static)
    if any(map(is_built_in, request.specs)):
        backends.prepare(backends.SECOND_REFERENCE)


def _offering(
    examiner: Examiner,
    request: Request,
    spec: Spec,
    backend: str,
    impl: Impl | None,
    cells: Sequence[Cell],
    sparse: bool,
) -> Offering:
    framework = backends.BACKENDS[backend].framework
    if not backends.is_installed(framework):
        return Offering(lacks=Obstacle("unavailable", backends.not_installed(framework)))
    caller = examiner.caller(backend, impl, request.timeout)
    what = impl.label if impl else backend
    try:
        return caller.run(perform.survey, backend, spec.name, impl, cells, request.level, sparse)
    except process.WorkerDied as death:
        raise UsageError(f"{what} failed to import: its process died of {death}") from None
    except process.WorkerHung as silence:
        raise UsageError(f"{what} failed to import: {silence}") from None
    except process.WorkerRaised as error:
        raise UsageError(f"{what} failed to load: {str(error).splitlines()[-1]}") from None


def survey(examiner: Examiner, request: Request, spec: Spec) -> Survey:
    """Raises `UsageError` where a backend or device that the user named cannot be used."""
    cells, impl, sparse = request.cells, request.impl, takes_sparse(spec)
    candidates, subjects, lacking = [], [], {}
    environment: dict[str, str] = {}
    for name in request.backend_names:
        offering = _offering(examiner, request, spec, name, impl, cells, sparse)
        _require_named(request, name, offering)
        environment |= offering.environment
        bounds = request.bounds_of(name)
        if offering.lacks:
            lacking[name] = offering.lacks
        else:
            obstacles = offering.obstacles
            candidates.append(
                Candidate(backend=name, impl=impl, bounds=bounds, cells=cells, obstacles=obstacles)
            )
        subjects.append(
            Subject(
                op=spec.name,
                backend=name,
                impl=impl.label if impl else None,
                impl_file=str(impl.file) if impl and impl.file else None,
                bounds=bounds,
                unit=spec.unit,
                version=offering.version,
                static=offering.static,
                replay=_replay_options(request, spec),
                obstacles=tuple(sorted({o.reason for o in offering.obstacles.values()})),
            )
        )
    second = None
    # torch's operator of the same name need not be what a user's spec means.
    if candidates and is_built_in(spec):
        eager = tuple({Cell(cell.device, "eager", cell.check) for cell in cells})
        name = backends.SECOND_REFERENCE
        offering = _offering(examiner, request, spec, name, None, eager, sparse)
        environment |= offering.environment
        if not offering.lacks:
            second = Candidate(backend=name, cells=eager, obstacles=offering.obstacles)
    cotangents = spec.gradient.cotangents if spec.gradient else None
    assignment = Assignment(
        spec=Parcel.pack(spec),
        cotangents=Parcel.pack(cotangents) if cotangents else None,
        candidates=tuple(candidates),
        second=second,
        level=request.level,
        timeout=request.timeout,
    )
    return Survey(spec, assignment, tuple(subjects), lacking, environment)


def _require_named(request: Request, backend: str, offering: Offering) -> None:
    if offering.lacks and offering.lacks.status == "unavailable":
        raise UsageError(f"backend {backend} is unavailable: {offering.lacks.reason}")
    for device in request.devices if request.require_devices and not offering.lacks else ():
        obstacles = [offering.obstacles.get(c) for c in request.cells if c.device == device]
        if all(obstacles) and obstacles[0] is not None:
            status, reason = obstacles[0].status, obstacles[0].reason
            raise UsageError(f"what was asked on {device} is {status} for {backend}: {reason}")


def _replay_options(request: Request, spec: Spec) -> tuple[str, ...]:
    options = ["--impl", request.impl.label] if request.impl else []
    if not is_built_in(spec):
        options += [word for file in request.spec_files for word in ("--spec", file)]
    if request.bounds:
        options += ["--bounds", request.bounds]
    if request.seed:
        options += ["--seed", str(request.seed)]
    if request.level == "deep":
        options += ["--level", "deep"]
    return tuple(options)


def machine() -> dict[str, str]:
    described = {name: metadata.version(name) for name in ("opcheck", "numpy", "mpmath")}
    described |= {"python": platform.python_version(), "platform": platform.platform()}
    if isa := os.environ.get("OPCHECK_ISA"):
        described["OPCHECK_ISA"] = isa
    return described
