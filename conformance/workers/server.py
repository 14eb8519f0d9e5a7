"""The far side of a worker: a process that imports a framework once and forks workers from it.

A fork takes milliseconds where an import takes seconds, so a crash costs little. The server runs
no framework code, and so has no threads and no GPU context that a fork would break.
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


def _work(channel: Connection) -> None:
    """Answer each (function, arguments) with (True, result), or (False, (error, traceback))."""
    while True:
        try:
            request = channel.recv_bytes()
        except EOFError:
            return
        try:
            function, arguments = pickle.loads(request)
            reply = pickle.dumps((True, function(*arguments)), protocol=5)
        except Exception as error:
            ours = type(error).__module__.startswith("opcheck.")
            reply = pickle.dumps((False, (error if ours else None, traceback.format_exc())))
        channel.send_bytes(reply)


def _become_worker(channel: int, log: int, context: dict[str, Any]) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)  # Whatever the kernel starts dies with the group.
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.set_inheritable(channel, False)
        os.chdir(context["cwd"])
        sys.path[:] = context["path"]
        sys.dont_write_bytecode = context["dont_write_bytecode"]
        os.environ.update(context["environ"])
        for name in context["unset"]:
            os.environ.pop(name, None)
        importlib.invalidate_caches()
        faulthandler.disable()
        _work(Connection(channel))
        status = 0
    finally:
        os._exit(status)


def _kill(pid: int) -> None:
    for send in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)


def _preload(modules: list[str]) -> None:
    for module in modules:
        # The worker imports it again, and its error is the one that reaches the user.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    gc.freeze()  # Workers then neither scan nor copy the framework's objects.


def serve(descriptor: int) -> None:
    """Obey the parent until it closes the socket or dies; then end every worker."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()
    control = Connection(os.dup(descriptor))
    carrier = socket.socket(fileno=descriptor)
    children: set[int] = set()
    try:
        while True:
            verb, argument = control.recv()
            if verb == "preload":
                _preload(argument)
            elif verb == "fork":
                _, (channel, log), _, _ = socket.recv_fds(carrier, 1, 2)
                pid = os.fork()
                if pid == 0:
                    control.close()
                    carrier.close()
                    gc.enable()
                    _become_worker(channel, log, argument)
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
