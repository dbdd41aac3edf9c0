"""The parent of one gang. It holds the lease until every descendant is gone, even if accelci is killed."""

from __future__ import annotations

import functools
import os
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from accelci.worker import protocol, uncaught
from accelci.worker.channel import Channel
from accelci.worker.process import leftovers, processes
from accelci.worker.process.children.starter import ForkServerStarter
from accelci.worker.process.sockets import ports_in_use
from accelci.worker.process.stack_dumps import take_activity, take_stacks
from accelci.worker.site.accelci_pids import worker_of

# Ranks that are still running first get SIGINT, so that their `finally` blocks release what they hold.
_UNWIND_SECONDS = 1.0
# A hard kill resets some cards, so processes then get SIGTERM, and this long to obey it.
_TERM_SECONDS = 2.0
# torch's shared-memory manager exits 2 s after its last client.
_CLEANER_SECONDS = 3.0
GRACE_SECONDS = _UNWIND_SECONDS + _TERM_SECONDS
# A process can take many seconds to hand back device memory, but what outlasts this is stuck.
CLEAN_UP_SECONDS = 30.0


class GangParent:
    """Forks a gang's ranks, reports how each ends, and ends all that they leave running."""

    def __init__(self, control: Channel, fork_server: ForkServerStarter | None = None) -> None:
        # Out of the caller's process group, so that killing that group leaves us to clean up.
        os.setpgid(0, 0)
        processes.adopt_orphans()
        self._started = time.time()
        self._control = control
        self._wakeups = processes.Wakeups()
        self._ranks: dict[int, int] = {}
        self._fork_server = fork_server

    def start(self, body: Callable[[], int]) -> None:
        self._ranks[processes.fork(functools.partial(self._as_rank, body))] = len(self._ranks)

    def _as_rank(self, body: Callable[[], int]) -> int:
        self._wakeups.undo()
        self._control.close()
        if self._fork_server:
            self._fork_server.close()
        processes.signal_on_parent_death(signal.SIGKILL)
        return body()

    def keep(self, lease: Sequence[int], scratch: Path | None = None) -> int:
        """Serve the supervisor until the ranks have ended or it hangs up. Then clean up."""
        try:
            self._watch(scratch)
        except Exception as error:
            uncaught.report_crash(error, self._control)
        if self._fork_server:
            self._fork_server.close()  # a process that starts from now on starts cold
        self._sweep(unwind=bool(scratch and self._ranks))
        leftovers.remove(leftovers.held_locks(scratch) if scratch else ())
        # The supervisor takes our hanging up to mean that the devices are free.
        for fd in lease:
            os.close(fd)
        self._control.send(protocol.GangEnded())
        self._control.close()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        return 0

    def _reap(self) -> bool:
        ended, any_left = processes.reap()
        leftovers.remove(leftovers.openmp_files(ended))
        for pid in ended.keys() & self._ranks.keys():
            self._control.send(protocol.RankExited(self._ranks.pop(pid), ended[pid], time.monotonic()))
        return any_left

    def _watch(self, scratch: Path | None) -> None:
        while self._reap() and self._ranks and not self._wakeups.asked_to_stop:
            control, server = self._control.fileno(), self._fork_server
            ready = (
                {control}
                if self._control.has_unread()
                else self._wakeups.wait([control, *(server.fds if server else ())])
            )
            if server and ready - {control}:
                for message in server.attend(self._wakeups):
                    self._control.send(message)
            if control in ready:
                request = self._control.receive()
                if isinstance(request, protocol.DumpStacks):
                    self._control.send(protocol.Stacks(take_stacks(self._ranks, scratch)))
                elif isinstance(request, protocol.ListActivity):
                    self._control.send(take_activity())
                elif isinstance(request, protocol.ListPorts):
                    self._control.send(ports_in_use())
                else:
                    return
        if self._ranks:
            self._control.send(protocol.ParentSignalled())

    def _sweep(self, unwind: bool) -> None:
        """End every descendant, with ever stronger signals.

        Those that clean up after the others are ended last.
        """
        start = last_client = time.monotonic()
        term_at = start + _UNWIND_SECONDS * unwind
        sent: dict[int, int] = {}
        segments: set[Path] = set()
        while self._reap():
            now, alive = time.monotonic(), processes.descendants().keys()
            clients = [pid for pid in alive if not leftovers.is_cleaner(pid)]
            segments |= leftovers.shared_segments(pid for pid in clients if pid not in sent)
            last_client = now if clients else last_client
            if now >= term_at + _TERM_SECONDS:
                processes.send(clients, signal.SIGKILL)
            else:
                number = signal.SIGINT if now < term_at else signal.SIGTERM
                # A proxy would pass the signal on, and its warm child would get it twice.
                due = [pid for pid in clients if sent.get(pid) != number and worker_of(pid) in (0, pid)]
                if number == signal.SIGINT:  # it would end a process before its own handler for SIGTERM ran
                    due = [pid for pid in due if not processes.catches(pid, signal.SIGTERM)]
                processes.send(due, number, signal.SIGCONT)
                sent.update(dict.fromkeys(due, number))
            if not clients:
                leftovers.end_idle_managers(alive, self._started)
            if now >= last_client + _CLEANER_SECONDS:
                processes.send(alive, signal.SIGKILL)
            self._wakeups.wait(timeout=0.1)
        leftovers.remove(segments | leftovers.openmp_files(sent))
