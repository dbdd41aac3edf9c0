"""`accelci exec`: one command under a lease, on the caller's own terminal."""

import os
import signal
import socket
import time
from collections.abc import Sequence

from accelci.errors import unkillable
from accelci.host.devices import Host
from accelci.host.environment import under_lease, without_credentials
from accelci.host.leases import Lease
from accelci.worker.channel import Channel
from accelci.worker.process import processes
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS, GangParent
from accelci.worker.process.rank import replace_process

_SENT_BY_TERMINAL = 0x80  # SI_KERNEL


def run_under(host: Host, lease: Lease, argv: Sequence[str]) -> int:
    """The command's exit code, once it and all that it started are gone."""
    env = under_lease(without_credentials(host.env), host.backend, lease)
    ours, theirs = (Channel(end.detach()) for end in socket.socketpair())
    group = os.getpgrp()

    def command() -> int:
        os.setpgid(0, group)  # back in the terminal's foreground
        for fd in lease.fds:
            os.set_inheritable(fd, True)
        replace_process(argv, env)

    def keep() -> int:
        ours.close()
        keeper = GangParent(theirs)
        keeper.start(command)
        return keeper.keep(lease.fds)

    watched = {signal.SIGCHLD, *(n for n in processes.STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN)}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    processes.adopt_orphans()
    keeper_pid = processes.fork(keep)
    theirs.close()
    lease.release()
    while not os.waitpid(keeper_pid, os.WNOHANG)[0]:
        caught = signal.sigwaitinfo(watched)
        # Ctrl-C has reached the command too, and an interactive one may well carry on.
        typed = caught.si_signo == signal.SIGINT and caught.si_code == _SENT_BY_TERMINAL
        if caught.si_signo != signal.SIGCHLD and not typed:
            ours.close()
            _await_clean_up(keeper_pid)
            return 128 + caught.si_signo
    last_word = ours.receive() or {}
    if "code" not in last_word:  # the keeper was killed, and left its processes to us
        processes.send(processes.descendants(), signal.SIGKILL)
    code: int = last_word.get("code", -signal.SIGKILL)
    return code if code >= 0 else 128 - code


def _await_clean_up(keeper_pid: int) -> None:
    deadline = time.monotonic() + CLEAN_UP_SECONDS
    while not os.waitpid(keeper_pid, os.WNOHANG)[0]:
        if not signal.sigtimedwait({signal.SIGCHLD}, max(0, deadline - time.monotonic())):
            raise unkillable()
