"""Waits until a driver has released what an ended process held: memory, or the collective library."""

import asyncio
from collections.abc import Awaitable, Callable

from accelci.backends.masks import device_ids
from accelci.execution.diagnosis.causes import DRIVER_BUSY, OUT_OF_MEMORY
from accelci.execution.gangs.probes import Findings
from accelci.execution.waiting import now
from accelci.host.devices import Host
from accelci.host.leases import Lease
from accelci.worker.failure_kinds import Step

_FIRST_PAUSE_SECONDS = 0.25
# A failed probe may itself have to be killed, after which CANN asks for a wait of 10 s.
_LONGEST_PAUSE_SECONDS = 12.0
# Shares of a device's memory: what an idle one may show at first, and how far that may rise.
_IDLE = 0.4
_SLACK = 0.1


class Recovery:
    """Repeats a probe while it finds resources of an ended process.

    It owns the record of idle devices' memory.
    """

    def __init__(self, host: Host, say: Callable[[str], None]) -> None:
        self.frees_late = False  # the driver has freed memory late, so each gang now waits for a probe
        self._host = host
        self._say = say
        self._idle_use: dict[str, float] = {}

    async def until_ready(
        self, probe: Callable[[], Awaitable[Findings]], lease: Lease, deadline: float, after_kill: bool
    ) -> Findings:
        """Probe again while the obstacle is one that may go away by itself, until the deadline."""
        pause, awaited = _FIRST_PAUSE_SECONDS, ""
        lacked_memory = False
        while True:
            was_shared, found = lease.is_shared, await probe()
            if was_shared or lease.is_shared:  # so what is in use may be a running test's
                return found
            lacks_memory = self._lacks_memory(found, lease)
            self.frees_late |= lacked_memory and not lacks_memory and bool(found.used)
            if not (lacks_memory or _is_busy(found, after_kill)) or now() >= deadline:
                break
            if not awaited:
                awaited = "free their memory" if lacks_memory else "recover from a process that was killed"
                self._say(f"for devices {device_ids(lease.devices)} to {awaited}")
            await asyncio.sleep(min(pause, deadline - now()))
            pause, lacked_memory = min(2 * pause, _LONGEST_PAUSE_SECONDS), lacks_memory
        if Step.ALLOCATE in found.seconds:
            for rank, used in found.used.items():
                # Memory that stays in use is not ours, or is the host's own on an integrated device.
                key = lease.devices[rank].key
                self._idle_use[key] = 1.0 if lacks_memory or self._idle_use.get(key) == 1 else used
        return found

    def _lacks_memory(self, found: Findings, lease: Lease) -> bool:
        for rank, used in found.used.items():
            key = lease.devices[rank].key
            if key not in self._host.busy and used > self._idle_use.get(key, _IDLE) + _SLACK:
                return True
        return any(OUT_OF_MEMORY.search(complaint.detail) for complaint in found.complaints)


def _is_busy(found: Findings, after_kill: bool) -> bool:
    is_said = any(DRIVER_BUSY.search(complaint.detail) for complaint in found.complaints)
    return is_said or (after_kill and found.step is Step.COLLECTIVE)
