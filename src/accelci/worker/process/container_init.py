"""The first process of a job's container. It starts zygotes for the supervisor, and ends when that does."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shutil
import signal
import socket
from pathlib import Path

from accelci.worker.channel import Channel
from accelci.worker.process import processes
from accelci.worker.protocol import ContainerReady, StartZygote

_CAP_DAC_OVERRIDE = 1
_CAPABILITY_VERSION = 0x20080522
_PR_SET_KEEPCAPS = 8
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2


def main(address: str, *caches: str) -> None:
    for cache in caches:  # the engine gives a new one to root, and pip asks before it writes
        with contextlib.suppress(OSError):
            Path(cache).chmod(0o777)
    requests = socket.socket(socket.AF_UNIX)
    os.chdir(Path(address).parent)  # a socket's path must be short
    requests.connect(Path(address).name)
    _become(Path().stat())
    supervisor = Channel(os.dup(requests.fileno()))
    supervisor.send(ContainerReady(dict(os.environ), "python" if shutil.which("python") else "python3"))
    supervisor.close()
    processes.adopt_orphans()
    wakeups = processes.Wakeups()
    zygotes = []
    while not wakeups.asked_to_stop:
        if wakeups.wait([requests.fileno()]):
            fds = processes.receive_fds(requests)
            if not fds:
                break
            zygotes.append(processes.fork(functools.partial(_start, fds, wakeups)))
            for fd in fds:
                os.close(fd)
        ended, _ = processes.reap()
        zygotes = [pid for pid in zygotes if pid not in ended]
    requests.close()  # after `docker stop`, this tells the supervisor at once
    # Our exit kills the whole container, so the gangs' parents get to end their ranks first.
    processes.send(zygotes, signal.SIGTERM)
    while processes.reap()[1]:
        wakeups.wait()


def _become(owner: os.stat_result) -> None:
    """Take the runner's identity, so that new files are the runner's.

    Of root's powers, keep only that of writing anywhere: `setup` must be able to install into the image.
    The owner is read from a mounted folder, since a rootless engine renumbers users.
    """
    if os.getuid() == owner.st_uid:
        return
    libc = processes.libc
    libc.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setgroups([group for group in os.getgroups() if group])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
    kept = [1 << _CAP_DAC_OVERRIDE] * 3  # effective, permitted, inheritable
    libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)(*kept))
    libc.prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_DAC_OVERRIDE, 0, 0)


def _start(fds: list[int], wakeups: processes.Wakeups) -> int:
    """`fds` are the zygote's socket, on which its command comes first, and its output."""
    wakeups.undo()
    command = Channel(os.dup(fds[0])).expect(StartZygote)
    if command is None:
        return 1
    for number, fd in enumerate((fds[0], fds[1], fds[1])):
        os.dup2(fd, number)
    for fd in fds:
        os.close(fd)
    os.chdir(command.cwd)
    return processes.replace_process(command.argv, command.env)
