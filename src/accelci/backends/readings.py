"""The results of optional queries, such as health and memory. One that fails is recorded with its reason."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec.structs import replace

from accelci.backends.model import Device, Health, Process, Unread
from accelci.backends.tool import Reply

# An idle device reports up to this much as used, for its driver.
_IDLE_MIB = 1024

T = TypeVar("T")


class Reading(Generic[T]):
    """One query's answer for each device, by the tool's name for that device."""

    def __init__(self, reply: Reply, parse: Callable[[str], Mapping[str, T]]) -> None:
        found = reply.optional(parse)
        self.answers: Mapping[str, T] = found or {}
        # Why the whole query gave nothing. Empty if it worked.
        self.problem = reply.complaint() if found is None else ""
        self._reply = reply

    def why_missing(self, name: str) -> str:
        """Say why there is no answer for a device that should have one. Empty if there is."""
        return self.problem or ("" if name in self.answers else f"{self._reply.title} leaves it out")


def with_unread(device: Device, **reasons: str) -> Device:
    """Record why facts such as `health` or `memory` are unknown. An empty reason records nothing.

    A device that is known to be sick stays so. No other counts as healthy once its health is unread.
    """
    unread = (*device.unread, *(Unread(fact, reason) for fact, reason in reasons.items() if reason))
    if reasons.get("health") and device.health is not Health.SICK:
        device = replace(device, health=Health.UNKNOWN, health_detail=reasons["health"])
    return replace(device, unread=unread)


def with_plausible_processes(device: Device) -> Device:
    """Distrust a process's memory where it is above what the whole device has in use.

    amd-smi lists a process on every GPU, with its total over all of them. Such a process is dropped
    from an idle device, and stays on a busy one with its memory unknown.
    """
    own = device.memory_mib if device.used_mib is None else device.used_mib
    if own is None:
        return device
    limit = own * device.tiles  # a card's tiles share its processes
    kept: list[Process] = []
    for process in device.processes:
        if (process.memory_mib or 0) <= limit:
            kept.append(process)
        elif limit > _IDLE_MIB:
            kept.append(replace(process, memory_mib=None))
    return replace(device, processes=tuple(kept))


def describe_unread(devices: Sequence[Device]) -> list[str]:
    """Return a sentence for each query that failed, with the devices that it concerns."""
    facts: dict[tuple[str, str], dict[str, None]] = {}
    ids: dict[tuple[str, str], dict[str, None]] = {}
    for device in devices:
        for fact, reason in device.unread:
            facts.setdefault((device.backend, reason), {})[fact.replace("_", " ")] = None
            ids.setdefault((device.backend, reason), {})[device.id] = None
    return [
        f"Cannot read the {' and '.join(facts[backend, reason])} of {backend} "
        f"device{'s' * (len(named) > 1)} {','.join(named)}: {reason}."
        for (backend, reason), named in ids.items()
    ]
