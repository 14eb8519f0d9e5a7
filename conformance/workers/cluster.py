"""Runs the tasks of `run` and `sweep` on the workers of a Dask scheduler."""

import contextlib
import importlib.util
import logging
import pickle
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from importlib import metadata
from typing import Any, Protocol, TypeVar

from opcheck.conformance.model import UsageError, summarize

T = TypeVar("T")

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60

_TASKS_AHEAD = 4  # For each thread of the cluster. Only these hold memory.
_ATTEMPTS = 3


def _versions(frameworks: Iterable[str]) -> dict[str, str]:
    """The packages that decide the results, with their versions here."""
    # Paddle's distribution is named after its build, such as paddlepaddle-gpu.
    builds = {"paddle": ("paddlepaddle", "paddlepaddle-gpu"), "jax": ("jax", "jaxlib")}
    versions = {}
    for name in (name for one in ("opcheck", *frameworks) for name in builds.get(one, (one,))):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _guarded(versions: dict[str, str]) -> Callable[[bytes | None], tuple[str, Any]]:
    """What a worker runs. Being nested, it travels by value, so that it can speak for a worker
    without opcheck; and the scheduler, which unpickles it, needs none. Every task checks, since a
    worker may join at any time."""

    def run(payload: bytes | None) -> tuple[str, Any]:
        for name, wanted in versions.items():
            try:
                found = f"{name} {metadata.version(name)}"
            except metadata.PackageNotFoundError:
                found = f"no {name}"
            if found != f"{name} {wanted}":
                return "refused", f"has {found}, where this machine has {name} {wanted}"
        if payload is None:
            return "done", None
        try:
            function, arguments = pickle.loads(payload)
            return "done", pickle.dumps(function(*arguments), protocol=5)
        except Exception as error:
            return "failed", f"could not do its task: {error}"

    return run


class Cluster:
    """A `Distribute`: it yields one result for each task, in order, whichever workers are lost."""

    def __init__(self, client: Any, address: str, versions: dict[str, str]) -> None:
        self._client, self._address = client, address
        self._run = _guarded(versions)

    def __call__(
        self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], /
    ) -> Iterator[T]:
        from distributed.comm import CommClosedError

        pending: deque[tuple[bytes, Any]] = deque()
        try:
            ahead = _TASKS_AHEAD * self._await_workers()
            for worker, reply in self._client.run(self._run, None, on_error="ignore").items():
                self._unpack(reply, worker)
            for arguments in tasks:
                payload = pickle.dumps((function, arguments), protocol=5)
                pending.append((payload, self._submit(payload)))
                while len(pending) >= ahead:
                    yield self._result(*pending.popleft())
                    ahead = _TASKS_AHEAD * self._await_workers()
            while pending:
                yield self._result(*pending.popleft())
        except (OSError, CommClosedError) as error:
            raise self._gone(summarize(error)) from None

    def _gone(self, why: str) -> UsageError:
        return UsageError(f"lost the scheduler at {self._address}: {why}")

    def _ask(self, question: str) -> Any:
        if self._client.status != "running":
            raise self._gone("the connection is closed")
        asking = getattr(self._client.scheduler, question)
        return self._client.sync(asking, callback_timeout=3 * CONNECT_SECONDS)

    def _await_workers(self) -> int:
        """How many threads the cluster has, once it has any."""
        deadline = time.monotonic() + WORKERLESS_SECONDS
        while not (threads := sum(self._ask("ncores").values())):
            if time.monotonic() > deadline:
                raise UsageError(
                    f"the scheduler at {self._address} has had no worker for "
                    f"{WORKERLESS_SECONDS} s. Start one with: dask worker {self._address}"
                )
            time.sleep(0.2)
        return int(threads)

    def _submit(self, payload: bytes) -> Any:
        if self._client.status != "running":
            raise self._gone("the connection is closed")
        return self._client.submit(self._run, payload, key=f"opcheck-{uuid.uuid4().hex}")

    def _result(self, payload: bytes, future: Any) -> Any:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        lost = 0
        while True:
            try:
                reply = future.result(timeout=2)
            except TimeoutError:
                self._await_workers()
            except (KilledWorker, FutureCancelledError) as error:
                # Dask blames a task that was on several lost workers; ours cannot kill one.
                if (lost := lost + 1) == _ATTEMPTS:
                    raise UsageError(f"a task was lost {lost} times: {summarize(error)}") from None
                future = self._submit(payload)
            else:
                holders = [] if reply[0] == "done" else self._client.who_has([future])[future.key]
                return pickle.loads(self._unpack(reply, next(iter(holders), "that ran a task")))

    def _unpack(self, reply: tuple[str, Any], worker: str) -> Any:
        status, value = reply
        if status == "done":
            return value
        known = self._client.scheduler_info(n_workers=-1)["workers"].get(worker, {})
        name = known.get("name", worker)
        title = worker if name == worker else f"'{name}' ({worker})"
        raise UsageError(f"worker {title} {'is refused: it ' * (status == 'refused')}{value}")


@contextlib.contextmanager
def connect(address: str, *, frameworks: Iterable[str]) -> Iterator[Cluster]:
    """The cluster at an address such as tcp://host:8786, for work with these frameworks."""
    if importlib.util.find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask, which opcheck's 'dask' extra installs")
    if not address.strip():
        raise UsageError("the scheduler's address is empty; write it as tcp://HOST:PORT")
    import distributed  # noqa: F401  # The import sets the level of its logger.

    versions = _versions(frameworks)
    with _quiet():
        try:
            client = _client(address)
        except ValueError as error:
            raise UsageError(f"'{address}' is no scheduler's address: {error}") from None
        except Exception as error:
            raise UsageError(
                f"no Dask scheduler answers at {address}: {summarize(error.__cause__ or error)}"
            ) from None
        try:
            yield Cluster(client, address, versions)
        finally:
            with contextlib.suppress(OSError):
                client.close(timeout=CONNECT_SECONDS)


def _client(address: str) -> Any:
    """Dask's own time limit ends once the port opens, and it waits for ever on a silent one."""
    import distributed

    made: Future[Any] = Future()

    def make() -> None:
        try:
            made.set_result(
                distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            )
        except Exception as error:
            made.set_exception(error)

    thread = threading.Thread(target=make, daemon=True)
    thread.start()
    thread.join(2 * CONNECT_SECONDS)
    if not made.done():
        raise TimeoutError(f"no reply within {2 * CONNECT_SECONDS:g} s")
    return made.result()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each broken connection, and we report those that matter."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="distributed")
            yield
    finally:
        logger.setLevel(level)


class Distribute(Protocol):
    """Runs function(*arguments) elsewhere for each task, and yields the results in order."""

    def __call__(
        self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], /
    ) -> Iterable[T]: ...
