"""A process that has imported libraries, and forks children and further templates."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from accelci.worker.process import processes
from accelci.worker.process.children import child
from accelci.worker.process.children.request import Request
from accelci.worker.process.preloading import extending
from accelci.worker.process.preloading.inputs import Surroundings
from accelci.worker.process.preloading.store import PRELOADED
from accelci.worker.site import accelci_link

MODULE = __name__.removeprefix("accelci.worker.process.")


@dataclass
class _Proxy:
    """The process that a test has started, and that waits to hear how its warm child ends."""

    pid: int
    link: socket.socket
    is_stopped: bool = False


class _ToServer:
    """Tells the server how a new template's imports go."""

    def __init__(self, server: socket.socket) -> None:
        self._server = server

    def begin(self, step: str) -> None:
        accelci_link.send(self._server, ("begun", (os.getpid(), step)))

    def give_up(self, verdict: extending.Verdict, reason: str) -> NoReturn:
        accelci_link.send(self._server, (verdict.value, reason))
        os._exit(0)


def main(link: str) -> NoReturn:
    """The entry of a new interpreter, for children that no other template suits."""
    server = socket.socket(fileno=int(link))
    extending.import_torch(_ToServer(server))
    accelci_link.send(server, ("ready", summary()))
    os._exit(serve(server))


def summary(steps: Sequence[str] = ()) -> object:
    """Describe this process to the server. `steps` are the imports that it has just made."""
    interpreter = sys.modules["accelci_interpreter"].description
    return interpreter, [tuple(each) for each in PRELOADED.accesses], list(sys.modules), list(steps)


def serve(server: socket.socket) -> int:
    """Obey the server until it hangs up, and then wait for the children."""
    wakeups = processes.Wakeups()
    proxies: dict[int, _Proxy] = {}  # of each child
    is_serving = True
    while is_serving or proxies:
        ready = wakeups.wait(
            [server.fileno()] * is_serving, None, [each.link.fileno() for each in proxies.values()]
        )
        _report_changes(proxies, ready)
        if server.fileno() in ready:
            is_serving = _obey(server, proxies, wakeups)
    return 0


def _report_changes(proxies: dict[int, _Proxy], hung_up: set[int]) -> None:
    """Make each proxy stop, continue and end with its child, and kill a child whose proxy was killed."""
    for pid, status in processes.changed_children(os.WUNTRACED | os.WCONTINUED):
        if pid not in proxies:  # a template
            continue
        if os.WIFSTOPPED(status) or os.WIFCONTINUED(status) or proxies[pid].is_stopped:
            proxies[pid].is_stopped = os.WIFSTOPPED(status)
            processes.send([proxies[pid].pid], signal.SIGSTOP if os.WIFSTOPPED(status) else signal.SIGCONT)
        if os.WIFEXITED(status) or os.WIFSIGNALED(status):
            with (
                proxies.pop(pid).link as link,
                contextlib.suppress(OSError),
            ):  # the proxy may have been killed
                accelci_link.send(link, ("ended", os.waitstatus_to_exitcode(status)))
    for pid in [pid for pid, proxy in proxies.items() if proxy.link.fileno() in hung_up]:
        processes.send([pid], signal.SIGKILL)
        proxies.pop(pid).link.close()


def _obey(server: socket.socket, proxies: dict[int, _Proxy], wakeups: processes.Wakeups) -> bool:
    """Carry out one order. Returns False once the server has gone."""
    order, fds = accelci_link.receive(server)
    if order is None:
        return False
    kind, content = order
    link = socket.socket(fileno=fds[0])

    def in_fork() -> int:
        wakeups.undo()
        for each in (server, *(proxy.link for proxy in proxies.values())):
            each.close()
        if kind == "start":
            request, sys.path[:] = content
            child.run(Request(*request), link, fds[1:])
        seen, sys.path[:], steps, is_own = content
        loading = extending.extend(_ToServer(link), Surroundings(*seen), steps, is_own)
        accelci_link.send(link, ("ready", summary(loading)))
        return serve(link)

    pid = processes.fork(in_fork)
    for fd in fds[1:]:
        os.close(fd)
    if kind == "start":
        proxies[pid] = _Proxy(Request(*content[0]).pid, link)
    else:
        link.close()
    return True
