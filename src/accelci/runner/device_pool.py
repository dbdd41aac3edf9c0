"""The devices that slots can be made of, as of the last look at the host."""

from collections.abc import Sequence

from accelci.backends.model import Backend, Environment
from accelci.errors import InfrastructureError
from accelci.host.devices import Host
from accelci.host.leases import Lease, LeaseQueue, holder_of
from accelci.host.placement import footprint, place
from accelci.runner.settings import Settings


class DevicePool:
    """Leases devices to the service's slots. It owns the latest device listing and one place in the queue.

    Slots have no fixed devices, so sick ones cost as few slots as possible.
    """

    def __init__(self, backend: Backend, settings: Settings, env: Environment) -> None:
        self._backend, self._settings, self._env = backend, settings, env
        self._lease_queue, self._observer = (LeaseQueue(env, 0, lambda text: None) for _ in range(2))
        self._seen: Host | str | None = None  # a string says why the listing failed

    def forget(self) -> None:
        """Drop the listing, so that the next request makes a new one."""
        self._seen = None

    def leave_queue(self) -> None:
        self._lease_queue.close()

    def lease(self, ours: Sequence[Lease], purpose: str) -> Lease | str:
        """Lease a slot's devices, or say why there are none."""
        host, count = self._host(), self._settings.devices
        if isinstance(host, str):
            return host
        taken = {device.key for lease in ours for device in lease.devices}
        pool = [device for device in host.devices if device.key not in taken and device.key not in host.unfit]
        pairing = host.pairing.for_pools()
        if footprint(pool, count, pairing) != count:
            self.leave_queue()
            return host.describe_unfit() or f"the host shows only {len(host.devices)} devices"
        lease = self._lease_queue.try_lease(pool, count, lambda free: place(free, count, pairing), purpose)
        holders = sorted({holder_of(device, self._env) for device in pool} - {""})
        return lease or f"waiting for devices held by {'; '.join(holders) or 'others'}"

    def renew(self, lease: Lease) -> None:
        """Keep a lease's lock files in place. A slot can idle for weeks, and /tmp is cleaned by age."""
        lease.renew()

    def objection(self, lease: Lease, timeout: float) -> str:
        """Say why an idle runner should give up these devices. Empty if it need not."""
        if isinstance(host := self._host(), str):
            return host
        for device in lease.devices:
            if reason := host.why_unfit(device):
                return reason
        return (
            "others are waiting for its devices"
            if self._observer.longest_wait(lease.devices) > timeout
            else ""
        )

    def _host(self) -> Host | str:
        if self._seen is None:
            count = self._settings.slots * self._settings.devices
            try:
                self._seen = Host(self._backend, self._env, count, lambda fault: None)
            except InfrastructureError as error:
                self._seen = str(error)
        return self._seen
