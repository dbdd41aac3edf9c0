"""What users should be told about a host's devices, beyond their health."""

from collections.abc import Sequence
from typing import NamedTuple

from accelci.backends.masks import device_ids
from accelci.backends.model import Device, Health, Pairing
from accelci.backends.readings import describe_unread

_UNREAD_FIX = (
    "The devices are still used. Check the vendor's tool, and report its output if that looks right."
)


class Advice(NamedTuple):
    """A finding that stops nothing, and what to do about it."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


def caveats(devices: Sequence[Device], pairing: Pairing) -> list[Advice]:
    """List what may bear on a job's results: the queries that failed, and exclusive mode."""
    found = [Advice(sentence, _UNREAD_FIX) for sentence in describe_unread(devices)]
    if pairing.unread:
        cause = f"Cannot read the links between the {devices[0].backend} devices: {pairing.unread}."
        found.append(Advice(cause, _UNREAD_FIX))
    if exclusive := [device for device in devices if device.exclusive]:
        found.append(
            Advice(
                f"Exclusive mode is on for {_named(exclusive)}, so tests do not share devices, "
                "and a test's child process cannot open a device that its parent has open.",
                "Set the compute mode to Default with the vendor's tool, if tests need either.",
            )
        )
    return found


def hints(devices: Sequence[Device]) -> list[Advice]:
    """List the findings that only cost time or detail. A job does not report these."""
    if stopping := [device for device in devices if not device.persistent]:
        cause = (
            f"Persistence mode is off for {_named(stopping)}, so each first use takes seconds longer, "
            "and ECC errors are forgotten between uses."
        )
        return [Advice(cause, "Start nvidia-persistenced.")]
    return []


def without_health(devices: Sequence[Device]) -> list[Advice]:
    """Name the devices whose vendor reports no health at all, as opposed to those whose query failed."""
    silent = [d for d in devices if d.health is Health.UNKNOWN and "health" not in dict(d.unread)]
    if not silent:
        return []
    cause = f"The health of {_named(silent)} is unknown: {silent[0].health_detail or 'the tool gives none'}."
    return [Advice(cause, "Each job still checks its devices by using them.")]


def _named(devices: Sequence[Device]) -> str:
    return f"{devices[0].backend} device{'s' * (len(devices) > 1)} {device_ids(devices)}"
