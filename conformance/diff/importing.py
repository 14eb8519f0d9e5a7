"""Whether one side of a change can import its framework at all."""

from contextlib import closing

from opcheck.conformance import backends
from opcheck.conformance.engine.hosts import Hosts
from opcheck.conformance.workers.process import WorkerError
from opcheck.conformance.workers.supervisor import Supervisor
from opcheck.conformance.workers.trees import Imports


def why_no_import(backend: str, imports: Imports) -> str | None:
    host = Hosts().of_kernel(backend, None, imports)
    try:
        with closing(Supervisor(host, imports=imports)) as supervisor:
            supervisor.call(_load, backend)
    except WorkerError as error:
        return f"{backend} failed to import: {error.summary}"
    return None


def _load(backend: str) -> None:
    backends.load(backend)
