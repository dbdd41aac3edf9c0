"""The first process of a job's container. It starts zygotes for the supervisor, and ends when that does."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from accelci.worker.channel import Channel
from accelci.worker.process import ownership, processes
from accelci.worker.protocol import ContainerReady, StartZygote

_CAP_DAC_OVERRIDE = 1
_CAPABILITY_VERSION = 0x20080522
_PR_SET_KEEPCAPS = 8
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2


def main(address: str, settings_json: str) -> None:
    settings = json.loads(settings_json)
    for cache in settings["caches"]:  # the engine gives a new one to root, and pip asks before it writes
        with contextlib.suppress(OSError):
            Path(cache).chmod(0o777)
    requests = socket.socket(socket.AF_UNIX)
    os.chdir(Path(address).parent)  # a socket's path must be short
    requests.connect(Path(address).name)
    owner, written_by_root = Path().stat(), settings["written_by_root"]
    ownership.add_account(owner)
    become = functools.partial(_become, owner, settings["capabilities"])
    if not written_by_root:  # otherwise each zygote does, except that of `setup`
        become()
    hand_over = functools.partial(ownership.hand_over, written_by_root, owner)
    supervisor = Channel(os.dup(requests.fileno()))
    files = [str(path) for pattern in ("*", "dri/*", "accel/*") for path in Path("/dev").glob(pattern)]
    supervisor.send(
        ContainerReady(dict(os.environ), "python" if shutil.which("python") else "python3", files)
    )
    supervisor.close()
    processes.adopt_orphans()
    wakeups = processes.Wakeups()
    zygotes = []
    while not wakeups.asked_to_stop:
        if wakeups.wait([requests.fileno()]):
            fds = processes.receive_fds(requests)
            if not fds:
                break
            zygotes.append(processes.fork(functools.partial(_start, fds, wakeups, become, hand_over)))
            for fd in fds:
                os.close(fd)
        ended, _ = processes.reap()
        zygotes = [pid for pid in zygotes if pid not in ended]
    requests.close()  # after `docker stop`, this tells the supervisor at once
    # Our exit kills the whole container, so the gangs' parents get to end their ranks first.
    processes.send(zygotes, signal.SIGTERM)
    while processes.reap()[1]:
        wakeups.wait()


def _become(owner: os.stat_result, added: Sequence[int]) -> None:
    """Take the runner's identity, so that new files are the runner's.

    Of root's powers, keep those that the target adds, and that of writing anywhere: `setup` must be able
    to install into the image.
    The owner is read from a mounted folder, since a rootless engine renumbers users.
    """
    if os.getuid() == owner.st_uid:
        return
    libc = processes.libc
    libc.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setgroups([group for group in os.getgroups() if group])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
    kept = {_CAP_DAC_OVERRIDE, *added}
    high, low = divmod(sum(1 << number for number in kept), 2**32)
    sets = [low] * 3 + [high] * 3  # effective, permitted, inheritable
    libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)(*sets))
    for number in kept:
        libc.prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number, 0, 0)


def _start(
    fds: list[int], wakeups: processes.Wakeups, become: Callable[[], None], hand_over: Callable[[float], None]
) -> int:
    """Become a zygote, in a fork of the container's first process.

    `fds` are the zygote's socket, on which its command comes first, and its output.
    """
    wakeups.undo()
    command = Channel(os.dup(fds[0])).expect(StartZygote)
    if command is None:
        return 1
    for number, fd in enumerate((fds[0], fds[1], fds[1])):
        os.dup2(fd, number)
    for fd in fds:
        os.close(fd)
    os.chdir(command.cwd)
    if command.as_root:
        return _run_as_root(command, hand_over)
    become()
    return processes.replace_process(command.argv, command.env)


def _run_as_root(command: StartZygote, hand_over: Callable[[float], None]) -> int:
    """Run a zygote as root, then give the files that it made to the runner's user.

    Its socket closes only once that is done.
    """
    started = time.time() - 1  # a file system's clock is coarser
    # With this, git trusts a checkout that belongs to the runner's user.
    env = {**command.env, "SUDO_UID": str(Path().stat().st_uid)}
    processes.adopt_orphans()
    wakeups = processes.Wakeups()

    def run() -> int:
        wakeups.undo()
        return processes.replace_process(command.argv, env)

    running = {processes.fork(run)}
    while True:
        ended, any_left = processes.reap()
        running -= ended.keys()
        if not any_left:
            break
        if wakeups.asked_to_stop:
            processes.send(running, signal.SIGTERM)
        wakeups.wait(timeout=1)
    hand_over(started)
    return 0
