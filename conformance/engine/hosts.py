"""Decides in which processes a run calls its kernel, and computes its references."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from opcheck.conformance import backends
from opcheck.conformance.engine import execute
from opcheck.conformance.engine.request import Request
from opcheck.conformance.workers import process
from opcheck.conformance.workers.caller import Fork, InProcess, why_no_fork
from opcheck.conformance.workers.frameworks import libraries_of
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.supervisor import Host
from opcheck.conformance.workers.trees import Imports

_BARE_SERVER = "bare"


@dataclass(frozen=True)
class Hosts:
    """By default all workers come from servers, which import what they are sent."""

    given_kernel: Host | None = None
    """For a kernel that is given as a function, and not by its name."""
    references: Host | None = None
    notes: tuple[str, ...] = ()

    def of_kernel(self, backend: str, impl: Impl | None, imports: Imports | None) -> Host:
        if self.given_kernel and impl and impl.function is not None:
            return self.given_kernel
        if imports and imports.has_own_framework:
            server, modules = backends.slow_imports(backend, static=True)
            server += f" from {imports.path}"
            process.preload(server, [*modules, execute.__name__], imports.path)
            return server
        if imports and imports.base and impl is None:
            # The usual server has imported the head's build of the operator.
            process.preload(_BARE_SERVER, [execute.__name__])
            return _BARE_SERVER
        return prepare(backend)


def prepare(backend: str, *, static: bool = False) -> str:
    """Start the backend's imports in the background, and return its server."""
    server, modules = backends.slow_imports(backend, static=static)
    process.preload(server, [*modules, execute.__name__])
    return server


@contextmanager
def hosts_for(request: Request) -> Iterator[Hosts]:
    """Within it, forks see this process as it was at the start."""
    impl, specs = request.impl, request.specs
    given = impl if impl and impl.function is not None else None
    static = any(cell.mode == "static" for cell in request.cells)
    slow = [spec.reference_needs for spec in specs if spec.reference_needs == "torch"]
    for name in request.backend_names:
        if given:
            slow += backends.slow_imports(name, static=static)[1]
        else:
            prepare(name, static=static)
    if any(spec in request.catalogue for spec in specs):
        prepare(backends.SECOND_REFERENCE)
    for module in slow:  # Once here, and not in each fork.
        with suppress(Exception):  # The worker meets it too, and its error reaches the user.
            importlib.import_module(module)

    used = {name for s in specs for name in (s.reference_needs, *libraries_of(s.reference))}
    for_references = why_no_fork(used)
    for_kernel = given and why_no_fork({*given.libraries, *request.frameworks})
    with ExitStack() as stack:
        here, fork = stack.enter_context(closing(InProcess())), None
        if not for_references or (given and not for_kernel):
            values = [
                x for s in specs for x in (s, s.adapter, s.gradient and s.gradient.cotangents)
            ]
            fork = stack.enter_context(closing(Fork([*values, given and given.function])))
        yield Hosts(
            here if for_kernel else fork,
            here if for_references else fork,
            (f"Ran in this process, since {for_kernel}.",) * bool(for_kernel),
        )
