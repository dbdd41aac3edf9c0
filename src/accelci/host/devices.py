"""This host's devices, and which of them are fit to use."""

import contextlib
import time
from collections.abc import Callable, Sequence

from accelci import backends
from accelci.backends import advice
from accelci.backends.cpu import Cpu
from accelci.backends.masks import device_ids
from accelci.backends.model import Backend, Device, Environment, Health
from accelci.config.model import MAX_DEVICES
from accelci.errors import InfrastructureError
from accelci.host.leases import POLL_SECONDS, Lease, LeaseQueue, held_by_parent, holder_of
from accelci.host.outsiders import with_only_outsiders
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
        backend = backends.choose(name, env)
        return backend, backend.discover(env)
    return backends.detect_devices(env)


def falls_back_to_cpu(backend: Backend, env: Environment) -> bool:
    """Whether `local_devices` gave this backend only because no tool lists a device."""
    return backend.stack.name == "cpu" and not env.get("ACCELCI_BACKEND")


def _share_used(device: Device) -> float:
    return (device.used_mib or 0) / device.memory_mib if device.memory_mib else 0.0


def _occupation(device: Device) -> str:
    """Describe the processes that use a device. Empty if their use is negligible."""
    least = 0 if device.exclusive else _BUSY_PROCESS_MIB
    users = [p for p in device.processes if p.memory_mib is None or p.memory_mib >= least]
    if not users and _share_used(device) < _BUSY:
        return ""
    who = ", ".join(f"pid {p.pid} {p.name}".strip() for p in users[:3]) or "an unknown process"
    return f"is in use outside accelci, by {who} ({_share_used(device):.0%} of its memory)"


def _sickness(device: Device) -> str:
    return f"is unhealthy ({device.health_detail or 'no detail'})" if device.health is Health.SICK else ""


def _change(device: Device, listed: Sequence[Device]) -> str:
    """Say why a newer listing rules a device out. Empty if it does not."""
    now = next((other for other in listed if other.key == device.key), None)
    if now is None:
        return "has disappeared"
    return "has been renumbered" if now.id != device.id else _sickness(now)


class Host:
    """One backend's devices on this host. It leases them, and owns the record of unfit and busy ones."""

    def __init__(
        self,
        backend: Backend,
        env: Environment,
        cpu_devices: int,
        on_fault: Callable[[Fault], None],
        listed: Sequence[Device] | None = None,
    ) -> None:
        """List the devices and check them. Pass `listed` to save a call of the vendor's tool."""
        self.backend = backend
        self.env = env
        self.is_virtual = backends.is_virtual(backend)
        self.on_fault = on_fault
        self.unfit: dict[str, str] = {}  # a device's key, and why it is unfit
        self._busy: set[str] = set()
        self._unread_health: set[str] = set()
        self._reported: set[tuple[str, str]] | None = None  # the keys and facts that listings have lacked
        self._in_container = False
        found = (
            backend.among(MAX_DEVICES, env)
            if isinstance(backend, Cpu)
            else list(listed or backend.discover(env))
        )
        self.devices = held_by_parent(found, env) or (found[:cpu_devices] if self.is_virtual else found)
        self.pairing = backend.pairing(self.devices, env)
        self.update_health(self.devices)
        self._check_outside_use()

    def narrow_to(self, lease: Lease) -> None:
        """Use only the devices of a container's lease from now on. Its gangs divide them."""
        self._in_container = True
        self.devices = lease.devices
        self.pairing = self.backend.pairing(self.devices, self.env)

    def label(self, device: Device) -> str:
        return f"{self.backend.stack.name} device {device.id} ({device.name})"

    def pool(self, count: int) -> list[Device]:
        """List the devices that a request may get.

        Those whose health could not be read, and then busy ones, count only if the rest cannot meet it.
        """
        usable = [device for device in self.devices if device.key not in self.unfit]
        idle = [device for device in usable if device.key not in self._busy]
        sound = [device for device in idle if device.key not in self._unread_health]
        return next(
            (each for each in (sound, idle) if footprint(each, count, self.pairing) is not None), usable
        )

    def footprint(self, count: int) -> int | None:
        return footprint(self.pool(count), count, self.pairing)

    def widest(self, limit: int) -> int:
        return next((count for count in range(limit, 0, -1) if self.footprint(count)), 0)

    def try_lease(
        self, lease_queue: LeaseQueue, count: int, purpose: str, *, waiting: bool = False
    ) -> Lease | None:
        """Take a lease now, or join the queue.

        `waiting` says that the caller has nothing else to do. The wait is then reported, and can time out.
        """
        size, pool = self.require(count), self.pool(count)
        lease = lease_queue.try_lease(pool, count, lambda free: place(free, size, self.pairing), purpose)
        if lease:
            lease.in_container = self._in_container
        elif waiting:
            lease_queue.keep_waiting(pool, count)
        return lease

    def wait_for_lease(self, lease_queue: LeaseQueue, count: int, purpose: str) -> Lease:
        """Block until the devices are leased, or the wait times out."""
        with contextlib.closing(lease_queue):
            while (lease := self.try_lease(lease_queue, count, purpose, waiting=True)) is None:
                time.sleep(POLL_SECONDS)
        return lease

    async def lease(self, lease_queue: LeaseQueue, count: int, purpose: str) -> Lease:
        """Do as `wait_for_lease`, in an event loop."""
        import asyncio  # `accelci exec` starts sooner without it

        with contextlib.closing(lease_queue):
            while (lease := self.try_lease(lease_queue, count, purpose, waiting=True)) is None:
                await asyncio.sleep(POLL_SECONDS)
        return lease

    def require_promised(self, promised: int, target: str) -> None:
        if len(self.devices) < promised:
            raise InfrastructureError(
                f"Target '{target}' promises {promised} devices, but {self._describe_count()}.",
                "Repair the host, or lower the target's `devices`.",
            )

    def require(self, count: int) -> int:
        """Return how many devices a request ties up. Raises if this host can never meet it."""
        if (size := self.footprint(count)) is not None:
            return size
        need = f"{count} device{'s are' if count > 1 else ' is'} needed"
        if len(self.devices) < count:
            raise InfrastructureError(
                f"{need}, but {self._describe_count()}.", "Ask for fewer, or use a wider host."
            )
        if footprint(self.devices, count, self.pairing) is None and (
            rule := self.pairing.why_alone(self.devices)
        ):
            raise InfrastructureError(
                f"{need}, but {rule}.", "Ask for one device, or use a host with enough whole devices."
            )
        if unfit := self.describe_unfit():
            raise InfrastructureError(f"{need}, but {unfit}.", "Reset or free the device, then run again.")
        raise InfrastructureError(
            f"{need}, but this hardware's pairing rules allow no such group among devices "
            f"{device_ids(self.devices)}.",
            "Offer whole rings or modules in the inherited mask.",
        )

    def mark_unfit(self, device: Device, reason: str) -> None:
        """Stop using a device, and report that once."""
        if device.key not in self.unfit:
            self.unfit[device.key] = reason
            self._report(device, reason, "Reset or free the device.")

    def update_health(self, listed: Sequence[Device]) -> None:
        """Stop using the devices that a newer listing shows as gone, renumbered or unhealthy."""
        for device in self.devices:
            if reason := _change(device, listed):
                self.mark_unfit(device, reason)
        ours = {device.key for device in self.devices}
        self._report_caveats([device for device in listed if device.key in ours])

    def _report_caveats(self, listed: Sequence[Device]) -> None:
        """Report what a listing leaves unknown, unless an earlier one lacked the same facts."""
        self._unread_health = {device.key for device in listed if "health" in dict(device.unread)}
        gaps = {(device.key, fact) for device in listed for fact, _ in device.unread}
        if listed and (self._reported is None or gaps - self._reported):
            self._reported = gaps | (self._reported or set())
            for cause, fix in advice.caveats(listed, self.pairing):
                self.on_fault(Fault(cause=cause, fix=fix))

    def why_unfit(self, device: Device) -> str:
        """Say why a device from an earlier listing can no longer be used. Empty if it can."""
        reason = _change(device, self.devices) or self.unfit.get(device.key)
        return f"{self.label(device)} {reason}" if reason else ""

    def describe_unfit(self) -> str:
        """Name each unfit device with its reason. Empty if there is none."""
        return "; ".join(f"{self.label(d)} {self.unfit[d.key]}" for d in self.devices if d.key in self.unfit)

    def _describe_count(self) -> str:
        masks = backends.inherited_masks(self.backend, self.env)
        return f"this host shows {len(self.devices)} for {self.backend.stack.name}" + (
            f" under the inherited {masks}" if masks else ""
        )

    def _check_outside_use(self) -> None:
        """Find the devices that processes outside accelci use. Call once, before our own gangs start."""

        def used_by_others(devices: Sequence[Device]) -> dict[str, Device]:
            devices = with_only_outsiders(devices, self.env)
            return {d.key: d for d in devices if _occupation(d) and not holder_of(d, self.env)}

        if suspects := used_by_others(self.devices):
            # Look again: the first listing may have caught the last moments of another job's gang.
            for key, device in used_by_others(self.backend.discover(self.env)).items():
                if key in suspects and (
                    _share_used(device) >= _FULL or (device.exclusive and device.processes)
                ):
                    self.mark_unfit(device, _occupation(device))
                elif key in suspects:
                    self._busy.add(key)
                    self._report(device, _occupation(device), "It is used only if a test fits nowhere else.")

    def _report(self, device: Device, reason: str, fix: str) -> None:
        self.on_fault(Fault(cause=f"{self.label(device)} {reason}.", fix=fix, device=device.id))
