"""The devices that slots can be made of, as of the last look at the host."""

import asyncio
import math
import time
from itertools import groupby
from typing import NamedTuple

from accelci.backends.model import Backend, Device, Environment
from accelci.host.devices import Host
from accelci.host.leases import Lease, LeaseQueue, holder_of
from accelci.host.placement import footprint, place
from accelci.runner import layout
from accelci.runner.background import in_thread, reporting
from accelci.runner.settings import Settings

_REFUSAL_SECONDS = 0.05


class NoDevices(NamedTuple):
    """Why a slot gets no lease now."""

    reason: str
    queued: bool = False  # the devices are fit, and others hold them


class DevicePool:
    """Leases devices to the service's slots. It owns the latest device listing and one place in the queue.

    Slots have no fixed devices, so sick ones cost as few slots as possible.
    """

    def __init__(self, backend: Backend, settings: Settings, env: Environment) -> None:
        self._backend, self._settings, self._env = backend, settings, env
        self._lease_queue, self._observer = (LeaseQueue(env, 0, lambda text: None) for _ in range(2))
        self._host: Host | str = "the devices have not been listed yet"  # or why the listing failed
        self._listed_at = -math.inf  # when that listing began
        self._listing = asyncio.Lock()
        self._released_at: dict[str, float] = {}  # by a device's key; infinite while a slot has it
        self._refusal = (-math.inf, NoDevices(""))  # until when it stands

    async def refresh(self, since: float) -> None:
        """Wait for a listing that began after `since`. One call of the vendor's tool serves all who wait."""
        if self._listed_at >= since:
            return
        async with self._listing:
            if self._listed_at < since:
                began = time.monotonic()
                self._host, self._listed_at = await in_thread(self._list), began
                self._refusal = (-math.inf, NoDevices(""))

    def leave_queue(self) -> None:
        self._lease_queue.close()

    def lease(self, purpose: str) -> Lease | NoDevices:
        """Lease a slot's devices, or say why there are none. Slots that ask together share a refusal."""
        if time.monotonic() < self._refusal[0]:
            return self._refusal[1]
        answer = self._try_lease(purpose)
        if isinstance(answer, Lease):
            self._released_at |= dict.fromkeys((device.key for device in answer.devices), math.inf)
        else:
            self._refusal = (time.monotonic() + _REFUSAL_SECONDS, answer)
        return answer

    def release(self, lease: Lease) -> None:
        """Free a slot's devices. No slot gets them until a later listing has shown their health."""
        lease.release()
        self._released_at |= dict.fromkeys((device.key for device in lease.devices), time.monotonic())

    def objection(self, lease: Lease, timeout: float) -> str:
        """Say why an idle runner should give up these devices. Empty if it need not."""
        if isinstance(self._host, str):
            return self._host
        for device in lease.devices:
            if reason := self._host.why_unfit(device):
                return reason
        return (
            "others are waiting for its devices"
            if self._observer.longest_wait(lease.devices) > timeout
            else ""
        )

    def labels(self) -> list[str]:
        """List every label that a slot of the fit devices could have. Empty if they make no slot."""
        host, count = self._host, self._settings.devices
        if isinstance(host, str):
            return []
        fit = sorted(_fit(host), key=lambda device: device.name)
        groups = [fit, *(list(same) for _, same in groupby(fit, key=lambda device: device.name))]
        slots = filter(None, (place(group, count, host.pairing) for group in groups))
        return list(dict.fromkeys(x for slot in slots for x in layout.labels(slot, self._settings.labels)))

    def _try_lease(self, purpose: str) -> Lease | NoDevices:
        host, count = self._host, self._settings.devices
        if isinstance(host, str):
            return NoDevices(host)
        pool = [device for device in _fit(host) if self._released_at.get(device.key, 0) <= self._listed_at]
        if footprint(pool, count, host.pairing) != count:
            self.leave_queue()
            return NoDevices(host.describe_unfit() or f"the host shows only {len(host.devices)} devices")
        if lease := self._lease_queue.try_lease(
            pool, count, lambda free: place(free, count, host.pairing), purpose
        ):
            return lease
        holders = sorted({holder_of(device, self._env) for device in pool} - {""})
        return NoDevices(f"waiting for devices held by {'; '.join(holders) or 'others'}", queued=True)

    def _list(self) -> Host | str:
        count = self._settings.slots * self._settings.devices
        failures: list[str] = []
        with reporting(failures.append):
            return Host(self._backend, self._env, count, lambda fault: None)
        return failures[0]


def _fit(host: Host) -> list[Device]:
    return [device for device in host.devices if device.key not in host.unfit]
