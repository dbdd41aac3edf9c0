"""Hands a Python process that has just started over to the gang's fork server, and stays as its proxy.

The proxy is the process that the test started and waits for. It passes on signals, and ends as the warm
child does. If the server declines, this interpreter carries on as if nothing had happened.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import posix
import sys

import accelci_link
import accelci_pids

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from typing import NoReturn

_ORPHAN_CHECK_SECONDS = 0.2
_UNCATCHABLE = (_signal.SIGKILL, _signal.SIGSTOP)
# Parents that are known only to wait for a child, or to signal it. Another may measure or trace it.
_PLAIN_PARENTS = ("sh", "bash", "dash", "busybox", "make", "gmake", "timeout", "xargs", "uv")


def hand_over(folder: str, interpreter: object) -> None:
    """Ask the fork server to run this process's program.

    Returns only if this process has to run it itself.
    """
    if accelci_pids.worker_of(posix.getpid()):  # it has decided, and has called `exec` since
        return
    fds = _inherited_descriptors()
    if interpreter and len(fds) <= accelci_link.MAX_FDS and not any(map(os.isatty, fds)) and _is_plain():
        interrupt = _signal.getsignal(_signal.SIGINT)
        if callable(interrupt):  # KeyboardInterrupt would be a fatal error in here
            _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        try:
            if _suits_parent():
                _ask_server(folder, interpreter, fds)
        except OSError:
            pass  # there is no server to reach, so it starts cold
        _signal.signal(_signal.SIGINT, interrupt)
    accelci_pids.note_worker(posix.getpid(), posix.getpid())


def _inherited_descriptors() -> list[int]:
    found = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            found += [fd] * os.get_inheritable(fd)
        except OSError:
            continue  # the descriptor of the listing itself
    return found


def _is_plain() -> bool:
    """Whether nothing is at work in this process that a fork would lack: coverage, a debugger, a timer."""
    monitoring = getattr(sys, "monitoring", None)
    return not (
        sys.gettrace()
        or sys.getprofile()
        or (monitoring and any(map(monitoring.get_tool, range(6))))
        or sys.flags.inspect
        or sys.flags.verbose
        or sys._xoptions
        or "PYTHONPROFILEIMPORTTIME" in os.environ
        or len(os.listdir("/proc/self/task")) > 1
        or any(_signal.getitimer(_signal.ITIMER_REAL))
        or None in (sys.stdin, sys.stdout, sys.stderr)
    )


def _suits_parent() -> bool:
    """Whether the parent process can work with a warm child.

    Only a Python parent can be given the warm child's id: a shell's `$!` would be the proxy's.
    """
    name = posix.readlink(f"/proc/{posix.getppid()}/exe").rpartition("/")[2]
    # For `&`, a shell ignores SIGINT or, with job control, makes a process group.
    in_background = _signal.getsignal(_signal.SIGINT) == _signal.SIG_IGN or posix.getpgrp() == posix.getpid()
    return name.startswith("python") or (name in _PLAIN_PARENTS and not in_background)


def _ask_server(folder: str, interpreter: object, fds: list[int]) -> None:
    with open("/proc/self/cmdline", "rb") as file:
        command = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    posix.umask(umask := posix.umask(0))
    request = {
        "pid": posix.getpid(),
        "interpreter": interpreter,
        "executable": sys.executable,
        "command": command,
        "argv": sys.argv,
        "path": sys.path,
        "safe_path": bool(getattr(sys.flags, "safe_path", False)),
        "env": dict(os.environ),
        "cwd": posix.getcwd(),
        "fds": fds,
        "umask": umask,
        "is_unbuffered": sys.stdout.write_through,  # type: ignore[union-attr]
        "ignored": [n for n in _signal.valid_signals() if _signal.getsignal(n) == _signal.SIG_IGN],
        "blocked": list(_signal.pthread_sigmask(_signal.SIG_BLOCK, ())),
        "group": 0 if posix.getpgrp() == posix.getpid() else posix.getpgrp(),
    }
    link = accelci_link.open_server(folder, as_client=True)
    try:
        accelci_link.send(link, ("start", request), fds)
        kind, worker = accelci_link.receive(link)[0] or ("", 0)
        if kind == "begun" and accelci_pids.note_worker(posix.getpid(), worker):
            _stand_in_for(worker, link)
    finally:
        link.close()


def _stand_in_for(worker: int, link: socket) -> NoReturn:
    def forward(number: int, frame: object = None) -> None:
        try:
            posix.kill(worker, number)
        except OSError:
            return  # it has ended, and its status is on its way

    status = None
    try:
        for number in _signal.valid_signals().difference(_UNCATCHABLE):
            _signal.signal(number, forward)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        posix.closerange(0, link.fileno())  # or the reader of a pipe would wait for us too
        posix.closerange(link.fileno() + 1, posix.sysconf("SC_OPEN_MAX"))
        if posix.getpgrp() != posix.getpid():
            posix.setpgid(0, 0)  # the warm child has taken our place, and would get the group's signals twice
        parent = posix.getppid()
        accelci_link.send(link, "go")
        import select

        ended = select.poll()
        ended.register(link, select.POLLIN)
        while not ended.poll(1000 * _ORPHAN_CHECK_SECONDS):
            if posix.getppid() != parent and (number := accelci_pids.death_signal(worker)):
                parent = posix.getppid()
                posix.kill(worker, number)
        _, status = accelci_link.receive(link)[0] or ("", None)
    finally:
        if status is None:  # its template was killed, so we would never hear how it ends
            forward(_signal.SIGKILL)
        _end_with(-_signal.SIGKILL if status is None else status)


def _end_with(status: int) -> NoReturn:
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status not in _UNCATCHABLE:
            _signal.signal(-status, _signal.SIG_DFL)
        posix.kill(posix.getpid(), -status)
    posix._exit(status & 0xFF)
