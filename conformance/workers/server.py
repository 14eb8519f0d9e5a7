"""The far side of a worker: a process that imports a framework once and forks workers from it.

A fork takes milliseconds where an import takes seconds, so a crash costs little. The server runs
no framework code, and so has no threads and no GPU context that a fork would break. Where the
import alone starts CUDA, a preloaded module sets `SURVIVES_FORK = False`, and each worker then
starts as a new interpreter.
"""

import contextlib
import faulthandler
import gc
import importlib
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from opcheck.conformance.workers.channel import Channel
from opcheck.conformance.workers.compiling import Watcher


def command(entry: str, descriptor: int) -> list[str]:
    """What runs `serve` or `work` on a socket, in a new interpreter with this one's path."""
    start = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import {entry}"
    return [sys.executable, "-c", f"{start}; {entry}(int(sys.argv[1]))", str(descriptor), *sys.path]


is_worker = False
"""Whether this process is one, and not the user's own."""


def work(descriptor: int) -> None:
    """Answer each request with (result, None, ""), or (None, error, traceback)."""
    global is_worker
    is_worker = True
    os.set_inheritable(descriptor, False)
    channel = Channel(socket.socket(fileno=descriptor))
    watcher = Watcher(channel.send)
    while True:
        try:
            function, arguments, may_compile = channel.receive()
            with watcher.watching() if may_compile else contextlib.nullcontext():
                result = function(*arguments)
            channel.send((result, None, ""))
            del arguments, result
        except Exception as error:  # Once the parent is gone this raises too, and ends the worker.
            ours = type(error).__module__.startswith("opcheck.")
            channel.send((None, error if ours else None, traceback.format_exc()))


def _work_afresh(descriptor: int) -> None:
    os.set_inheritable(descriptor, True)
    python, *arguments = command("work", descriptor)
    os.execv(python, [python, *["-B"] * sys.dont_write_bytecode, *arguments])


def _become_worker(log: int, context: dict[str, Any]) -> None:
    gc.set_threshold(20_000)  # Tracing a graph makes objects by the million.
    gc.enable()
    os.setpgid(0, 0)  # Whatever the kernel starts dies with the group.
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.chdir(context["cwd"])
    sys.path[:] = context["path"]
    sys.dont_write_bytecode = context["dont_write_bytecode"]
    os.environ.update(context["environ"])
    for name in context["unset"]:
        os.environ.pop(name, None)
    importlib.invalidate_caches()
    faulthandler.disable()


def _kill(pid: int) -> None:
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def _preload(modules: list[str]) -> bool:
    """Returns whether a fork can use what they have started."""
    for module in modules:
        # The worker imports it again, and its error is the one that reaches the user.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    gc.freeze()  # Workers then neither scan nor copy the framework's objects.
    return all(getattr(sys.modules.get(module), "SURVIVES_FORK", True) for module in modules)


def serve(descriptor: int, run: Callable[[int], None] = work) -> NoReturn:
    """Obey the parent until it closes the socket or dies; then end every worker."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()
    control = Channel(socket.socket(fileno=descriptor))
    children: set[int] = set()
    try:
        while True:
            verb, argument = control.receive()
            if verb == "path":
                sys.path[:] = argument
            elif verb == "preload":
                run = run if _preload(argument) else _work_afresh
            elif verb == "fork":
                _, (channel, log), _, _ = socket.recv_fds(control.socket, 1, 2)
                pid = os.fork()
                if pid == 0:
                    try:
                        control.socket.close()
                        _become_worker(log, argument)
                        run(channel)
                    finally:
                        os._exit(1)
                children.add(pid)
                os.close(channel)
                os.close(log)
                control.send(pid)
            else:
                # A worker is reaped here alone, so its id cannot pass to another process before.
                _kill(argument)
                children.discard(argument)
                control.send(os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1]))
    except (EOFError, OSError):
        pass
    finally:
        for pid in children:
            _kill(pid)
        for pid in children:
            os.waitpid(pid, 0)
        os._exit(0)
