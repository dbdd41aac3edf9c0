"""Finding, signalling and reaping our own descendants, on Linux."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import posix
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MAX_FDS = 253  # in one message
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Make this process a subreaper, so that no descendant can leave its tree by a new session or group."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_on_parent_death(number: int) -> None:
    libc.prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


class Unwind(BaseException):
    """Raised in a fork to unwind its stack to the bottom, where `accelci_boot` calls `body`.

    Tests would otherwise run 15 to 20 frames deep, which slows each stack trace that torch takes. No
    `finally` or `with` may lie between `accelci_boot` and a `fork` whose child raises this.
    """

    def __init__(self, body: Callable[[], NoReturn]) -> None:
        self.body = body
        # The frames must never be freed: their sockets would close descriptors that now belong to the tests.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


def fork(body: Callable[[], int]) -> int:
    """Run `body` in a child that never returns to our caller."""
    if pid := os.fork():
        return pid
    try:
        code = body()
    except Unwind:
        raise
    except BaseException:
        code = 1
        with contextlib.suppress(OSError, ValueError):  # there is nowhere to say it
            traceback.print_exc()
            sys.stderr.flush()
    os._exit(code)


def replace_process(argv: Sequence[str], env: dict[str, str]) -> NoReturn:
    """Run a program in place of this process, or exit as a shell does when it cannot."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), env)
    except OSError as error:
        print(f"accelci: cannot run {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def keep_only_descriptors(wanted: Mapping[int, int]) -> None:
    """Give each descriptor among the values the number that is its key, and close all others."""
    above = max(*wanted, *wanted.values()) + 1
    copies = {number: fcntl.fcntl(fd, fcntl.F_DUPFD, above) for number, fd in wanted.items()}
    for number, fd in copies.items():
        os.dup2(fd, number)
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - wanted.keys():  # noqa: PTH208
        os.closerange(fd, fd + 1)  # raises nothing for the listing's own descriptor, already closed


def read_proc(pid: int, name: str) -> str:
    """Return a file of /proc/PID; empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def read_stat(pid: int, name: str = "stat") -> list[str]:
    """Return the fields of a process's or thread's status, from its state on."""
    return read_proc(pid, name).rpartition(") ")[2].split()


def parent_of(pid: int) -> int:
    """Return a process's parent, or 0 if the process has gone."""
    return sum(map(int, read_stat(pid)[1:2]))


def descendants(skip: Iterable[int] = ()) -> dict[int, int]:
    """Map each living descendant to the child of ours that it stems from."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - thousands of entries
        children.setdefault(parent_of(int(name)), []).append(int(name))
    found = {}
    stack = [(child, child) for child in set(children.get(os.getpid(), ())).difference(skip)]
    while stack:
        pid, root = stack.pop()
        found[pid] = root
        stack += [(child, root) for child in children.pop(pid, ())]
    return found


def catches(pid: int, number: int) -> bool:
    """Whether a process has a handler for a signal."""
    mask = read_proc(pid, "status").partition("SigCgt:")[2].split()[:1]
    return any(int(bits, 16) >> (number - 1) & 1 for bits in mask)


def send(pids: Iterable[int], *numbers: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            for number in numbers:
                posix.kill(pid, number)  # `os.kill` would pass over a warm child's proxy


def changed_children(options: int = 0) -> list[tuple[int, int]]:
    """Return the id and wait status of each child that has ended, or has changed as `options` ask."""
    changed = []
    with contextlib.suppress(ChildProcessError):
        while (change := posix.waitpid(-1, os.WNOHANG | options))[0]:
            changed.append(change)
    return changed


def reap() -> tuple[dict[int, int], bool]:
    """Reap the children that have ended. Returns their exit codes, and whether any child is left."""
    ended = {pid: os.waitstatus_to_exitcode(status) for pid, status in changed_children()}
    try:
        posix.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return ended, False
    return ended, True


def receive_fds(requests: socket.socket) -> list[int]:
    """Receive descriptors from a socket. The list is empty once the sender has hung up."""
    try:
        return socket.recv_fds(requests, 1, _MAX_FDS)[1]
    except OSError:
        return []


class Wakeups:
    """Waits for a readable descriptor, a child's end or a request to stop."""

    def __init__(self) -> None:
        self.asked_to_stop = False
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
        numbers = (signal.SIGCHLD, *STOP_SIGNALS)
        self._previous = {number: signal.signal(number, self._note) for number in numbers}
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def _note(self, number: int, frame: object) -> None:
        self.asked_to_stop |= number in STOP_SIGNALS

    def wait(
        self, fds: Sequence[int] = (), timeout: float | None = None, sockets: Sequence[int] = ()
    ) -> set[int]:
        """Return those of `fds` that are readable, and those of `sockets` whose other end has closed."""
        poller = select.poll()
        for fd in (self._read, *fds):
            poller.register(fd, select.POLLIN)
        for fd in sockets:
            poller.register(fd, select.POLLRDHUP)
        ready = {fd for fd, _ in poller.poll(None if timeout is None else timeout * 1000)}
        if self._read in ready:
            os.read(self._read, 4096)
        return ready - {self._read}

    def undo(self) -> None:
        """Restore the signal handlers and close the pipe. Call in a forked child."""
        signal.set_wakeup_fd(-1)
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        os.close(self._read)
        os.close(self._write)
