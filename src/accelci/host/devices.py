"""This host's devices, and which of them are fit to use."""

import contextlib
import copy
import time
from collections.abc import Callable, Sequence

from accelci import backends
from accelci.backends import advice
from accelci.backends.cpu import Cpu
from accelci.backends.masks import device_ids
from accelci.backends.model import Backend, Device, Environment, Health, Process
from accelci.backends.tool import seconds_from
from accelci.config.model import MAX_DEVICES, Suite
from accelci.errors import InfrastructureError
from accelci.host.environment import choice_of_torch
from accelci.host.leases import POLL_SECONDS, Lease, LeaseQueue, held_by_parent, holder_of
from accelci.host.links import Links
from accelci.host.outsiders import with_only_outsiders
from accelci.host.placement import footprint, place
from accelci.results import Fault

# Shares of a device's memory. Some idle Ascend cards report a third as used.
_FULL = 0.8
_BUSY = 0.5
# Display servers and monitors keep a few MiB on every card.
_BUSY_PROCESS_MIB = 128
# How long a driver gets to release what an ended process held. Ascend's has been seen to need most of a
# minute.
_RECOVERY_SECONDS = 60.0
_LOOK_SECONDS = 1.0


def local_devices(env: Environment) -> tuple[Backend, list[Device]]:
    """Return this host's backend and its devices.

    ACCELCI_BACKEND, from the user or an outer accelci, chooses the backend if it is set.
    """
    if name := env.get("ACCELCI_BACKEND"):
        backend = backends.choose(name, env)
        return backend, backend.discover(env)
    return backends.detect_devices(env)


def falls_back_to_cpu(backend: Backend, env: Environment) -> bool:
    """Whether `local_devices` gave this backend only because no tool lists a device."""
    return backend.stack.name == "cpu" and not env.get("ACCELCI_BACKEND")


def _share_used(device: Device) -> float:
    return (device.used_mib or 0) / device.memory_mib if device.memory_mib else 0.0


def _users(device: Device) -> list[Process]:
    least = 0 if device.exclusive else _BUSY_PROCESS_MIB
    return [p for p in device.processes if p.memory_mib is None or p.memory_mib >= least]


def _occupation(device: Device) -> str:
    """Describe the processes that use a device. Empty if their use is negligible."""
    users = _users(device)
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
        *,
        waits_for_memory: bool = False,
    ) -> None:
        """List the devices and check them. Pass `listed` to save a call of the vendor's tool.

        With `waits_for_memory`, a device whose memory no listed process holds gets time to free it.
        """
        self.backend = backend
        self.env = env
        self.is_virtual = backends.is_virtual(backend)
        self.on_fault = on_fault
        self.unfit: dict[str, str] = {}  # a device's key, and why it is unfit
        self._unread_health: set[str] = set()
        self._reported: set[tuple[str, str]] | None = None  # the keys and facts that listings have lacked
        self.busy: set[str] = set()
        self.freeing: set[str] = set()  # the devices that are not leased until their memory is back
        self.recovery_seconds = seconds_from(env, "ACCELCI_RECOVERY_TIMEOUT", _RECOVERY_SECONDS)
        self._freed_by = time.monotonic() + self.recovery_seconds * waits_for_memory
        self._next_look = 0.0
        self._links: dict[object, Links] = {}
        self._outside: Host | None = None  # the whole host, once this is narrowed to a container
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
        self._outside = copy.copy(self)
        self.devices, self.freeing = lease.devices, set()
        self.pairing = self.backend.pairing(self.devices, self.env)

    def for_container(self) -> "Host":
        """Return the host as a container's lease sees it, which may take several MIG slices to divide."""
        if not all(device.key in self.pairing.alone for device in self.devices):
            return self
        pool = copy.copy(self)
        pool.pairing = self.pairing.for_pools()
        return pool

    def label(self, device: Device) -> str:
        return f"{self.backend.stack.name} device {device.id} ({device.name})"

    def pool(self, count: int) -> list[Device]:
        """List the devices that a request may get.

        Those whose health could not be read, and then busy ones, count only if the rest cannot meet it.
        """
        usable = [device for device in self.devices if device.key not in self.unfit]
        idle = [device for device in usable if device.key not in self.busy]
        sound = [device for device in idle if device.key not in self._unread_health]
        return next(
            (each for each in (sound, idle) if footprint(each, count, self.pairing) is not None), usable
        )

    def footprint(self, count: int) -> int | None:
        return footprint(self.pool(count), count, self.pairing)

    def widest(self, limit: int) -> int:
        return next((count for count in range(limit, 0, -1) if self.footprint(count)), 0)

    @property
    def shown(self) -> int:
        """How many devices the host has, fit or not."""
        return len((self._outside or self).devices)

    def is_ready_for(self, count: int) -> bool:
        """Whether a request can do without the devices that are freeing their memory."""
        return footprint(self._ready(self.pool(count)), count, self.pairing) is not None

    def links(self, suite: Suite) -> Links:
        """Return what is known of the collectives of the torch that this suite gets."""
        return self._links.setdefault(choice_of_torch(suite), Links())

    @property
    def has_bad_links(self) -> bool:
        return any(links.failed for links in self._links.values())

    def can_link(self, count: int, links: Links) -> bool:
        """Whether some `count` of the usable devices may be able to run a collective."""
        size = self.footprint(count)
        return size is not None and links.place(self.pool(count), count, size, self.pairing) is not None

    def try_lease(
        self,
        lease_queue: LeaseQueue,
        count: int,
        purpose: str,
        *,
        waiting: bool = False,
        links: Links | None = None,
    ) -> Lease | None:
        """Take a lease now, or join the queue. It avoids the bad ones of `links` if the host has others.

        `waiting` says that the caller has nothing else to do. The wait is then reported, and can time out.
        """
        size, pool = self.require(count), self._ready(self.pool(count))
        if self.freeing and not self.is_ready_for(count):
            return None

        def choose(free: list[Device]) -> list[Device] | None:
            if links and links.failed and self.can_link(count, links):
                return links.place(free, count, size, self.pairing)
            return place(free, size, self.pairing)

        if lease := lease_queue.try_lease(pool, count, choose, purpose):
            lease.in_container = self._outside is not None
        elif waiting:
            lease_queue.keep_waiting(pool, count)
        return lease

    def wait_for_lease(self, lease_queue: LeaseQueue, count: int, purpose: str) -> Lease:
        """Block until the devices are leased, or the wait times out."""
        with contextlib.closing(lease_queue):
            while (lease := self.try_lease(lease_queue, count, purpose, waiting=True)) is None:
                time.sleep(POLL_SECONDS)
                if self.wants_another_look:
                    self.update(self.backend.discover(self.env))
        return lease

    async def lease(
        self, lease_queue: LeaseQueue, count: int, purpose: str, *, or_fewer: bool = False
    ) -> Lease:
        """Wait for a lease in an event loop, as `wait_for_lease` does.

        `or_fewer` takes as many as stay usable.
        """
        import asyncio  # `accelci exec` starts sooner without it

        with contextlib.closing(lease_queue):
            while True:
                width = (self.widest(count) or 1) if or_fewer else count
                if lease := self.try_lease(lease_queue, width, purpose, waiting=True):
                    return lease
                await asyncio.sleep(POLL_SECONDS)
                if self.wants_another_look:
                    self.update(await asyncio.to_thread(self.backend.discover, self.env))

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
        if self._outside:
            self._outside.require(count)  # it says why the container got so few
        need = f"{count} device{'s are' if count > 1 else ' is'} needed"
        if len(self.devices) < count:
            raise InfrastructureError(
                f"{need}, but {self._describe_count()}.", "Ask for fewer, or use a host with more devices."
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
            "Make whole rings or modules visible in the mask that accelci is started with.",
        )

    def mark_unfit(self, device: Device, reason: str) -> None:
        """Stop using a device, and report that once."""
        if device.key not in self.unfit:
            self.unfit[device.key] = reason
            self._report(device, reason, "Reset or free the device.")

    @property
    def wants_another_look(self) -> bool:
        """Whether it is time to list the devices again, to see if their memory is back."""
        return bool(self.freeing) and time.monotonic() >= self._next_look

    def update(self, listed: Sequence[Device]) -> None:
        """Take in a newer listing."""
        self.update_health(listed)
        if self.freeing:
            self._judge_use(self.freeing, listed)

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

    def describe_freeing(self) -> str:
        devices = [device for device in self.devices if device.key in self.freeing]
        return f"for devices {device_ids(devices)} to free memory that no listed process holds"

    def _describe_count(self) -> str:
        masks = backends.inherited_masks(self.backend, self.env)
        return f"this host shows {len(self.devices)} for {self.backend.stack.name}" + (
            f" under the inherited {masks}" if masks else ""
        )

    def _ready(self, devices: Sequence[Device]) -> list[Device]:
        return [device for device in devices if device.key not in self.freeing]

    def _used_by_others(self, devices: Sequence[Device]) -> dict[str, Device]:
        devices = with_only_outsiders(devices, self.env)
        return {d.key: d for d in devices if _occupation(d) and not holder_of(d, self.env)}

    def _check_outside_use(self) -> None:
        """Find the devices that processes outside accelci use. Call once, before our own gangs start."""
        if suspects := self._used_by_others(self.devices):
            # Look again: the first listing may have caught the last moments of another job's gang.
            self._judge_use(set(suspects), self.backend.discover(self.env))

    def _judge_use(self, suspects: set[str], listed: Sequence[Device]) -> None:
        """Decide for each suspect whether it is free, unfit, busy, or still worth waiting for."""
        self.freeing, self._next_look = set(), time.monotonic() + _LOOK_SECONDS
        for key, device in self._used_by_others(listed).items():
            if key not in suspects or key in self.unfit:
                continue
            if not _users(device) and time.monotonic() < self._freed_by:
                self.freeing.add(key)
            elif _share_used(device) >= _FULL or (device.exclusive and device.processes):
                self.mark_unfit(device, _occupation(device))
            else:
                self.busy.add(key)
                self._report(device, _occupation(device), "It is used only if a test fits nowhere else.")

    def _report(self, device: Device, reason: str, fix: str) -> None:
        self.on_fault(Fault(cause=f"{self.label(device)} {reason}.", fix=fix, device=device.id))
