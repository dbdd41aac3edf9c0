"""`accelci exec`: one command under a lease, on the caller's own terminal."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Collection, Mapping, Sequence

from accelci.errors import unkillable
from accelci.host.devices import Host
from accelci.host.environment import under_lease, without_credentials, without_launcher
from accelci.host.exec_guard import become_guard, kill_descendants
from accelci.host.leases import Lease
from accelci.worker.channel import Channel
from accelci.worker.process import processes
from accelci.worker.process.gang_parent import CLEAN_UP_SECONDS, GangParent
from accelci.worker.protocol import RankExited

_SENT_BY_TERMINAL = 0x80  # SI_KERNEL
_RENEW_SECONDS = 1.0


def run_under(host: Host, lease: Lease, argv: Sequence[str], variables: Mapping[str, str]) -> int:
    """Run the command, and release the lease once all its processes are gone. Returns its exit code."""
    env = without_launcher(without_credentials({**host.env, **variables}))
    leased = under_lease(env, host.backend, lease)  # in this process, which then holds the caches' slots
    our_end, their_end = socket.socketpair()
    ours = Channel(our_end.detach())
    group = os.getpgrp()

    def command() -> int:
        os.setpgid(0, group)  # back in the terminal's foreground
        for fd in lease.file_fds:  # it may start a sandbox
            os.set_inheritable(fd, True)
        processes.replace_process(argv, leased)

    def gang_parent() -> int:
        parent = GangParent(Channel(their_end.detach()))
        parent.start(command)
        return parent.keep(lease.fds)

    def guard() -> int:
        ours.close()
        become_guard(gang_parent, lease.fds, env)

    stops = {number for number in processes.STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *stops})
    # A shell that has replaced itself with accelci leaves its children to us. They are not ours to end.
    inherited = processes.descendants() if processes.reap()[1] else {}
    processes.adopt_orphans()
    guard_pid = processes.fork(guard)
    their_end.close()
    if stopped_by := _wait_for_end(guard_pid, stops, lease):
        ours.close()
        _wait_for_clean_up(guard_pid)
    # Processes are left only if the guard was killed.
    if not kill_descendants(CLEAN_UP_SECONDS, spare=inherited):
        raise unkillable()
    exits = (each.code for each in iter(ours.receive, None) if isinstance(each, RankExited))
    code = -stopped_by or next(exits, -signal.SIGKILL)
    if code:  # a launcher kills the other ranks when one fails
        lease.note_kill()
    lease.release()
    return code if code >= 0 else 128 - code


def _wait_for_end(guard_pid: int, stops: Collection[int], lease: Lease) -> int:
    """Renew the lease until the guard ends or a signal asks us to stop. Returns that signal, or else 0."""
    # A timer, because `sigtimedwait` returns an undefined signal when it is resumed after Ctrl-Z.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM})
    signal.setitimer(signal.ITIMER_REAL, _RENEW_SECONDS, _RENEW_SECONDS)
    try:
        while not os.waitpid(guard_pid, os.WNOHANG)[0]:
            caught = signal.sigwaitinfo({signal.SIGCHLD, signal.SIGALRM, *stops})
            # Ctrl-C has reached the command too, and an interactive one may well carry on.
            typed = caught.si_signo == signal.SIGINT and caught.si_code == _SENT_BY_TERMINAL
            if caught.si_signo in stops and not typed:
                return caught.si_signo
            if caught.si_signo == signal.SIGALRM:
                with contextlib.suppress(OSError):  # the claims still hold, and the next turn tries again
                    lease.renew()
        return 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _wait_for_clean_up(guard_pid: int) -> None:
    deadline = time.monotonic() + CLEAN_UP_SECONDS
    while not os.waitpid(guard_pid, os.WNOHANG)[0]:
        if not signal.sigtimedwait({signal.SIGCHLD}, max(0, deadline - time.monotonic())):
            raise unkillable()
