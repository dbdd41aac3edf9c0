"""A warm interpreter: imports torch once, then forks a keeper for each gang that the supervisor asks for.

It never starts the driver and never imports the user's code, so each fork is free to take another mask.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import platform
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from accelci.worker.channel import Channel, Json
from accelci.worker.process import processes, rank
from accelci.worker.process.gang_parent import GangParent


def main(device_type: str, *preload: str) -> None:
    """Standard input is the socket to the supervisor."""
    # An import can hang in a sick driver, where we would never notice the supervisor hanging up.
    processes.signal_on_parent_death(signal.SIGKILL)
    supervisor = Channel(os.dup(0))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    with _noting_variables() as variables:
        for name in preload:
            # The rank that needs the module imports it again, and reports the error.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
    gc.freeze()
    gc.enable()
    processes.signal_on_parent_death(0)
    started = _driver_started(device_type)
    supervisor.send("Warm", software=_software(preload), driver_started=started, variables=sorted(variables))
    _serve(socket.socket(fileno=os.dup(supervisor.fileno())), supervisor)
    os._exit(0)


@contextlib.contextmanager
def _noting_variables() -> Iterator[set[str]]:
    """The environment variables that Python code looks up. A fork is too late to set those."""
    names: set[str] = set()
    look_up = os._Environ.__getitem__

    def noting(environ: os._Environ[str], name: str) -> str:
        names.add(os.fsdecode(name))
        return look_up(environ, name)

    os._Environ.__getitem__ = noting  # type: ignore[method-assign,assignment]
    try:
        yield names
    finally:
        os._Environ.__getitem__ = look_up  # type: ignore[method-assign]


def _software(modules: tuple[str, ...]) -> dict[str, str]:
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in modules}
    return {"python": platform.python_version(), **{name: str(v) for name, v in versions.items() if v}}


def _driver_started(device_type: str) -> bool:
    module = getattr(sys.modules.get("torch"), device_type, None)
    return device_type != "cpu" and bool(getattr(module, "is_initialized", bool)())


def _serve(requests: socket.socket, supervisor: Channel) -> None:
    supervisor.close()
    processes.adopt_orphans()
    wakeups = processes.Wakeups()
    keepers: set[int] = set()
    listening = [requests.fileno()]
    strays = False
    while True:
        ended, any_left = processes.reap()
        # A keeper that was killed leaves its gang to us.
        strays |= any(ended[pid] for pid in keepers & ended.keys())
        keepers -= ended.keys()
        if strays:
            orphans = processes.descendants(skip=keepers)
            processes.send(orphans, signal.SIGKILL)
            strays = bool(orphans)
        if not any_left and (wakeups.asked_to_stop or not listening):
            return
        if wakeups.wait(listening, 0.05 if strays else None):
            fds = processes.receive_fds(requests)
            if not fds:
                listening = []
                continue
            keepers.add(processes.fork(functools.partial(_keep_gang, fds, requests, wakeups)))
            for fd in fds:
                os.close(fd)


def _keep_gang(fds: list[int], requests: socket.socket, wakeups: processes.Wakeups) -> int:
    """`fds` are the control socket, an output pipe and a channel for each rank, then the lease."""
    wakeups.undo()
    requests.close()
    control = Channel(fds[0])
    spec = control.receive()
    if spec is None:
        return 0
    size = len(spec["rank_env"])
    rank_fds, lease = fds[1 : 1 + 2 * size], fds[1 + 2 * size :]
    listener = _listen(spec)
    keeper = GangParent(control)
    for number in range(size):
        own = rank_fds[2 * number : 2 * number + 2]
        others = [fd for fd in (*rank_fds, listener) if fd is not None and fd not in own]
        keeper.start(functools.partial(rank.start, spec, number, own, others))
    for output in rank_fds[::2]:
        # With no reader left once accelci is killed, a rank's clean-up would die at its first print.
        with contextlib.suppress(OSError):
            os.open(f"/proc/self/fd/{output}", os.O_RDONLY | os.O_NONBLOCK)
    for fd in rank_fds:
        os.close(fd)
    store = None if listener is None else _host_store(spec["store_port"], listener)
    code = keeper.keep(lease, Path(spec["scratch"]))
    del store
    return code


def _listen(spec: Json) -> int | None:
    """Like torchrun's agent, host the ranks' store: a rank that finds no server backs off for a second."""
    if not spec.get("store_port"):
        return None
    try:
        listener = socket.create_server(("127.0.0.1", spec["store_port"]), backlog=128).detach()
    except OSError:
        return None  # rank 0 will try, and say what is wrong
    spec["env"]["TORCHELASTIC_USE_AGENT_STORE"] = "True"
    return listener


def _host_store(port: int, listener: int) -> object:
    from torch.distributed import TCPStore

    return TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener, use_libuv=False
    )
