"""A warm interpreter: imports torch once, then forks a parent for each gang that the supervisor asks for.

It never starts the driver and never imports the user's code, so each fork is free to take another mask.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import platform
import signal
import socket
import stat
import sys
from pathlib import Path
from typing import NoReturn

from accelci.worker import uncaught
from accelci.worker.channel import Channel
from accelci.worker.emulation.gaps import NotEmulated
from accelci.worker.process import exits, leftovers, processes, rank
from accelci.worker.process.children.starter import ForkServerStarter
from accelci.worker.process.gang_parent import GangParent
from accelci.worker.process.preloading import inputs
from accelci.worker.process.preloading.recorder import recording_root
from accelci.worker.process.preloading.store import PRELOADED
from accelci.worker.protocol import ExtendZygote, StartGang, ZygoteReady
from accelci.worker.registry import AGENT_STORE_VARIABLE
from accelci.worker.site.accelci_watch import WARM_VARIABLE


def main(device_type: str, read_late: str = "", *preload: str) -> None:
    """Import the `preload` modules, then fork a gang parent for each request.

    Standard input is the socket to the supervisor. A fork may change the `read_late` variables.
    """
    # An import can hang in a sick driver, where we would never notice the supervisor hanging up.
    processes.signal_on_parent_death(signal.SIGKILL)
    supervisor = Channel(os.dup(0))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    with recording_root(read_late.split(",")):
        for name in preload:
            # The rank that needs the module imports it again, and reports the error.
            with contextlib.suppress(Exception, NotEmulated):
                importlib.import_module(name)
    exits.note_native_libraries()
    processes.signal_on_parent_death(0)
    _announce_and_serve(supervisor, _software(preload), _driver_started(device_type))


def _announce_and_serve(supervisor: Channel, software: dict[str, str], driver_started: bool) -> NoReturn:
    variables = {access.name for access in PRELOADED.accesses if access.kind == inputs.READ}
    supervisor.send(ZygoteReady(software, driver_started, sorted(variables)))
    _serve(socket.socket(fileno=os.dup(supervisor.fileno())), supervisor)
    leftovers.remove(leftovers.openmp_files([os.getpid()]))
    os._exit(0)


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
    parents: set[int] = set()
    listening = [requests.fileno()]
    strays = False
    while True:
        ended, any_left = processes.reap()
        leftovers.remove(leftovers.openmp_files(ended))
        # A gang's parent that was killed leaves its gang to us.
        strays |= any(ended[pid] for pid in parents & ended.keys())
        parents -= ended.keys()
        if strays:
            orphans = processes.descendants(skip=parents)
            processes.send(orphans, signal.SIGKILL)
            strays = bool(orphans)
        if not any_left and (wakeups.asked_to_stop or not listening):
            return
        if wakeups.wait(listening, 0.05 if strays else None):
            fds = processes.receive_fds(requests)
            if not fds:
                listening = []
                continue
            parents.add(processes.fork(functools.partial(_become_gang_parent, fds, requests, wakeups)))
            for fd in fds:
                os.close(fd)


def _become_gang_parent(fds: list[int], requests: socket.socket, wakeups: processes.Wakeups) -> int:
    """Run one gang as its parent, or become an extended zygote if the supervisor asks for that.

    `fds` are the control socket, an output pipe and a channel for each rank, then the lease.
    """
    wakeups.undo()
    requests.close()
    control = Channel(fds[0])
    try:
        spec = control.receive()
        if isinstance(spec, ExtendZygote):
            from accelci.worker.process.extended_zygote import extend

            extend(spec, control)
            _announce_and_serve(control, {}, driver_started=False)
        return _run_gang(spec, control, fds) if isinstance(spec, StartGang) else 0
    except Exception as error:
        uncaught.report_crash(error, control)
        return 1


def _run_gang(spec: StartGang, control: Channel, fds: list[int]) -> int:
    size = len(spec.rank_env)
    rank_fds, lease = fds[1 : 1 + 2 * size], fds[1 + 2 * size :]
    for fd in lease:
        if stat.S_ISDIR(os.fstat(fd).st_mode):  # it would lead out of a sandbox that a test starts
            os.set_inheritable(fd, False)
    listener = _listen(spec)
    is_warm = spec.env.get(WARM_VARIABLE)
    parent = GangParent(control, ForkServerStarter(spec.scratch, "torch" in sys.modules) if is_warm else None)
    for number in range(size):
        own = rank_fds[2 * number : 2 * number + 2]
        others = [fd for fd in (*rank_fds, listener) if fd is not None and fd not in own]
        parent.start(functools.partial(rank.start, spec, number, own, others))
    for output in rank_fds[::2]:
        # With no reader left once accelci is killed, a rank's clean-up would die at its first print.
        with contextlib.suppress(OSError):
            os.open(f"/proc/self/fd/{output}", os.O_RDONLY | os.O_NONBLOCK)
    for fd in rank_fds:
        os.close(fd)
    store = None if listener is None else _host_store(spec.store_port, listener)
    code = parent.keep(lease, Path(spec.scratch))
    del store
    return code


def _listen(spec: StartGang) -> int | None:
    """Open the port of the ranks' store before they start, as torchrun's agent does.

    A rank that finds no server waits a second before it tries again.
    """
    if not spec.store_port:
        return None
    try:
        listener = socket.create_server(("127.0.0.1", spec.store_port), backlog=128).detach()
    except OSError:
        return None  # rank 0 will try, and say what is wrong
    spec.env[AGENT_STORE_VARIABLE] = "True"
    return listener


def _host_store(port: int, listener: int) -> object:
    from torch.distributed import TCPStore

    return TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener, use_libuv=False
    )
