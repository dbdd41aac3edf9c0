"""This host's devices, and which of them are fit to use."""

import contextlib
from collections.abc import Callable, Sequence

from accelci import backends
from accelci.backends.cpu import virtual_devices
from accelci.backends.model import Backend, Device, Environment, Health
from accelci.config.model import MAX_DEVICES
from accelci.errors import InfrastructureError
from accelci.host.leases import POLL_SECONDS, Lease, LeaseDesk, held_by_parent, holder_of
from accelci.host.placement import footprint, place
from accelci.results import Fault

# Shares of a device's memory. Some idle Ascend cards report a third as used.
_FULL = 0.8
_BUSY = 0.5
# Display servers and monitors keep a few MiB on every card.
_BUSY_PROCESS_MIB = 128


def local_devices(env: Environment) -> tuple[Backend, list[Device]]:
    """This host's accelerators, or those of the backend that an outer accelci or the user has named."""
    if name := env.get("ACCELCI_BACKEND"):
        backend = backends.load(name)
        return backend, backend.discover(env)
    return backends.detect_devices(env)


def _share_used(device: Device) -> float:
    return (device.used_mib or 0) / device.memory_mib if device.memory_mib else 0.0


def _occupation(device: Device) -> str:
    """What others are doing on a device; empty if nothing that matters."""
    users = [p for p in device.processes if p.memory_mib is None or p.memory_mib >= _BUSY_PROCESS_MIB]
    if not users and _share_used(device) < _BUSY:
        return ""
    who = ", ".join(f"pid {p.pid} {p.name}".strip() for p in users[:3]) or "an unknown process"
    return f"is in use outside accelci, by {who} ({_share_used(device):.0%} of its memory)"


def _sickness(device: Device) -> str:
    return f"is unhealthy ({device.health_detail or 'no detail'})" if device.health is Health.SICK else ""


class Host:
    def __init__(
        self,
        backend: Backend,
        env: Environment,
        cpu_devices: int,
        on_fault: Callable[[Fault], None],
        listed: Sequence[Device] | None = None,
    ) -> None:
        """`listed` spares a second call of the vendor's tool."""
        self.backend = backend
        self.env = env
        self.is_cpu = backend.stack.name == "cpu"
        self.on_fault = on_fault
        self.bad: dict[str, str] = {}
        self._busy: set[str] = set()
        found = virtual_devices(MAX_DEVICES) if self.is_cpu else list(listed or backend.discover(env))
        self.devices = held_by_parent(found, env) or (found[:cpu_devices] if self.is_cpu else found)
        self.pairing = backend.pairing(self.devices, env)
        self.compare(self.devices)
        self._judge_occupation()

    def narrow_to(self, lease: Lease) -> None:
        """From now on, gangs divide that lease among them."""
        self.devices = lease.devices
        self.pairing = self.backend.pairing(self.devices, self.env)

    def label(self, device: Device) -> str:
        return f"{self.backend.stack.name} device {device.id} ({device.name})"

    def pool(self, count: int) -> list[Device]:
        """Where a request may go: busy devices only if the idle ones cannot meet it."""
        usable = [device for device in self.devices if device.key not in self.bad]
        idle = [device for device in usable if device.key not in self._busy]
        return usable if footprint(idle, count, self.pairing) is None else idle

    def footprint(self, count: int) -> int | None:
        return footprint(self.pool(count), count, self.pairing)

    def widest(self, limit: int) -> int:
        return next((count for count in range(limit, 0, -1) if self.footprint(count)), 0)

    def try_lease(self, desk: LeaseDesk, count: int, purpose: str) -> Lease | None:
        size = self.require(count)
        return desk.try_lease(self.pool(count), count, lambda free: place(free, size, self.pairing), purpose)

    async def lease(self, desk: LeaseDesk, count: int, purpose: str) -> Lease:
        import asyncio  # `accelci exec` starts sooner without it

        with contextlib.closing(desk):
            while (lease := self.try_lease(desk, count, purpose)) is None:
                desk.keep_waiting(self.pool(count), count)
                await asyncio.sleep(POLL_SECONDS)
        return lease

    def require_promised(self, promised: int, target: str) -> None:
        if len(self.devices) < promised:
            raise InfrastructureError(
                f"Target '{target}' promises {promised} devices, but {self._what_there_is()}.",
                "Repair the host, or lower the target's `devices`.",
            )

    def require(self, count: int) -> int:
        """The footprint of a request, which must be possible."""
        if (size := self.footprint(count)) is not None:
            return size
        need = f"{count} device{'s are' if count > 1 else ' is'} needed"
        if len(self.devices) < count:
            raise InfrastructureError(
                f"{need}, but {self._what_there_is()}.", "Ask for fewer, or use a wider host."
            )
        unfit = "; ".join(f"{self.label(d)} {self.bad[d.key]}" for d in self.devices if d.key in self.bad)
        if unfit:
            raise InfrastructureError(f"{need}, but {unfit}.", "Reset or free the device, then run again.")
        raise InfrastructureError(
            f"{need}, but this hardware's pairing rules allow no such group among devices "
            f"{','.join(device.id for device in self.devices)}.",
            "Offer whole rings or modules in the inherited mask.",
        )

    def condemn(self, device: Device, reason: str) -> None:
        if device.key not in self.bad:
            self.bad[device.key] = reason
            self._report(device, reason, "Reset or free the device.")

    def compare(self, listed: Sequence[Device]) -> None:
        """Take in a listing's word on health. Occupation is judged once, before our own gangs add to it."""
        now = {device.key: device for device in listed}
        for device in self.devices:
            if device.key not in now:
                self.condemn(device, "has disappeared")
            elif now[device.key].id != device.id:
                self.condemn(device, "has been renumbered")
            elif reason := _sickness(now[device.key]):
                self.condemn(device, reason)

    def _what_there_is(self) -> str:
        masks = backends.inherited_masks(self.backend, self.env)
        return f"this host shows {len(self.devices)} for {self.backend.stack.name}" + (
            f" under the inherited {masks}" if masks else ""
        )

    def _judge_occupation(self) -> None:
        def strangers(devices: Sequence[Device]) -> dict[str, Device]:
            return {d.key: d for d in devices if _occupation(d) and not holder_of(d, self.env)}

        if suspects := strangers(self.devices):
            # Look again: the first listing may have caught the last moments of another job's gang.
            for key, device in strangers(self.backend.discover(self.env)).items():
                if key in suspects and _share_used(device) >= _FULL:
                    self.condemn(device, _occupation(device))
                elif key in suspects:
                    self._busy.add(key)
                    self._report(device, _occupation(device), "It is used only if a test fits nowhere else.")

    def _report(self, device: Device, reason: str, fix: str) -> None:
        self.on_fault(Fault(cause=f"{self.label(device)} {reason}.", fix=fix, device=device.id))
