"""A dispatch mode holds for one thread. This takes it along to those that work for a kernel."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from threading import Thread
from typing import Any

from opcheck.conformance.toolchains.fallback.patching import replaced


@contextmanager
def within(context: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """Each thread that starts meanwhile runs in the context, as does each job for an older pool."""
    start, submit = Thread.start, ThreadPoolExecutor.submit

    def inside(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            with context():
                return function(*args, **kwargs)

        return run

    def start_inside(thread: Any) -> None:
        thread.run = inside(thread.run)
        start(thread)

    def submit_inside(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, inside(function), *args, **kwargs)

    with (
        replaced(Thread, "start", start_inside),
        replaced(ThreadPoolExecutor, "submit", submit_inside),
    ):
        yield
