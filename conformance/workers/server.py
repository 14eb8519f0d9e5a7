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
import pickle
import resource
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from opcheck.conformance.workers.compiling import Watcher


def command(entry: str, descriptor: int) -> list[str]:
    """What runs `serve` or `work` on a socket, in a new interpreter with this one's path."""
    start = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import {entry}"
    return [sys.executable, "-c", f"{start}; {entry}(int(sys.argv[1]))", str(descriptor), *sys.path]


def work(descriptor: int) -> None:
    """Answer each request with (True, result), or (False, (error, traceback))."""
    os.set_inheritable(descriptor, False)
    channel = Connection(descriptor)
    watcher = Watcher(channel.send_bytes)
    while True:
        try:
            request = channel.recv_bytes()
        except EOFError:
            return
        try:
            function, arguments, may_compile = pickle.loads(request)
            with watcher.watching() if may_compile else contextlib.nullcontext():
                reply = pickle.dumps((True, function(*arguments)), protocol=5)
        except Exception as error:
            ours = type(error).__module__.startswith("opcheck.")
            reply = pickle.dumps((False, (error if ours else None, traceback.format_exc())))
        channel.send_bytes(reply)


def _become_worker(channel: int, log: int, context: dict[str, Any], *, afresh: bool) -> NoReturn:
    status = 1
    try:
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
        if afresh:
            os.set_inheritable(channel, True)
            python, *arguments = command("work", channel)
            os.execv(python, [python, *["-B"] * sys.dont_write_bytecode, *arguments])
        importlib.invalidate_caches()
        faulthandler.disable()
        work(channel)
        status = 0
    finally:
        os._exit(status)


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


def serve(descriptor: int) -> None:
    """Obey the parent until it closes the socket or dies; then end every worker."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()
    control = Connection(os.dup(descriptor))
    descriptors = socket.socket(fileno=descriptor)
    children: set[int] = set()
    can_fork = True
    try:
        while True:
            verb, argument = control.recv()
            if verb == "preload":
                can_fork &= _preload(argument)
            elif verb == "fork":
                _, (channel, log), _, _ = socket.recv_fds(descriptors, 1, 2)
                pid = os.fork()
                if pid == 0:
                    control.close()
                    descriptors.close()
                    gc.set_threshold(20_000)  # Tracing a graph makes objects by the million.
                    gc.enable()
                    _become_worker(channel, log, argument, afresh=not can_fork)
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
            os.waitpid(pid, 0)
        os._exit(0)
